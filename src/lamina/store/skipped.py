"""A step that finds that its run has no result says so here, and all steps that build on it do the same."""

from pathlib import Path
from typing import Literal, NamedTuple

from lamina.store.records import read_record, write_record

_FILE = "skipped.json"


class Ending(NamedTuple):
    reason: str
    state: Literal["skipped", "diverged"] = "skipped"

    def __str__(self) -> str:
        return f"diverged: {self.reason}" if self.state == "diverged" else f"was skipped, since {self.reason}"


def mark_ended(folder: Path, ending: Ending) -> None:
    write_record(folder / _FILE, ending._asdict())


def ending_of(folder: Path) -> Ending | None:
    return Ending(**read_record(folder / _FILE)) if (folder / _FILE).exists() else None
