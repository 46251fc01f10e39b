"""A reader for the Free Spoken Digit Dataset, whose files have names like 7_jackson_32.wav."""

from collections.abc import Iterator
from pathlib import Path


def read(folder: Path) -> Iterator[dict[str, object]]:
    for path in sorted(folder.glob("*.wav")):
        digit, speaker, _ = path.stem.split("_")
        yield {"audio": path.read_bytes(), "digit": digit, "speaker": speaker}
