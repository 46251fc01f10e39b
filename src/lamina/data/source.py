"""What a reader gives: light columns in memory, and images on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Pixels = NDArray[np.uint8]
"""`[height, width, channels]`."""


@dataclass(frozen=True)
class SourceRows:
    labels: Sequence[str | None]
    """Each row's class, by name."""
    classes: Sequence[str] | None
    """The classes in their order, if the source declares them."""
    images: Callable[[Indices], Iterator[bytes | Pixels]]
    """The images of some rows, given in rising order: encoded or as pixels."""
    place: Callable[[int], str]
    """A row's file and number, for messages."""
