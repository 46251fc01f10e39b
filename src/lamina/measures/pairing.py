"""Pair the rows of two sources, and list the distinct layers that a comparison reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.errors import InputError
from lamina.measures.features import Features
from lamina.measures.layers import Layer
from lamina.measures.sources import ArraySource, Source, as_source
from lamina.measures.summary import Array
from lamina.registry import MEASURES

Pair = tuple[int, int]


@dataclass(frozen=True)
class Comparison:
    """`left` and `right` give, for each row and column of a result, its place in `layers`."""

    layers: tuple[Layer, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    samples: int
    sources: tuple[Source, Source]
    inputs: tuple[Layer, ...] = ()
    """For each of `layers`, the network's inputs with their rows in that layer's order."""

    @property
    def own(self) -> tuple[Layer, ...]:
        """The layers of `a`, which come first."""
        return self.layers[: len(self.left)]

    def without_means(self) -> "Comparison":
        """The same, for measures that centre each batch or subsample by itself."""
        return replace(self, layers=tuple(replace(layer, needs_mean=False) for layer in self.layers))

    def pairs(self) -> list[Pair]:
        """What a symmetric, centred measure must compute: each pair of layers that vary, once, the lower first."""
        varying = [layer.varies for layer in self.layers]
        return sorted({(min(i, j), max(i, j)) for i in self.left for j in self.right if varying[i] and varying[j]})

    def result(self, values: Array) -> Array:
        """`[..., layers, layers]` cut down to `[..., layers of a, layers of b]`."""
        return values[..., self.left, :][..., self.right]


def comparison(a: Any, b: Any = None, inputs: Any = None, shuffle_seed: int | None = None) -> Comparison:
    """With a `shuffle_seed`, every row of `a` is paired with some other sample's row of `b`."""
    check_second(a, b)
    first = as_source(a)
    second = first if b is None or b is a else as_source(b)
    if first.samples < 2:
        raise InputError(f"measures need at least 2 samples, got {first.samples}")
    same_rows = second.origin == first.origin
    shared = same_rows and shuffle_seed is None
    left = _layers(first, "" if shared else " of a")
    right = _layers(second, "" if shared else " of b", None if same_rows else row_order(first, second, "b"))
    left_inputs = right_inputs = [] if inputs is None else [_inputs(first, inputs)]
    if shuffle_seed is not None:
        shuffle = _cycle(first.samples, shuffle_seed)
        right, right_inputs = _reordered(right, shuffle), _reordered(right_inputs, shuffle)
    extra = [layer for layer in right if not (shared and layer.number in first.layers)]
    names = [layer.name for layer in (*left, *extra)]
    return Comparison(
        (*left, *extra),
        tuple(range(len(left))),
        tuple(names.index(layer.name) for layer in right),
        first.samples,
        (first, second),
        (*left_inputs * len(left), *right_inputs * len(extra)),
    )


def check_second(a: Any, b: Any) -> None:
    """Refuse a `b` that is a measure, or that was captured from the samples of `a` in another order."""
    one = b[0] if isinstance(b, list | tuple) and b else b
    if isinstance(one, str) and one.lower() in MEASURES.entries and not Path(one).exists():
        raise InputError(
            f"the second argument is the features to compare with, and '{one}' is a measure; "
            f'write similarity(a, measure="{one.lower()}"), or compare(a, measures=["{one.lower()}"])'
        )
    if callable(one):
        raise InputError("the second argument is the features to compare with; pass a function as `measure=`")
    if isinstance(a, Features) and isinstance(b, Features) and a.reorders(b):
        raise InputError(
            "a and b were captured from the same samples in another order; use batches that do not shuffle"
        )


def row_order(a: Source, b: Source, name: str) -> Array | None:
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
    return np.asarray(ranked[np.searchsorted(theirs.ids, ours.ids, sorter=ranked)])


def _layers(source: Source, suffix: str, order: Array | None = None) -> list[Layer]:
    return [
        Layer(f"layer {number}{suffix}", source, number, width, order)
        for number, width in zip(source.layers, source.widths, strict=True)
    ]


def _inputs(a: Source, inputs: Any) -> Layer:
    if not isinstance(inputs, Source):
        inputs = inputs if hasattr(inputs, "shape") else np.asarray(inputs)
        if inputs.ndim < 2 or not len(inputs):
            raise InputError(f"inputs must be [samples, ...], got shape {tuple(inputs.shape)}")
        inputs = ArraySource.of([inputs.reshape(len(inputs), -1)])
    if len(inputs.layers) != 1:
        raise InputError(f"inputs must be one layer, such as cache.select([0]); got {len(inputs.layers)}")
    return Layer("the inputs", inputs, inputs.layers[0], inputs.widths[0], row_order(a, inputs, "inputs"))


def _cycle(samples: int, seed: int) -> Array:
    """A random permutation that leaves no row in its place."""
    tour = np.random.default_rng([seed, 1]).permutation(samples)
    successor = np.empty_like(tour)
    successor[tour] = np.roll(tour, 1)
    return successor


def _reordered(layers: Sequence[Layer], shuffle: Array) -> list[Layer]:
    if not layers:
        return []
    order = shuffle if layers[0].order is None else layers[0].order[shuffle]
    return [replace(layer, order=order) for layer in layers]
