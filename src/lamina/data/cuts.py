"""Cutting splits and subsets out of rows, the same way on every machine and in every release."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.source import Indices
from lamina.errors import InputError

DEFAULT_VALIDATION_SHARE, DEFAULT_VALIDATION_ROWS = 0.1, 5_000


def stratified_order(labels: NDArray[Any]) -> Indices:
    """A shuffled order of rows in which every beginning has the classes in their overall proportions."""
    noise = _splitmix(np.arange(len(labels), dtype=np.uint64))
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    by_class = np.lexsort((noise, classes))
    rank = np.empty(len(labels))
    rank[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.lexsort((noise, (rank + 0.5) / counts[classes]))


def cut_rows(labels: NDArray[Any], cuts: Mapping[str, float | str], split: str) -> Indices:
    """The rows of `split`, in file order. Test rows are cut first, then validation rows; `train` is what remains.

    A size is a number of rows, a share of all rows, or `default`.
    """
    rest = stratified_order(labels)
    for name in ("test", "validation"):
        if name not in cuts:
            continue
        count = _count(cuts[name], len(labels))
        if count >= len(rest):
            raise InputError(
                f"`split` takes {count} {name} rows of the {len(rest)} there are, and leaves none to train"
            )
        if name == split:
            return np.sort(rest[:count])
        rest = rest[count:]
    return np.sort(rest)


def _count(size: float | str, rows: int) -> int:
    if isinstance(size, str):
        return max(1, min(round(rows * DEFAULT_VALIDATION_SHARE), DEFAULT_VALIDATION_ROWS))
    return int(size) if size >= 1 else max(1, round(rows * size))


def _splitmix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64 (Steele et al. 2014). NumPy's generators do not promise the same stream across versions."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
