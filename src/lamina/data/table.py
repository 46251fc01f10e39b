"""What most readers give: one file's columns, before any has a role."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lamina.data.source import Media, Place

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
    """In place of `values`, if some cells are lists or objects. Only a label is read from such a column."""
    fault: str | None = None
    """Why it is refused if it gets a role."""


@dataclass(frozen=True)
class Table:
    name: str
    """The file, for messages."""
    count: int
    columns: Sequence[Column]
    place: Place
    path: Path | None = None
    """The file, beside which the images that it names are looked for."""


def column_of(name: str | None, values: Sequence[Any], classes: Sequence[str] | None = None) -> Column:
    return Column(name, lambda: values, classes=classes)
