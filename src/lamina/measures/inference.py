"""How sure a mean over samples is, and how well one curve over layers tracks another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lamina.errors import InputError
from lamina.measures.caveats import warn
from lamina.measures.summary import Array

# With fewer independent samples, percentile intervals cover clearly less often than they claim, so they are widened.
_FEW_UNITS = 20


@dataclass(frozen=True)
class Interval:
    """A mean and its confidence bounds, each shaped like one sample's values."""

    mean: Array
    low: Array
    high: Array


def bootstrap_interval(
    values: ArrayLike, *, groups: ArrayLike | None = None, level: float = 0.95, resamples: int = 1000, seed: int = 0
) -> Interval:
    """The percentile bootstrap of the mean of `values`, `[samples, ...]`: cosines, say, or whether each was right.

    Rows with the same one of `groups`, `[samples]`, are drawn together. Tokens of one document need that, or the
    interval comes out too narrow. Values that are NaN are left out of the means.
    """
    rows = np.asarray(values, dtype=np.float64)
    if rows.ndim == 0 or len(rows) < 2 or np.isinf(rows).any():
        raise InputError(f"a bootstrap needs [samples, ...] with 2 samples or more and no infinity, got {rows.shape}")
    if not 0 < level < 1 or resamples < 2:
        raise InputError(f"level must be between 0 and 1, and resamples at least 2; got {level} and {resamples}")
    flat = rows.reshape(len(rows), -1)
    defined = ~np.isnan(flat)
    if not defined.all():
        warn(f"{(~defined).sum()} of {defined.size} values are NaN, and are left out of the bootstrap")
    totals = np.hstack([np.where(defined, flat, 0), defined])
    if groups is not None:
        totals = _by_group(totals, np.asarray(groups))
    units, generator = len(totals), np.random.default_rng(seed)
    if units < _FEW_UNITS:
        warn(f"a bootstrap over only {units} {'samples' if groups is None else 'groups'} gives a rough interval")
    draws = (np.bincount(generator.integers(units, size=units), minlength=units) @ totals for _ in range(resamples))
    with np.errstate(invalid="ignore"):
        mean = np.divide(*np.split(totals.sum(axis=0), 2))
        means = np.array([np.divide(*np.split(draw, 2)) for draw in draws])
    bounds = np.full((2, len(mean)), np.nan)
    if units > 1 and (known := ~np.isnan(means).all(axis=0)).any():
        bounds[:, known] = np.nanquantile(means[:, known], [(1 - level) / 2, (1 + level) / 2], axis=0)
    if 1 < units < _FEW_UNITS:
        bounds = mean + (bounds - mean) * _widening(units, level)
    return Interval(*(array.reshape(rows.shape[1:]) for array in (mean, *bounds)))


def rank_correlation(x: ArrayLike, y: ArrayLike, name: str = "the rank correlation") -> float:
    """Spearman's correlation between two curves `[layers]`, over the places where both are defined."""
    from scipy.stats import spearmanr

    first, second = np.asarray(x, dtype=np.float64), np.asarray(y, dtype=np.float64)
    if first.ndim != 1 or first.shape != second.shape:
        raise InputError(f"{name} needs two curves of one length, got shapes {first.shape} and {second.shape}")
    known = ~(np.isnan(first) | np.isnan(second))
    first, second = first[known], second[known]
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
        warn(f"{name} is undefined (NaN): it needs 3 layers or more, and values that differ between them")
        return float("nan")
    return float(spearmanr(first, second).statistic)


def cosine_tracking(cosine: ArrayLike, cka: ArrayLike, accuracy: ArrayLike | None = None) -> dict[str, float]:
    """How well cosine to the last layer tracks CKA to it, and layer-wise accuracy. Each is `[layers]`, up to the last.

    The last layer is left out: its cosine and CKA are 1 by definition, which would flatter the correlation.
    """
    curves = {"cka": cka} if accuracy is None else {"cka": cka, "accuracy": accuracy}
    return {
        name: rank_correlation(
            np.asarray(cosine)[:-1], np.asarray(curve)[:-1], f"the rank correlation of cosine with {name}"
        )
        for name, curve in curves.items()
    }


def _widening(units: int, level: float) -> float:
    """Student's interval over the normal one with the plug-in variance, which is about what percentiles give."""
    from scipy.special import ndtri, stdtrit

    return float(stdtrit(units - 1, (1 + level) / 2) / ndtri((1 + level) / 2) * np.sqrt(units / (units - 1)))


def _by_group(totals: Array, groups: Array) -> Array:
    if groups.shape != (len(totals),):
        raise InputError(f"groups must be [{len(totals)}], one for each sample, got {list(groups.shape)}")
    names, places = np.unique(groups, return_inverse=True)
    grouped = np.zeros((len(names), totals.shape[1]))
    np.add.at(grouped, places, totals)
    return grouped
