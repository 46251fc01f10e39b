"""Accuracy with early exit at each whole mean exit layer, where runs can be compared whatever their thresholds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lamina.analyses.exits.rules import candidates
from lamina.analyses.exits.scored import Scored
from lamina.measures.resampling import SPREAD, Spread, deviations_of
from lamina.measures.summary import Array


def at_equal_cost(scored: Scored, rule: str, folds: Array) -> Iterator[dict[str, Any]]:
    """Rows of the `layers` table. The thresholds are found again with each fold left out."""
    layers = np.arange(1, scored.depth + 1)

    def by_fold(exits: Array) -> list[Array]:
        return [np.bincount(folds, values) for values in (exits, scored.at(exits) == scored.labels)]

    def curve(sums: Array, count: int) -> Array:
        costs, accuracies = sums[sums[:, 0].argsort()].T / count
        return np.asarray(np.interp(layers, costs, accuracies))

    swept = [by_fold(policy.exit_layers(scored.scores)) for policy in candidates(rule, scored.depth)]
    ends = [by_fold(np.full(len(scored), layer)) for layer in (1, scored.depth)]
    sums: Array = np.array(swept + ends)
    total, counts = sums.sum(axis=-1), np.bincount(folds)
    with np.errstate(invalid="ignore"):  # One fold leaves no rows, and so no spread.
        left_out = [curve(total - sums[..., fold], len(scored) - count) for fold, count in enumerate(counts)]
    deviations = deviations_of(np.stack(left_out, axis=-1))
    for layer, value, own in zip(layers.tolist(), curve(total, len(scored)).tolist(), deviations, strict=True):
        spread = Spread(own, 1 / len(scored)).stored()
        yield {"layer": layer, "metric": "exit_accuracy", "value": value, f"value{SPREAD}": spread}
