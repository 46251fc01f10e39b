"""Whether a network does better than one that learned nothing."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import bdtrc

from lamina.measures.summary import Array

LUCK = 0.05
"""How often a network at chance may pass."""
LEAST_AP50 = 0.01


def has_learned(metrics: Mapping[str, float], labels: Array) -> bool | None:
    """From the last layer's metrics on rows with these labels, by a one-sided test. None if they cannot tell."""
    rows = len(labels)
    if "pearson" in metrics:
        return metrics["pearson"] > math.tanh(1.645 / math.sqrt(max(rows - 3, 1)))
    if "ap50" in metrics:
        return metrics["ap50"] > LEAST_AP50
    if (right := metrics.get("accuracy", metrics.get("retrieval"))) is None:
        return None
    commonest = np.unique(labels, return_counts=True)[1].max() / rows
    return None if commonest == 1 else bool(bdtrc(round(right * rows) - 1, rows, commonest) < LUCK)
