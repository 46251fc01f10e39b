"""How early a network settles (Jiang, Zhou and Zhu 2025). Layers count from 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Accuracies are ratios of counts, and one that meets a threshold exactly must not miss it by rounding.
_ROUNDING = 1e-12


def saturation(predictions: NDArray[Any]) -> NDArray[np.float64]:
    """`[layers, samples]` -> `[layers]`: the share of samples that saturate at each layer.

    A sample saturates at the first layer from which its prediction equals the last layer's at every later one.
    """
    agrees = predictions == predictions[-1]
    settled = np.logical_and.accumulate(agrees[::-1], axis=0)[::-1]
    counts = np.bincount(settled.argmax(axis=0), minlength=len(predictions))
    return np.asarray(counts / predictions.shape[1], dtype=np.float64)


def effective_depth(accuracy: NDArray[np.float64], epsilon: float) -> int:
    """The first layer with accuracy at least 1 - epsilon, or else the last."""
    reached = np.flatnonzero(accuracy >= 1 - epsilon - _ROUNDING)
    return int(reached[0]) + 1 if len(reached) else len(accuracy)


def relative_depth(accuracy: NDArray[np.float64], tolerance: float) -> int:
    """The first layer whose accuracy is no more than `tolerance` below the last layer's."""
    return effective_depth(accuracy, 1 - accuracy[-1] + tolerance)
