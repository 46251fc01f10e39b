"""What a step stores beside its figures, so that claims can say how much those depend on the rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lamina.activations.parquet import FeatureCache
from lamina.measures.resampling import SPREAD, Spread, deal, fewer, jackknife, of_means, thinned
from lamina.measures.summary import Array
from lamina.tasks.metrics import Scores
from lamina.traits import Traits

_SHARES = {"accuracy", "retrieval", "saturated_at", "probe", "probe_f1", "nc4"}
_SHARES_BY_CLASS = {"f1", "matthews"}


def units_of(cache: FeatureCache) -> Array:
    """For each sample, what it was drawn with: its window, group, image or row, or else itself."""
    if "position" in cache.columns:
        return np.asarray(cache.column("sample_id") - cache.column("position"))
    return cache.column(next(name for name in ("group", "image", "row", "sample_id") if name in cache.columns))


def folds_of(cache: FeatureCache) -> Array:
    return deal(units_of(cache), running="position" in cache.columns)


def mean_of_samples(name: str, values: Array, cache: FeatureCache) -> dict[str, Any]:
    """The cells of a row for the mean of one value for each of the cache's samples."""
    (deviations,) = of_means(np.asarray(values, np.float64)[:, None], folds_of(cache))
    return {name: float(np.nanmean(values)), name + SPREAD: Spread(deviations.tolist()).stored()}


def of_costly(measure: Callable[[Array], Mapping[str, Any]], cache: FeatureCache, most: int) -> dict[str, Array]:
    """`jackknife` with few folds, of at most so many samples."""
    folds, scale = thinned(folds_of(cache), units_of(cache), most)
    return jackknife(measure, fewer(folds), scale)


def of_scores(
    measure: Callable[[Scores, Array], Mapping[str, Any]], scores: Scores, labels: Array, folds: Array, task: Traits
) -> dict[str, Array]:
    """`jackknife` of a task's metrics. Those that match boxes or partners are costly."""

    def of_kept(kept: Array) -> Mapping[str, Any]:
        return measure({name: values[:, kept] for name, values in scores.items()}, labels[kept])

    # A label then stands for an image, whose captions are drawn with it.
    folds = deal(labels) if task.has_two_towers else folds
    return jackknife(of_kept, folds if task.has_plain_output else fewer(folds))


def as_drawn(scores: Scores, labels: Array) -> Array:
    """The labels for `grain_of`. Words are drawn by the sentence, and those count alike."""
    return np.zeros(scores["opens"][0].sum()) if "opens" in scores else labels


def grain_of(metric: str, labels: Array) -> float:
    """See `Spread.grain`. Where classes count alike, a row of the rarest counts most."""
    if metric in _SHARES_BY_CLASS:
        counts = np.unique(labels, return_counts=True)[1]
        return float(1 / (counts.min() * len(counts)))
    return 1 / len(labels) if metric in _SHARES else 0.0
