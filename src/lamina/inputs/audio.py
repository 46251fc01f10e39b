"""Clips of sound: stored still encoded, as `audio`, and resampled for each network as they are read."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lamina.data.copies import digest
from lamina.data.prepared import PreparedSplit
from lamina.data.sounds import SoundError, decode_clip
from lamina.data.source import Indices, SourceRows, Stored
from lamina.errors import InputError, notify
from lamina.inputs.kind import Input, Write, by_length, map_media
from lamina.study.schema.prepare import Reading

if TYPE_CHECKING:
    from lamina.models.layered import Inputs
    from lamina.models.waves import Waves

BATCH_SECONDS, TRAINING_SECONDS = 30, 120
"""The most sound, with its padding, that goes through a model at once. A longer clip goes alone."""
_CHUNK = 32


class _Checked(NamedTuple):
    """The first four are the stored columns."""

    audio: bytes
    seconds: float
    file: str
    digest: int
    is_cut: bool
    is_silent: bool


class Clips(Input):
    def __init__(self, split: PreparedSplit, waves: "Waves") -> None:
        self._split, self._waves, self._seconds = split, waves, split.column("seconds")
        # As the resampler rounds.
        samples = np.floor(self._seconds * waves.rate + 0.5).astype(np.int64)
        if len(unfit := np.flatnonzero(~waves.takes(samples))):
            others = f" ({len(unfit):,} clips do not fit)" if len(unfit) > 1 else ""
            raise InputError(f"{self._name(unfit[0])}: {waves.refusal(samples[unfit[0]])}{others}")
        self._padded = np.maximum(samples, waves.window or 0)
        self.most_rows = max(1, TRAINING_SECONDS * waves.rate // int(self._padded.max()))

    @staticmethod
    def digests(source: SourceRows, reading: Reading, threads: int) -> Iterator[int]:
        return (clip.digest for clip in _checked(source, np.arange(source.count), reading, threads))

    @staticmethod
    def store(source: SourceRows, rows: Indices, reading: Reading, threads: int, write: Write) -> dict[str, Any]:
        clips, cut, silent = _checked(source, rows, reading, threads), list[int](), list[int]()

        def fill(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
            chunk = list(itertools.islice(clips, len(ids := batch["sample_id"])))
            cut.extend(itertools.compress(ids, (clip.is_cut for clip in chunk)))
            silent.extend(itertools.compress(ids, (clip.is_silent for clip in chunk)))
            return {name: [getattr(clip, name) for clip in chunk] for name in _Checked._fields[:4]}

        write(fill, _CHUNK, "audio", "seconds", "file")
        for found, problem in ((cut, "cut short at `max_seconds`"), (silent, "silent")):
            if found:
                notify(f"{source.place(found[0])}: the clip is {problem} ({len(found):,} of {len(rows):,} clips)")
        return {}

    def __call__(self, rows: Indices) -> "Inputs":
        clips = map(decode_clip, self._split.contents("audio", rows), self._seconds[rows].tolist())
        return self._waves([clip.at(self._waves.rate) for clip in clips])

    def groups(self, rows: Indices, scale: int) -> Iterator[list[Indices]]:
        return by_length(rows, self._padded, BATCH_SECONDS * self._waves.rate, scale)

    def _name(self, row: np.int64) -> str:
        split, about = self._split, self._split.summary
        place = f"row {split.column('sample_id')[row] + 1} of the {about.split} data"
        if any(about.class_counts):  # Rows without labels have classes too: those of the test data.
            place += f", of the class '{about.classes[split.column('label')[row]]}'"
        return f"{file} ({place})" if (file := split.column("file")[row]) else place


def _checked(source: SourceRows, rows: Indices, reading: Reading, threads: int) -> Iterator[_Checked]:
    def check(row: int, stored: Stored) -> _Checked:
        file, place = stored.name if isinstance(stored, Path) else "", source.place(row)
        try:
            if isinstance(stored, np.ndarray):
                raise SoundError("an array says nothing of its rate; give the bytes of a WAV or FLAC file")
            content = stored.read_bytes() if isinstance(stored, Path) else stored
            clip = decode_clip(content, reading.max_seconds)
        except (SoundError, OSError) as error:
            raise InputError(f"{place}{'' if place.endswith(file) else f', {stored!s}'}: {error}") from None
        sound = digest(clip.rate.to_bytes(4) + clip.wave.tobytes())
        return _Checked(content, clip.seconds, file, sound, clip.is_cut, not np.ptp(clip.wave))

    return map_media(check, source, rows, threads, _CHUNK)
