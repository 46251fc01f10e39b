"""Cutting splits and subsets out of rows, the same way on every machine and in every release.

These arrays are all that `prepare` holds for every row, so they are kept narrow, and freed early.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.copies import Numbers, joined
from lamina.data.source import Indices
from lamina.errors import InputError, notify
from lamina.study.schema.data import DEFAULT_VALIDATION_ROWS, DEFAULT_VALIDATION_SHARE
from lamina.study.schema.prepare import CUT_ORDER, Size


def stratified_order(labels: NDArray[Any]) -> Indices:
    """A shuffled order of rows in which every beginning has the classes in their overall proportions."""
    return _stratified(labels).astype(np.int64)


def cut_rows(
    strata: NDArray[Any] | int,
    cuts: Mapping[Any, Size],
    split: str,
    groups: Numbers | None = None,
    originals: Numbers | None = None,
) -> Indices:
    """The rows of `split`, in file order. Test rows are cut first, then validation rows; any other split is the rest.

    A size is a number of rows, a share of all rows, or `default`. For running text `strata` is only the number of
    rows, and cuts come off its end, so that each split still reads on. `groups` are numbered by first appearance.
    `originals` holds, for each row, the first row with its content. Rows that share either stay together.
    """
    rows = strata if isinstance(strata, int) else len(strata)
    counts: dict[str, int] = {name: _count(cuts[name], rows) for name in CUT_ORDER if name in cuts}
    if not counts:
        return np.arange(rows)
    labels = np.zeros(rows, np.int8) if isinstance(strata, int) else strata
    if groups is not None:
        return np.flatnonzero(_cut_groups(labels, counts, split, groups, originals))
    order = np.arange(rows, dtype=np.int32)[::-1] if isinstance(strata, int) else _stratified(labels)
    places = np.empty(rows, np.int32)
    places[order] = np.arange(rows, dtype=np.int32)
    del order
    if originals is not None:
        _gather_copies(places, labels, originals)
    return np.flatnonzero(_cut_stretch(places, counts, split, copies=originals is not None))


def rows_in(total: int, cuts: Mapping[Any, Size], split: str) -> int:
    """About how many rows `cut_rows` gives."""
    counts = {name: _count(size, total) for name, size in cuts.items()}
    return min(total, counts.get(split, total - sum(counts.values())))


def first_rows(labels: NDArray[Any], limit: int | None) -> Indices:
    """The first `limit` rows; or, if those lack a class, the first of each class, in the classes' proportions."""
    if limit is None or len(np.unique(labels[:limit])) == len(np.unique(labels)):
        return np.arange(len(labels[:limit]))
    shares = _shares(labels)
    shares[np.unique(labels, return_index=True)[1]] = 0
    return np.sort(np.argsort(shares, kind="stable")[:limit])


def whole_rows(sizes: Indices, least: int) -> Indices:
    """The fewest of the shuffled rows that hold so many samples, as sentences hold words."""
    order = stratified_order(np.zeros(len(sizes)))
    return order[: np.searchsorted(np.cumsum(sizes[order]), least) + 1]


def quantile_strata(scores: NDArray[np.float64]) -> NDArray[np.int8]:
    """Each score's tenth, so that a cut covers the whole range."""
    bounds = np.sort(scores)[np.arange(1, 10) * len(scores) // 10]
    return np.searchsorted(bounds, scores, side="right").astype(np.int8)


def _stratified(labels: NDArray[Any]) -> Numbers:
    shuffled = np.argsort(_splitmix(np.arange(len(labels), dtype=np.uint64))).astype(np.int32)
    return shuffled[np.argsort(_shares(labels[shuffled]), kind="stable")]


def _shares(labels: NDArray[Any]) -> NDArray[np.float64]:
    """How far through its class each row is, between 0 and 1."""
    by_class = np.argsort(labels, kind="stable").astype(np.int32)
    shares, start = np.empty(len(labels)), 0
    for count in np.unique(labels, return_counts=True)[1].tolist():
        for first in range(0, count, 2**16):
            ranks = np.arange(first, min(count, first + 2**16))
            shares[by_class[start + ranks]] = (ranks + 0.5) / count
        start += count
    return shares


def _gather_copies(places: Numbers, labels: NDArray[Any], originals: Numbers) -> None:
    """Give the copies of a row one place in the order: the middle of those that they fill, once they are neighbours.

    The places do not depend on any cut's size, so cuts stay nested. A cut that parted no copies keeps its rows.
    """
    # Copies move up to their original within each class, which leaves the classes where they were.
    slots = places[np.lexsort((places, labels))]
    places[np.lexsort((places[originals], labels))] = slots
    del slots
    sizes = np.zeros(len(places), np.int32)
    np.add.at(sizes, originals, 1)
    means = np.zeros(len(places), np.int64)
    np.add.at(means, originals, places)
    np.floor_divide(means, sizes, out=means, where=sizes > 0)
    places[:] = means
    del means
    order = np.argsort(places, kind="stable").astype(np.int32)
    sizes = sizes[order]
    places[order] = np.cumsum(sizes, dtype=np.int32) - sizes // 2 - 1
    places[:] = places[originals]


def _cut_stretch(places: Numbers, counts: Mapping[str, int], split: str, *, copies: bool) -> NDArray[np.bool_]:
    start = 0
    for name, count in counts.items():
        taken, rest = (places >= start) & (places < start + count), places >= start + count
        if not (rest.any() and taken.any()):
            raise _refusal(name, count, int((places >= start).sum()), None, copies=copies and start + count < len(rest))
        if name == split:
            _tell_size(name, int(taken.sum()), count, "rows that are copies of each other")
            return taken
        start += count
    return rest


def _cut_groups(
    labels: NDArray[Any], counts: Mapping[str, int], split: str, groups: Numbers, originals: Numbers | None
) -> NDArray[np.bool_]:
    rest = _stratified(_commonest(labels, groups))
    units = groups if originals is None else joined(groups, originals)
    sizes = np.bincount(units, minlength=len(rest))
    copies = not sizes.all()
    rest = rest[sizes[rest] > 0]
    for name, count in counts.items():
        taken = _whole_groups(sizes[rest], count)
        if taken.all() or count >= sizes[rest].sum():
            raise _refusal(name, count, int(sizes[rest].sum()), len(rest), copies=copies)
        rest = rest[taken if name == split else ~taken]
        if name == split:
            _tell_size(name, int(sizes[rest].sum()), count, "whole groups" + ", joined by their copies," * copies)
            break
    chosen = np.zeros(len(sizes), bool)
    chosen[rest] = True
    return chosen[units]


def _refusal(name: str, count: int, rows: int, groups: int | None, *, copies: bool) -> InputError:
    problem = f"`split` takes {count} {name} rows of the {rows} there are" + (f", in {groups} groups" if groups else "")
    if copies:
        return InputError(
            f"{problem}, but identical rows must stay on one side, and then one side is empty; remove the copies, or "
            "change the size"
        )
    return InputError(f"{problem}, and leaves none for the split that they come from; take fewer")


def _tell_size(name: str, got: int, count: int, cause: str) -> None:
    if abs(got - count) > max(1, count / 4):
        notify(f"{cause} give the {name} split {got} rows, where `split` asks {count}")


def _commonest(labels: NDArray[Any], groups: Numbers) -> NDArray[Any]:
    """Each group's most frequent label."""
    size = int(groups.max()) + 1
    best, most = np.zeros(size, labels.dtype), np.zeros(size, np.int32)
    by_class = groups[np.argsort(labels, kind="stable")]
    names, sizes = np.unique(labels, return_counts=True)
    for label, members in zip(names, np.split(by_class, np.cumsum(sizes)[:-1]), strict=True):
        found, counts = np.unique(members, return_counts=True)
        leads = counts > most[found]
        best[found[leads]], most[found[leads]] = label, counts[leads]
    return best


def _whole_groups(sizes: Indices, count: int) -> NDArray[np.bool_]:
    """In order, each group that brings the total nearer to `count`; or else the smallest."""
    taken, total = np.zeros(len(sizes), dtype=bool), 0
    for position, size in enumerate(map(int, sizes)):
        if size < 2 * (count - total):
            taken[position], total = True, total + size
    if not total:
        taken[sizes.argmin()] = True
    return taken


def _count(size: Size, rows: int) -> int:
    if isinstance(size, str):
        return max(1, min(round(rows * DEFAULT_VALIDATION_SHARE), DEFAULT_VALIDATION_ROWS))
    return int(size) if size >= 1 else max(1, round(rows * size))


def _splitmix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64 (Steele et al. 2014), in place. NumPy's generators do not promise the same stream across versions."""
    x += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    return x
