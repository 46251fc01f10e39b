"""A source's rows, as a reader finds them and as a task needs them: columns, and files such as images on demand."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.spool import Spool
from lamina.errors import InputError

Indices = NDArray[np.int64]
Pixels = NDArray[np.uint8]
"""`[height, width, channels]`."""
Samples = NDArray[Any]
"""`[height, width, channels]` of any depth. Of two or four channels, the last is the opacity."""
Stored = bytes | Path | Samples
Media = Callable[[Indices], Iterator[Stored]]
"""The inputs that no cell holds, such as images, of some rows, which are given in rising order."""
Place = Callable[[int], str]
"""A row's file and number, for messages."""

MOST_COLUMNS = 16_384


@dataclass(frozen=True)
class Column:
    """Plain values, or media such as images, or neither if it holds something that no task reads."""

    name: str | None
    values: Callable[[], Sequence[Any]] | None = None
    """Called only if needed, since a wide file's other columns may be large."""
    media: Media | None = None
    classes: Sequence[str] | None = None
    """If the values are indices, the names that they stand for."""
    nested: Callable[[], Sequence[Any]] | None = None
    """In place of `values`, if some cells are lists or objects. Only labels and words are read from it."""
    fault: str | None = None
    """Why it is refused if it gets a role."""


@dataclass(frozen=True)
class Table:
    """What most readers give: one file's columns, before any has a role."""

    name: str
    """The file, for messages."""
    count: int
    columns: Sequence[Column]
    place: Place
    path: Path | None = None
    """The file, beside which the images that it names are looked for."""


def column_of(name: str | None, values: Sequence[Any], classes: Sequence[str] | None = None) -> Column:
    return Column(name, lambda: values, classes=classes)


@dataclass(frozen=True)
class SourceRows:
    count: int
    place: Place
    values: Mapping[str, Sequence[Any]]
    """By role: `label` (a class's name, or a number), `text`, `text_pair`, `group`, `words` with their `tags`,
    `objects`, and `size`, which is the height and width that an image's annotations assume."""
    classes: Sequence[str] | None = None
    """The classes in their order, if the source declares them."""
    media: Media | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """For each role, the column that it was read from."""
    label_guessed: bool = False
    """Whether the label's column was chosen by its content alone."""
    reads_on: bool = False
    """Whether the rows are the lines of one running text, and not samples of their own."""


def plain_name(name: str | None) -> str:
    """A column's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", (name or "").casefold())


def concatenate(parts: Sequence[SourceRows]) -> SourceRows:
    """The rows of several files, one after the other."""
    if len(parts) == 1:
        return parts[0]
    for part in parts[1:]:
        check_same_columns(parts[0], part)
    starts = np.cumsum([0, *(part.count for part in parts)])

    def place(row: int) -> str:
        shard = int(np.searchsorted(starts, row, side="right")) - 1
        return parts[shard].place(row - int(starts[shard]))

    def media(rows: Indices) -> Iterator[Stored]:
        for part, start, own in zip(parts, starts, np.split(rows, np.searchsorted(rows, starts[1:-1])), strict=False):
            if part.media and len(own):
                yield from part.media(own - start)

    values = {role: Spool(itertools.chain(*(part.values[role] for part in parts))) for role in parts[0].values}
    declared = list(dict.fromkeys(name for part in parts for name in part.classes or ()))
    return replace(
        parts[0],
        count=int(starts[-1]),
        place=place,
        values=values,
        classes=declared or None,
        media=parts[0].media and media,
        reads_on=any(part.reads_on for part in parts),
    )


def check_same_columns(first: SourceRows, other: SourceRows, *, labels: bool = True) -> None:
    """Columns are inferred file by file, so two files could be read in two ways."""
    for role in ("label", "text", "text_pair") if labels else ("text", "text_pair"):
        found = [rows.columns.get(role, "no column") for rows in (first, other)]
        unnamed = [name.startswith("column") for name in found]
        guessed = role == "label" and (first.label_guessed or other.label_guessed) and not any(unnamed)
        if plain_name(found[0]) != plain_name(found[1]) and ("no column" in found or all(unnamed) or guessed):
            raise InputError(
                f"`{role}` is {found[0]} in {first.place(0)}, and {found[1]} in {other.place(0)}; "
                "name the columns, or give the files the same layout"
            )
