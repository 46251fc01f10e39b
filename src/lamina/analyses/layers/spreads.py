"""How CKA to the last layer, and this analysis's columns of `runs`, depend on the rows."""

from collections.abc import Collection, Mapping

import numpy as np

from lamina.activations.parquet import FeatureCache
from lamina.analyses.layers.settings import Depth
from lamina.measures.depth import effective_depth
from lamina.measures.resampling import (
    Resampled,
    Spread,
    cka_deviations,
    of_first_reaching,
    of_rank_correlation,
    thinned,
)
from lamina.measures.summary import Array
from lamina.registry import PAST_FIRST
from lamina.steps.spreads import folds_of, units_of


def of_cka(blocks: FeatureCache, most: int) -> dict[str, Array]:
    folds, scale = thinned(folds_of(blocks), units_of(blocks), most)
    if len(np.unique(folds[rows := np.flatnonzero(folds >= 0)])) < 2:
        return {}
    last = blocks.read(blocks.layers[-1], rows)
    found = [cka_deviations(blocks.read(layer, rows), last, folds[rows]) for layer in blocks.layers]
    return {f"{name}_to_last": scale * np.array([one[name] for one in found]) for name in found[0]}


def of_summary(
    columns: Collection[str], resampled: Mapping[str, Resampled], depth: Depth, of_depth: str = "accuracy"
) -> dict[str, Spread]:
    curves = {name: curve for name, curve in resampled.items() if np.isfinite(curve.deviations).all()}
    spreads = {"learned": Spread(step=1)}
    if "effective_depth" in columns and (accuracy := curves.get(of_depth)):
        spreads["effective_depth"] = of_first_reaching(accuracy, lambda values: effective_depth(values, depth.epsilon))
        kept = 1 + accuracy.values - accuracy.values[-1]
        spreads["effective_depth_relative"] = of_first_reaching(
            Resampled(kept, accuracy.deviations - accuracy.deviations[-1], accuracy.grain),
            lambda values: effective_depth(values, depth.tolerance),
        )
    for name, metric in (("cka", "cka_to_last"), ("cka_debiased", "cka_debiased_to_last"), ("accuracy", "accuracy")):
        suffix = PAST_FIRST if name == "cka_debiased" and f"cosine_to_last{PAST_FIRST}" in resampled else ""
        cosine, other = curves.get(f"cosine_to_last{suffix}"), curves.get(metric)
        if f"cosine_tracks_{name}" in columns and cosine and other and len(cosine.values) == len(other.values):
            with np.errstate(invalid="ignore"):
                spreads[f"cosine_tracks_{name}"] = of_rank_correlation(cosine[:-1], other[:-1])
    return spreads
