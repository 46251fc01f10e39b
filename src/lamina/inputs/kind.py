"""The interface through which `prepare` and the tasks see a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from lamina.data.source import Indices, SourceRows
from lamina.study.schema.prepare import Reading

if TYPE_CHECKING:
    from lamina.models.layered import Inputs

Write = Callable[..., None]
"""`lamina.data.write.write_rows`, with its arguments before `fill` given."""


class Input(ABC):
    """Made from a `PreparedSplit` and the part of a network that prepares it. The static methods make that split."""

    finish: "Callable[[Inputs], Inputs] | None" = None
    """The last part of the preparation, if that is left to the device."""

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
        """One that may round otherwise, if it is then faster."""
        return self


def in_batches(rows: Indices, size: int) -> Iterator[list[Indices]]:
    """Each batch is a group of its own."""
    return ([rows[start : start + size]] for start in range(0, len(rows), size))
