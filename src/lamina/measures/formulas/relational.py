"""Measures of the relations between samples. Each describes one layer, and two layers score their arrays' cosine."""

import numpy as np
from scipy.stats import rankdata

from lamina.errors import InputError
from lamina.measures.kinds import Statistic, reads
from lamina.measures.options import Options
from lamina.measures.statistics.geometry import Geometry
from lamina.measures.summary import Array

# A residual smaller than this share of what was regressed is no more than the rounding of float32 features.
_EXPLAINED = 1e-6
_ALL_EXPLAINED = "the inputs explain all of a layer's similarities"


@reads(Statistic.GEOMETRY, biased=True, undefined_when="most rows of a layer are the same, so its median distance is 0")
def cka_rbf(layer: Geometry, options: Options) -> Array:
    """HKH for Kᵢⱼ = exp(-‖xᵢ - xⱼ‖² / 2σ²), with σ a multiple of the median distance: `[samples, samples]`."""
    squares = layer.squared_distances
    # The 1 that expm1 takes off goes in the centring anyway, and a wide kernel keeps its digits.
    kernel: Array = np.expm1(squares / (-2 * options.bandwidth**2 * np.median(squares)))
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    return kernel


@reads(Statistic.GEOMETRY, least_samples=3, undefined_when="all distances within a layer are equal")
def rsa(layer: Geometry, options: Options) -> Array:
    """The centred ranks of the distances between rows, whose cosine is Spearman's correlation: `[pairs]`."""
    return _centred(rankdata(layer.distances()))


@reads(Statistic.GEOMETRY, least_samples=3)
def mutual_knn(layer: Geometry, options: Options) -> Array:
    """1 where row j is among row i's k nearest: `[samples, samples]`. The cosine is the mean share in common.

    Rows that tie for the last places share them equally, so the order of the rows has no effect.
    """
    squares, k = layer.squared_distances.copy(), options.neighbours
    if k >= len(squares) - 1:
        raise InputError(f"mutual_knn with {k} neighbours needs at least {k + 2} samples, got {len(squares)}")
    np.fill_diagonal(squares, np.inf)
    last = np.partition(squares, k - 1)[:, [k - 1]]
    nearer, tied = squares < last, squares == last
    return np.asarray(nearer + tied * ((k - nearer.sum(axis=1)) / tied.sum(axis=1))[:, None])


@reads(Statistic.GEOMETRY, least_samples=3, needs_inputs=True, undefined_when=_ALL_EXPLAINED)
def cka_deconfounded(layer: Geometry, options: Options) -> Array:
    """The centred Gram matrix, less its regression on the inputs' (Cui et al., 2022): `[samples, samples]`."""
    assert layer.inputs is not None
    return _residual(layer.gram, layer.inputs.gram)


@reads(Statistic.GEOMETRY, least_samples=4, needs_inputs=True, undefined_when=_ALL_EXPLAINED)
def rsa_deconfounded(layer: Geometry, options: Options) -> Array:
    """The centred ranks of the distances, less their regression on the inputs' (Cui et al., 2022): `[pairs]`."""
    assert layer.inputs is not None
    return _centred(rankdata(_residual(_centred(layer.distances()), _centred(layer.inputs.distances()))))


def _centred(values: Array) -> Array:
    return np.asarray(values - values.mean())


def _residual(values: Array, confounder: Array) -> Array:
    residual: Array = values - np.vdot(values, confounder) / (np.vdot(confounder, confounder) or 1) * confounder
    return residual if np.linalg.norm(residual) > _EXPLAINED * np.linalg.norm(values) else np.zeros_like(residual)
