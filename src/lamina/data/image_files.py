"""Finding the image files that a table or an annotation file names."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lamina.data.source import Images, Indices, Place
from lamina.errors import InputError
from lamina.store.digests import is_litter
from lamina.study.plan.companions import image_folders


def find_images(names: Sequence[Any], named_in: Path | None, pinned: Sequence[Path], place: Place) -> Images:
    """The names are relative to one folder: one listed under `files`, or one beside the file that they are in.

    An image outside the pinned folders is refused, since a change to it would leave stale results.
    """
    roots = [_normal(path) for path in pinned if path.is_dir()]
    near = [named_in.parent, *image_folders(named_in)] if named_in else []
    listed = [root for root in roots if not (named_in and _normal(named_in).is_relative_to(root))]

    def name(row: int) -> str:
        return str(names[row] or "").strip().replace("\\", "/")

    def is_pinned(path: Path) -> bool:
        return any(path.is_relative_to(r) and not any(map(is_litter, path.relative_to(r).parts)) for r in roots)

    def images(rows: Indices) -> Iterator[Path]:
        first = name(int(rows[0]))
        bases = [base for base in (*listed, *near, *roots) if (base / first).is_file()] or [*listed, *near, *roots]
        base = next((base for base in bases if is_pinned(_normal(base / first))), bases[0] if bases else Path())
        for row in rows.tolist():
            path = _normal(base / name(row))
            if not path.is_file():
                raise InputError(
                    f"{place(row)}: the image '{name(row)}' is not in {base}; restore it, or list the images' folder "
                    "after this file under `files`"
                )
            if not is_pinned(path):
                raise InputError(
                    f"{place(row)}: a change to {path} would go unnoticed; list its folder after this file under "
                    "`files`, as in [labels.csv, images]"
                )
            yield path

    return images


def _normal(path: Path) -> Path:
    """Without `..`. Links stay, since digests follow them."""
    return Path(os.path.normpath(path))
