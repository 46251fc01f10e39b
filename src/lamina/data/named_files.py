"""Finding the files, such as images, that a table or an annotation file names."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lamina.data.source import Indices, Media, Place
from lamina.errors import InputError
from lamina.store.digests import is_litter
from lamina.study.plan.companions import image_folders
from lamina.traits import InputKind


def find_files(
    kind: InputKind, names: Sequence[Any], named_in: Path | None, pinned: Sequence[Path], place: Place
) -> Media:
    """The names are relative to the file that they are in, or to a folder that goes with it under `files`.

    A file outside the pinned folders is refused, since a change to it would leave stale results.
    """
    finder = _Finder(kind, named_in, pinned, place)
    # Folders that are listed in a doubtful order are refused even if a split takes none of this file's rows.
    if names:
        finder.find(0, _as_name(names[0]))

    def files(rows: Indices) -> Iterator[Path]:
        for row in rows.tolist():
            name = _as_name(names[row])
            if (path := finder.find(row, name)) is None:
                raise finder.refusal(row, name)
            yield path

    return files


def are_file_names(kind: InputKind, names: Sequence[Any], named_in: Path | None, pinned: Sequence[Path]) -> bool:
    """Whether a column's first cells are distinct, and most of them name a file that is there."""
    if len(set(first := list(names[:20]))) < len(first):
        return False
    finder, missing = _Finder(kind, named_in, pinned, str), 0
    for row, cell in enumerate(first):
        with contextlib.suppress(InputError):  # The name fits two files.
            missing += finder.find(row, _as_name(cell)) is None
    return 2 * missing < len(first)


class _Finder:
    def __init__(self, kind: InputKind, named_in: Path | None, pinned: Sequence[Path], place: Place) -> None:
        self._kind, self._place = kind, place
        self._roots = roots = [_normal(path) for path in pinned if path.is_dir()]
        self._searches = [(roots, roots)]
        if named_in:
            self._searches = _searches(_normal(named_in), list(map(_normal, pinned)), roots)
        self._stems = functools.cache(functools.partial(_by_stem, kind.suffixes))

    def find(self, row: int, name: str) -> Path | None:
        if not name:
            return None
        for fitting, (bases, allowed) in itertools.product((_exact, self._completed), self._searches):
            found = [path for base in bases for path in fitting(_normal(base / name)) if _is_within(path, allowed)]
            if other := next((path for path in found[1:] if not path.samefile(found[0])), None):
                kind = self._kind
                cure = (
                    "write the name with its suffix, or remove one of the two"
                    if other.parent == found[0].parent
                    else f"under `files`, list each file with its own folder of {kind.noun} after it, as in "
                    f"[a.csv, a_{kind.noun}, b.csv, b_{kind.noun}]"
                )
                raise InputError(f"{self._place(row)}: the {kind.name} '{name}' may be {found[0]} or {other}; {cure}")
            if found:
                return found[0]
        return None

    def refusal(self, row: int, name: str) -> InputError:
        """For a name that `find` has no file for."""
        paths = (_normal(base / name) for bases, _ in self._searches for base in bases)
        files = (file for path in paths for file in _exact(path) or self._completed(path))
        if loose := next((file for file in files if not _is_within(file, self._roots)), None):
            return InputError(
                f"{self._place(row)}: a change to {loose} would go unnoticed; list its folder after this file under "
                f"`files`, as in [labels.csv, {self._kind.noun}]"
            )
        folders = " or ".join(map(str, self._searches[-1][1])) or "a listed folder"
        return InputError(
            f"{self._place(row)}: the {self._kind.name} '{name}' is not in {folders}; restore it, or list its folder "
            "after this file under `files`"
        )

    def _completed(self, path: Path) -> list[Path]:
        """With any of the kind's suffixes added, or with its own in another case."""
        near = self._stems(path.parent)
        recased = [other for other in near.get(path.stem, ()) if other.suffix.lower() == path.suffix.lower()]
        return near.get(path.name, []) + recased


def _as_name(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip().replace("\\", "/")


def _exact(path: Path) -> list[Path]:
    return [path] if os.path.isfile(path) else []  # noqa: PTH113 (a name may be too long for `is_file`)


def _by_stem(suffixes: Sequence[str], folder: Path) -> dict[str, list[Path]]:
    stems: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()) if os.path.isdir(folder) else ():  # noqa: PTH112
        if path.suffix.lower() in suffixes:
            stems.setdefault(path.stem, []).append(path)
    return stems


def _searches(table: Path, pinned: list[Path], roots: list[Path]) -> list[tuple[list[Path], list[Path]]]:
    """In turn, the folders that a name may be relative to, and those within which its file must then lie.

    A table that has folders of its own never borrows another's, where a missing file may have a namesake.
    """
    near = [folder for folder in image_folders(table) if folder.is_dir()]
    own = [root for root in roots if table.is_relative_to(root)]
    following: list[Path] = []
    shared = False
    if table in pinned:
        position = pinned.index(table)
        later = itertools.dropwhile(lambda path: path not in roots, pinned[position:])
        following = list(itertools.takewhile(lambda path: path in roots, later))
        shared = any(path not in roots for path in pinned[max(0, position - 1) : position + 2] if path != table)
    searches = [([table.parent], roots), *([([*near, *own], own)] if own else [])]
    listed = following or own or roots
    # Tables that are listed in a row share the folders after them, and only their places tell which is whose.
    beside = [folder for folder in listed if folder in near] if shared else []
    return [*searches, (beside or listed, beside or listed), (near, beside or listed)]


def _is_within(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(f) and not any(map(is_litter, path.relative_to(f).parts)) for f in folders)


def _normal(path: Path) -> Path:
    """Without `..`. Links stay, since digests follow them."""
    return Path(os.path.normpath(path))
