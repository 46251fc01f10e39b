"""The functions that `import lamina` offers, which work without a study."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lamina.measures import ArraySource, Source, as_source, compare
from lamina.measures.summary import Array


def similarity(a: Any, b: Any = None, measure: str = "cka", *, layers: Sequence[int] | None = None) -> Array:
    """The similarity of every layer of `a` to every layer of `b` (by default `a`), as `[layers of a, layers of b]`.

    `a` and `b` are each a `[layers, samples, width]` array or tensor, a list of `[samples, width]` ones, or the path
    of a cache. `layers` picks layers of both by number. Arrays count from 1, and a cache gives its blocks 1..L
    unless `layers` asks for 0, the embedding.

    Bad input raises `ValueError`. An undefined value is NaN, with a `MeasureWarning` that names the layer.
    """
    second = None if b is None or b is a else open_features(b, layers)
    return compare(open_features(a, layers), second, [measure])[measure]


def open_features(features: Any, layers: Sequence[int] | None = None) -> Source:
    """The source for whatever a user passes as features."""
    if isinstance(features, str | os.PathLike):
        from lamina.activations.parquet import FeatureCache

        cache = FeatureCache(Path(features))
        return cache.select([layer for layer in cache.layers if layer] or cache.layers if layers is None else layers)
    if layers is None:
        return as_source(features)
    source: Any = features if isinstance(features, Source) else ArraySource.of(features)
    chosen: Source = source.select(layers)
    return chosen
