"""Features and results that know their layers' names, and the ways in which tokens become rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.errors import InputError, suggest
from lamina.measures.summary import Array

_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "mean": lambda x: x.mean(1),
    "first": lambda x: x[:, 0],
    "last": lambda x: x[:, -1],
    "tokens": lambda x: x.reshape(-1, x.shape[2]),
    "flatten": lambda x: x.reshape(-1, x.shape[1] * x.shape[2]),
}


def pooling_named(name: str) -> Callable[[Any], Any]:
    """From an array or tensor of `[samples, positions, width]` to one of two axes."""
    if name not in _POOLINGS:
        raise InputError(f"unknown pooling '{name}'; {suggest(name, _POOLINGS)}")
    return _POOLINGS[name]


class Features(dict[str, Array]):
    """What `lamina.capture` returns: each layer's name, and its `[samples, width]`."""

    labels: Array | None = None
    """`[samples]`, if the batches held them."""
    digests: Array | None = None
    """`[samples]`: a checksum of each input."""

    def reorders(self, other: "Features") -> bool:
        """Whether the inputs or the labels show that these are the other's samples in another order."""
        for ours, theirs in ((self.digests, other.digests), (self.labels, other.labels)):
            if ours is not None and theirs is not None and np.array_equal(np.sort(ours), np.sort(theirs)):
                return not np.array_equal(ours, theirs)
        return False

    def __repr__(self) -> str:
        return f"Features({', '.join(f'{name}: {list(np.shape(array))}' for name, array in self.items())})"


class Named(np.ndarray[Any, Any]):
    """A measure's values. An array that is made from them has no names, since they might no longer be true."""

    measure = ""
    layers: tuple[tuple[int | str, ...], ...] = ()
    """For each axis, the names or numbers of its layers."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __repr__(self) -> str:
        return repr(np.asarray(self))
