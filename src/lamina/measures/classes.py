"""Features grouped by class: what all layer scores are computed from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lamina.errors import InputError
from lamina.measures.sources import Source, spans
from lamina.measures.summary import Array

_CHUNK_VALUES = 2**21


class UndefinedError(Exception):
    """A score has no value at this layer. The message goes on from "undefined for layer 3, "."""


@dataclass(frozen=True)
class Classes:
    """The K classes that have rows."""

    names: Array
    """`[K]`, sorted."""
    of_row: Array
    """`[samples]`: places in `names`."""
    counts: Array
    """`[K]`."""
    groups: Array
    """`[samples]`: rows with one value stay on one side of a cross-validation."""

    @classmethod
    def of(cls, labels: Any, samples: int, groups: Any = None) -> "Classes":
        names, of_row, counts = np.unique(_checked(labels, samples), return_inverse=True, return_counts=True)
        groups = np.arange(samples) if groups is None else as_array(groups)
        if groups.shape != (samples,):
            raise InputError(f"groups must be [{samples}], one for each sample, got shape {list(groups.shape)}")
        return cls(names, of_row, counts, groups)

    def __len__(self) -> int:
        return len(self.names)

    def members(self) -> list[Array]:
        """Each class's rows, in order."""
        return np.split(np.argsort(self.of_row, kind="stable"), np.cumsum(self.counts)[:-1])

    def folds(self, count: int) -> Array:
        return deal_folds(self.of_row, self.groups, count)


def deal_folds(classes: Array, groups: Array, count: int, shuffle: Callable[[Array], Array] | None = None) -> Array:
    """Each row's fold. Groups are dealt out whole, class by class, each by the class of its first row.

    Within a class they come by the place of that row, or in the order that `shuffle` gives for their classes.
    """
    _, first, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    order = shuffle(classes[first]) if shuffle else np.argsort(first)
    folds = np.empty(len(first), np.int64)
    folds[order[np.argsort(classes[first][order], kind="stable")]] = np.arange(len(first)) % count
    return folds[group_of_row]


@dataclass(frozen=True)
class Classifier:
    """Logits are `features @ weight.T + bias`. It may have outputs for classes that have no rows."""

    weight: Array
    """`[outputs, width]`."""
    bias: Array
    """`[outputs]`."""
    outputs: Array
    """`[K]`: the output of each of `Classes.names`."""


@dataclass(frozen=True, eq=False)
class ClassedLayer:
    """One layer, read in pieces. Scores share what it has worked out."""

    source: Source
    number: int
    classes: Classes
    classifier: Classifier | None = None

    @cached_property
    def _first_row(self) -> Array:
        return self.source.read(self.number, slice(0, 1)).ravel()

    @property
    def width(self) -> int:
        return len(self._first_row)

    @cached_property
    def origin(self) -> Array:
        """Sums are taken about a row, so that a large mean cancels no digits and a constant layer gives exact zeros."""
        return self._first_row.astype(np.float64)

    def pieces(self, rows: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """All rows or some: their features about `origin`, `[n, width]` in float64, and their classes, `[n]`."""
        # Some scores hold a number for each row and class.
        size = max(16, _CHUNK_VALUES // max(self.width, len(self.classes)))
        for span in spans(self.source.samples if rows is None else len(rows), size):
            part = span if rows is None else rows[span]
            with np.errstate(invalid="ignore"):
                features = self.source.read(self.number, part) - self.origin
            yield features, self.classes.of_row[part]

    @cached_property
    def _sums(self) -> tuple[Array, float]:
        sums, extent = np.zeros((len(self.classes), self.width)), 0.0
        for features, classes in self.pieces():
            sums += class_sums(features, classes, len(self.classes))
            extent = max(extent, float(np.abs(features).max()))
        return sums, extent

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self._sums[0]).all())

    @cached_property
    def means(self) -> Array:
        """`[K, width]`, about `origin`."""
        return np.asarray(self._sums[0] / self.classes.counts[:, None])

    @property
    def rounding(self) -> float:
        """A singular value of the class means that is no larger may come from the rounding of the features alone."""
        extent = self._sums[1] + np.abs(self.origin).max()
        return float(np.finfo(self._first_row.dtype).eps * extent * np.sqrt(max(self.means.shape)))

    def centred_means(self, weights: Array | None = None) -> Array:
        """`[K, width]`, about their own mean under `weights`, or with all classes alike."""
        centred: Array = self.means - np.average(self.means, axis=0, weights=weights)
        if np.linalg.norm(centred) <= self.rounding:
            raise UndefinedError("where all classes have the same mean")
        return centred

    def spreads(self, projection: Array | None = None) -> Array:
        """`[K]`: each class's mean of ‖(x - μ_k) P‖², for `projection` P, `[width, columns]`."""
        totals = np.zeros(len(self.classes))
        for features, classes in self.pieces():
            features -= self.means[classes]
            projected = features if projection is None else features @ projection
            totals += np.bincount(classes, np.einsum("ij,ij->i", projected, projected), len(totals))
        return np.asarray(totals / self.classes.counts)


@dataclass(frozen=True)
class Score:
    """One number for a layer, from its features and their classes."""

    formula: Callable[[ClassedLayer], float]
    lower_is_better: bool = True


def class_sums(features: Array, classes: Array, count: int) -> Array:
    """`[count, width]`."""
    from scipy.sparse import csr_array

    one_hot = csr_array((np.ones(len(classes)), (classes, np.arange(len(classes)))), shape=(count, len(classes)))
    return np.asarray(one_hot @ features)


def as_array(values: Any) -> Array:
    """Also of a tensor, wherever it is."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values)


def _checked(labels: Any, samples: int) -> Array:
    values = as_array(labels)
    if values.shape != (samples,):
        raise InputError(f"labels must be [{samples}], one for each sample, got shape {list(values.shape)}")
    if values.dtype.kind == "f" and not (np.isfinite(values).all() and (values == values.round()).all()):
        raise InputError("labels must be classes, as whole numbers or names, but some are fractions or missing")
    # Among names, NumPy turns a missing label into the name "nan".
    unnamed = values.dtype.kind == "U" and (values == "nan").any()
    if unnamed or (values.dtype == object and not all(isinstance(value, str) for value in values)):
        raise InputError("labels must be classes, as whole numbers or names, but some are missing or of mixed kinds")
    return values
