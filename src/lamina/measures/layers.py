"""The distinct layers of one comparison, with their rows paired."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from lamina.errors import InputError
from lamina.measures.sources import Rows, Source, spans
from lamina.measures.summary import Array, Summary

_SUMMARY_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer of a source. Row i of the comparison is the source's row `order[i]`."""

    name: str
    source: Source
    number: int
    width: int
    order: Array | None = None

    def read(self, rows: Rows) -> Array:
        return self.source.read(self.number, rows if self.order is None else self.order[rows])

    @cached_property
    def summary(self) -> Summary:
        pieces = spans(self.source.samples, max(16, _SUMMARY_VALUES // self.width))
        return self.source.summary(self.number) or reduce(
            add, (Summary.of(self.source.read(self.number, rows)) for rows in pieces)
        )


@dataclass(frozen=True)
class Comparison:
    """`left` and `right` give, for each row and column of a result, its place in `layers`."""

    layers: tuple[Layer, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    samples: int


def comparison(a: Source, b: Source | None) -> Comparison:
    if a.samples < 2:
        raise InputError(f"measures need at least 2 samples, got {a.samples}")
    b = a if b is None else b
    shared = b.origin == a.origin
    first = layers_of(a, "" if shared else " of a")
    second = layers_of(b, "") if shared else layers_of(b, " of b", row_order(a, b))
    places = {layer.name: layer for layer in (*second, *first)}
    names = list(dict.fromkeys(layer.name for layer in (*first, *second)))
    return Comparison(
        tuple(places[name] for name in names),
        tuple(names.index(layer.name) for layer in first),
        tuple(names.index(layer.name) for layer in second),
        a.samples,
    )


def layers_of(source: Source, suffix: str, order: Array | None = None) -> list[Layer]:
    return [
        Layer(f"layer {number}{suffix}", source, number, width, order)
        for number, width in zip(source.layers, source.widths, strict=True)
    ]


def row_order(a: Source, b: Source, name: str = "b") -> Array | None:
    """For each row of `a`, the row of `b` that holds the same sample; None if they are in step already."""
    ours, theirs = a.row_ids(), b.row_ids()
    if ours and theirs and ours.split != theirs.split:
        raise InputError(
            f"a and {name} hold other rows ('{ours.split}' and '{theirs.split}'); compare features of the same data"
        )
    if a.samples != b.samples:
        raise InputError(f"a has {a.samples} samples and {name} has {b.samples}; both must hold the same samples")
    if ours is None or theirs is None or np.array_equal(ours.ids, theirs.ids):
        return None
    if len(missing := np.setdiff1d(ours.ids, theirs.ids)):
        raise InputError(
            f"a and {name} hold other rows: {len(missing)} sample ids of a, such as {missing[0]}, are not in {name}"
        )
    ranked = np.argsort(theirs.ids)
    order: Array = ranked[np.searchsorted(theirs.ids, ours.ids, sorter=ranked)]
    return order
