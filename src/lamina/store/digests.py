"""Content digests of users' files and folders, memoised by size and time."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from lamina.store.layout import Results
from lamina.store.migrations import FolderNames
from lamina.store.records import digest_of, write_atomically

_SETTLED_NS = 2_000_000_000
_LITTER = frozenset({"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "@eaDir"})
_READERS = 8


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
    return [Path(entry.path) for _, entry in _walk(str(folder))]


def _walk(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as found:
        entries = sorted((entry for entry in found if not is_litter(entry.name)), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry


class File(NamedTuple):
    name: str
    """Within its folder."""
    size: int
    sha256: str


class Digests:
    """Digests of sources. Each is looked at once, and a memo in the results folder spares reading unchanged files."""

    def __init__(self, results: Results) -> None:
        self._memos = results.scratch / "digests"
        self._is_smoke_test = results.smoke
        self._names = FolderNames(results)
        self._seen: dict[Path, list[File]] = {}
        self._known: dict[Path, dict[str, list[Any]]] = {}
        self._changed: set[Path] = set()

    def of(self, paths: Sequence[Path]) -> str:
        """One digest for files or folders, in the given order.

        It holds no path, so a source may move. It does hold each file's suffix, which can decide how that is read.
        """
        sources = [self._folder(path) if path.is_dir() else (path.suffix.lower(), self._file(path)) for path in paths]
        content = digest_of([[(f.name, f.sha256) for f in one] if isinstance(one, list) else one for one in sources])
        return self._names.name_of(content, sources)

    def save(self) -> None:
        self._names.save()
        for memo in self._changed:
            write_atomically(memo, json.dumps(self._known[memo]).encode())

    def _folder(self, folder: Path) -> list[File]:
        if folder not in self._seen:
            stats = {name: entry.stat() for name, entry in _walk(str(folder))}
            self._seen[folder] = self._hash(folder, stats, self._memos / f"{digest_of(str(folder))}.json")
        return self._seen[folder]

    def _file(self, path: Path) -> str:
        if path not in self._seen:
            self._seen[path] = self._hash(Path(), {str(path): path.stat()}, self._memos / "files.json")
        return self._seen[path][0].sha256

    def _hash(self, folder: Path, stats: dict[str, os.stat_result], memo: Path) -> list[File]:
        # A smoke test keeps no result, and cannot wait until all of a large data set has been read.
        if self._is_smoke_test:
            return [File(name, s.st_size, digest_of([name, s.st_size, s.st_mtime_ns])) for name, s in stats.items()]
        if memo not in self._known:
            try:
                self._known[memo] = json.loads(memo.read_bytes())
            except (FileNotFoundError, ValueError):
                self._known[memo] = {}
        known, now = self._known[memo], time.time_ns()
        # The change time also moves when a tool puts the old modification time back.
        stamps = {name: [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for name, stat in stats.items()}
        unknown = [name for name, stamp in stamps.items() if known.get(name, [])[:-1] != stamp]
        lots = [unknown[start : start + 256] for start in range(0, len(unknown), 256)]
        with ThreadPoolExecutor(_READERS) as pool:
            hashed = pool.map(lambda lot: [(name, hash_file(folder / name)) for name in lot], lots)
            read = dict(pair for lot in hashed for pair in lot)
        for name, digest in read.items():
            # A second write within one tick of a coarse clock would leave the stamp as it is.
            if now - stats[name].st_ctime_ns > _SETTLED_NS:
                known[name] = [*stamps[name], digest]
                self._changed.add(memo)
        return [File(name, stat.st_size, read.get(name) or known[name][-1]) for name, stat in stats.items()]
