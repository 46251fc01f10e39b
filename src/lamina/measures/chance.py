"""Whether a network does better than one that learned nothing."""

import math
from collections.abc import Mapping

import numpy as np

from lamina.measures.summary import Array

LUCK = 0.05
"""How often a network at chance may pass."""
FURTHER_LUCK = 0.001
"""How often it may pass the second test, which is for unbalanced classes."""
LEAST_AP50 = 0.01
LEAST_GAIN = 0.2
"""The share of the way from chance to perfect that a network must cover if its loss is worse than a blind guess's."""


def has_learned(
    metrics: Mapping[str, float], labels: Array, predictions: Array | None = None, *, by_entity: bool = False
) -> bool | None:
    """From the last layer's metrics on rows with these labels, by a one-sided test. None if they cannot tell."""
    # Late, since every training loads this module, and SciPy takes longer to import than a small one to run.
    from scipy.special import bdtrc
    from scipy.stats import hypergeom

    rows = len(labels)
    if (correlation := metrics.get("pearson", metrics.get("spearman"))) is not None:
        return correlation > math.tanh(1.645 / math.sqrt(max(rows - 3, 1)))
    if "ap50" in metrics:
        return metrics["ap50"] > LEAST_AP50
    if (right := metrics.get("accuracy", metrics.get("retrieval"))) is None:
        return None
    names, counts = np.unique(labels, return_counts=True)
    if (commonest := counts.max() / rows) == 1:
        return None
    # Training that went wrong often ends on two or three answers, given with great confidence.
    if metrics.get("loss", 0) > math.log(len(names)) and right - commonest < LEAST_GAIN * (1 - commonest):
        return False
    if bdtrc(round(right * rows) - 1, rows, commonest) < LUCK:
        return True
    if predictions is None or (round(right * rows) <= counts.max() and not by_entity):
        return False
    # Where one class holds most rows, accuracy has little room to rise. Fisher's exact test asks about the others.
    are, called = (values != names[counts.argmax()] for values in (labels, predictions))
    return bool(hypergeom.sf((are & called).sum() - 1, rows, are.sum(), called.sum()) < FURTHER_LUCK)
