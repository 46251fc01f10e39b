"""Cutting splits and subsets out of rows, the same way on every machine and in every release."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.source import Indices
from lamina.errors import InputError, Notice
from lamina.study.schema.data import DEFAULT_VALIDATION_ROWS, DEFAULT_VALIDATION_SHARE


def stratified_order(labels: NDArray[Any]) -> Indices:
    """A shuffled order of rows in which every beginning has the classes in their overall proportions."""
    noise = _splitmix(np.arange(len(labels), dtype=np.uint64))
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    by_class = np.lexsort((noise, classes))
    rank = np.empty(len(labels))
    rank[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.lexsort((noise, (rank + 0.5) / counts[classes]))


def cut_rows(
    strata: NDArray[Any] | int, cuts: Mapping[str, float | str], split: str, groups: Sequence[str] | None = None
) -> Indices:
    """The rows of `split`, in file order. Test rows are cut first, then validation rows; any other split is the rest.

    A size is a number of rows, a share of all rows, or `default`. For running text `strata` is only the number of
    rows, and cuts come off its end, so that each split still reads on.
    """
    rows = strata if isinstance(strata, int) else len(strata)
    units = np.arange(rows) if groups is None else group_numbers(groups)
    sizes = np.bincount(units)
    if isinstance(strata, int) and groups is None:
        rest = np.arange(rows)[::-1]
    else:
        labels = np.zeros(rows, np.int64) if isinstance(strata, int) else strata
        rest = stratified_order(labels if groups is None else _commonest(labels, units))
    for name in ("test", "validation"):
        if name not in cuts:
            continue
        count = _count(cuts[name], rows)
        taken = np.arange(len(rest)) < count if groups is None else _whole_groups(sizes[rest], count)
        if taken.all() or count >= sizes[rest].sum():
            held = "" if groups is None else f", in {len(rest)} groups"
            raise InputError(
                f"`split` takes {count} {name} rows of the {sizes[rest].sum()} there are{held}, and leaves none for "
                "the split that they come from; take fewer"
            )
        if name == split:
            if abs((got := sizes[rest[taken]].sum()) - count) > max(1, count / 4):
                warnings.warn(f"whole groups give the {name} split {got} rows, where `split` asks {count}", Notice, 1)
            rest = rest[taken]
            break
        rest = rest[~taken]
    return np.flatnonzero(np.isin(units, rest))


def quantile_strata(scores: NDArray[np.float64]) -> Indices:
    """Each score's tenth, so that a cut covers the whole range."""
    ordered = np.sort(scores)
    return np.searchsorted(ordered[np.arange(1, 10) * len(scores) // 10], scores, side="right")


def group_numbers(groups: Sequence[str]) -> Indices:
    """By first appearance, so that renaming the groups leaves the cut alone."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups], dtype=np.int64)


def _commonest(labels: NDArray[Any], groups: Indices) -> NDArray[Any]:
    """Each group's most frequent label."""
    pairs, counts = np.unique(np.stack([groups, labels], axis=1), axis=0, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs[:, 0]))]
    return np.asarray(pairs[np.unique(pairs[:, 0], return_index=True)[1], 1])


def _whole_groups(sizes: Indices, count: int) -> NDArray[np.bool_]:
    """In order, each group that brings the total nearer to `count`; or else the smallest."""
    taken, total = np.zeros(len(sizes), dtype=bool), 0
    for position, size in enumerate(sizes.tolist()):
        if size < 2 * (count - total):
            taken[position], total = True, total + size
    if not total:
        taken[sizes.argmin()] = True
    return taken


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
