"""A step that finds that its run cannot exist says so here, and all steps that build on it do the same."""

from pathlib import Path

from lamina.store.records import read_record, write_record

_FILE = "skipped.json"


def mark_skipped(folder: Path, reason: str) -> None:
    write_record(folder / _FILE, {"reason": reason})


def why_skipped(folder: Path) -> str | None:
    return str(read_record(folder / _FILE)["reason"]) if (folder / _FILE).exists() else None
