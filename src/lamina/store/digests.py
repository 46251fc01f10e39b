"""Content digests of users' files and folders, memoised by size and time."""

import hashlib
import json
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from lamina.store.layout import Results
from lamina.store.records import digest_of, read_record, write_record

LARGE_FOLDER = 10_000
"""A folder with more files than this goes by their names and sizes, and by the content of its tables alone."""

_SETTLED_NS = 2_000_000_000
_LITTER = frozenset({"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "@eaDir"})
_TABLES = (".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".parquet")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_litter(name: str) -> bool:
    """Whether a file is one that operating systems leave behind. Digests and readers pass over the same ones."""
    return name.startswith(".") or name in _LITTER


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A key that sorts `part-2` before `part-10`."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"([0-9]+)", name))], name


def files_under(folder: Path) -> list[Path]:
    """Every file below a folder but litter, in an order that depends on the names alone."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_litter(name)]
        found.extend(Path(parent, name) for name in names if not is_litter(name))
    return sorted(found)


class Digests:
    """Digests of sources, with a memo in the results folder so that unchanged files are read once."""

    def __init__(self, results: Results) -> None:
        self._path = results.scratch / "digests.json"
        self._changed = False
        try:
            self._memo: dict[str, list[object]] = read_record(self._path)["files"]
        except (FileNotFoundError, json.JSONDecodeError):
            self._memo = {}

    def of(self, paths: Sequence[Path]) -> str:
        """One digest for files or folders, in the given order.

        It holds no path, so a source may move. It does hold each file's suffix, which can decide how that is read.
        """
        return digest_of(
            [self._folder(path) if path.is_dir() else (path.suffix.lower(), self._file(path)) for path in paths]
        )

    def save(self) -> None:
        if self._changed:
            write_record(self._path, {"files": self._memo})

    def _folder(self, folder: Path) -> list[tuple[str, str | int]]:
        files = files_under(folder)
        large = len(files) > LARGE_FOLDER

        def mark(path: Path) -> str | int:
            is_table = path.name.lower().removesuffix(".gz").endswith(_TABLES)
            return path.stat().st_size if large and not is_table else self._file(path)

        return [(path.relative_to(folder).as_posix(), mark(path)) for path in files]

    def _file(self, path: Path) -> str:
        stat = path.stat()
        # The change time also moves when a tool puts the old modification time back.
        stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        known = self._memo.get(str(path))
        if known and known[:-1] == stamp:
            return str(known[-1])
        digest = hash_file(path)
        # A second write within one tick of a coarse clock would leave the stamp as it is.
        if time.time_ns() - stat.st_ctime_ns > _SETTLED_NS:
            self._memo[str(path)] = [*stamp, digest]
            self._changed = True
        return digest
