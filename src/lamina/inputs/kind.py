"""The interface through which `prepare` and the tasks see a kind of input."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from lamina.data.source import Indices, SourceRows, Stored
from lamina.study.schema.prepare import Reading

if TYPE_CHECKING:
    from lamina.models.layered import Inputs

T = TypeVar("T")

SORTED_ROWS = 1024
"""Rows are sorted by length this many at a time: padding all but vanishes, and the cache stays in the file's order."""
Write = Callable[..., None]
"""`lamina.data.write.write_rows`, with its arguments before `fill` given."""


class Input(ABC):
    """Made from a `PreparedSplit` and the part of a network that prepares it. The static methods make that split."""

    finish: "Callable[[Inputs], Inputs] | None" = None
    """The last part of the preparation, if that is left to the device."""
    most_rows: int | None = None
    """How many rows may go through the model at once in training, if the input's size sets a bound."""

    @staticmethod
    @abstractmethod
    def digests(source: SourceRows, reading: Reading, threads: int) -> Iterator[int]:
        """Of all the source's rows, as `store` gives them."""

    @staticmethod
    @abstractmethod
    def store(source: SourceRows, rows: Indices, reading: Reading, threads: int, write: Write) -> dict[str, Any]:
        """Check the rows, so that no later step meets a broken one, and write them. Returns fields of the `Summary`."""

    @abstractmethod
    def __call__(self, rows: Indices) -> "Inputs":
        """May be called from several threads at once."""

    @abstractmethod
    def groups(self, rows: Indices, scale: int) -> Iterator[list[Indices]]:
        """See `SplitExamples.groups`."""

    def for_training(self) -> Self:
        """A faster version, if there is one. Its values may differ by rounding."""
        return self


def map_media(
    check: Callable[[int, Stored], T], source: SourceRows, rows: Indices, threads: int, at_once: int
) -> Iterator[T]:
    """`check` of each row and its media, in order. No more than `at_once` rows are read ahead."""
    media = zip(map(int, rows), source.media(rows) if source.media else (), strict=True)
    with ThreadPoolExecutor(threads) as workers:
        while chunk := list(itertools.islice(media, at_once)):
            yield from workers.map(check, *zip(*chunk, strict=True))


def in_batches(rows: Indices, size: int) -> Iterator[list[Indices]]:
    """Each batch is a group of its own."""
    return ([rows[start : start + size]] for start in range(0, len(rows), size))


def by_length(rows: Indices, lengths: Indices, most: int, scale: int) -> Iterator[list[Indices]]:
    """Batches of like lengths that, when padded, come to no more than `scale * most`, or are one row."""
    for (rest,) in in_batches(rows, SORTED_ROWS * scale):
        rest = rest[np.argsort(-lengths[rest], kind="stable")]
        batches = []
        while len(rest):
            size = max(1, scale * most // int(lengths[rest[0]]))
            batches.append(rest[:size])
            rest = rest[size:]
        yield batches
