"""How a figure depends on the rows that it was measured on: the delete-a-group jackknife (Kott 2001).

All runs deal the same rows into the same folds, so a difference between runs or layers has its own, paired, deviations.
"""

import json
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lamina.errors import InputError
from lamina.measures.summary import Array

FOLDS, FEW_FOLDS = 20, 5
"""A costly figure takes `FEW_FOLDS`, each of which joins four of the usual folds."""
ALPHA = 0.05
SPREAD = "@spread"
"""In a step's rows, the column `X@spread` holds the stored `Spread` of the figure in `X`."""


@dataclass(frozen=True)
class Spread:
    """With nothing set, the figure does not depend on the rows."""

    deviations: Sequence[float] | Array = ()
    """One for each fold. Their squares sum to the figure's variance over samples of rows."""
    grain: float = 0.0
    """What one row adds to a share. Folds that agree do not show that further rows would."""
    below: float = 0.0
    above: float = 0.0
    """The jackknife fails for a figure that moves in steps, so that has the distances to its 95% bounds instead."""
    step: float = 0.0
    """For such a figure, how far off another seed may land though those seen agree."""

    def stored(self) -> str | None:
        """None if leaving out some fold makes the figure undefined."""
        values = {key: np.asarray(value, float).tolist() for key, value in vars(self).items()}
        try:
            return json.dumps({key: value for key, value in values.items() if value}, allow_nan=False)
        except ValueError:
            return None


@dataclass(frozen=True)
class Resampled:
    """A figure by layer."""

    values: Array
    deviations: Array
    """`[layers, folds]`."""
    grain: float = 0.0

    def __getitem__(self, layers: Any) -> "Resampled":
        return Resampled(self.values[layers], self.deviations[layers], self.grain)

    def reach(self, deviations: Array, comparisons: int) -> Array:
        """Half the width of intervals that hold together, for figures with these deviations."""
        alpha = ALPHA / max(comparisons, 1)
        variance = np.square(deviations).sum(axis=-1)
        return np.asarray(np.sqrt(margin(variance, deviations.shape[-1] - 1, alpha) + unseen(self.grain, alpha)))

    def undecided(self) -> Array:
        """`[layers, layers]` of bool: whether other rows might put the two in another order."""
        count = len(self.values)
        reach = self.reach(self.deviations[:, None] - self.deviations, math.comb(count, 2))
        return np.asarray((np.abs(self.values[:, None] - self.values) <= reach) & ~np.eye(count, dtype=bool))


def margin(variance: Any, freedom: int, alpha: float) -> Any:
    """The square of half the width of Student's interval."""
    from scipy.special import stdtrit

    return variance * stdtrit(max(freedom, 1), 1 - alpha / 2) ** 2


def unseen(grain: float, alpha: float) -> float:
    """The square of the share of rows that may be of a kind of which none was seen, by the rule of three."""
    return (grain * math.log(2 / alpha)) ** 2


def deal(units: ArrayLike, *, running: bool = False) -> Array:
    """A fold for each sample, shared by those of one unit. Neighbours in a `running` text stay together."""
    names, places = np.unique(np.asarray(units), return_inverse=True)
    ranks = np.arange(len(names)) if running else np.random.default_rng(0).permutation(len(names))
    return np.asarray(ranks * min(FOLDS, len(names)) // len(names))[places]


def jackknife(measure: Callable[[Array], Mapping[str, Any]], folds: Array, scale: float = 1.0) -> dict[str, Array]:
    """The deviations, `[..., folds]`, of what `measure` makes of a mask of rows. Rows in the fold -1 are never in it.

    It is empty if the rows are too few. Notices are about the rows as a whole, so those of the parts are dropped.
    """
    if len(names := np.unique(folds[folds >= 0])) < 2:
        return {}
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            found = [measure((folds >= 0) & (folds != name)) for name in names]
    except InputError:
        return {}
    return {name: scale * deviations_of(np.stack([one[name] for one in found], axis=-1)) for name in found[0]}


def deviations_of(left_out: Array) -> Array:
    """From a figure with each fold left out, `[..., folds]`."""
    count = left_out.shape[-1]
    return np.asarray((left_out - left_out.mean(axis=-1, keepdims=True)) * math.sqrt((count - 1) / count))


def of_means(values: Array, folds: Array) -> Array:
    """The deviations of the means of `[samples, figures]`, in which NaN is left out: `[figures, folds]`."""
    known = ~np.isnan(values)
    sums, counts = np.zeros((2, folds.max() + 1, values.shape[1]))
    np.add.at(sums, folds, np.where(known, values, 0))
    np.add.at(counts, folds, known)
    return of_sums(sums, counts)


def of_sums(sums: Array, counts: Array) -> Array:
    """The deviations of means, from each fold's sums and counts, `[folds, figures]`. One fold gives NaN."""
    with np.errstate(all="ignore"):
        return deviations_of(((sums.sum(axis=0) - sums) / (counts.sum(axis=0) - counts)).T)


def thinned(folds: Array, units: Array, most: int) -> tuple[Array, float]:
    """The folds with all but `most` samples at -1, and the `scale` that makes up for the units that are lost."""
    kept = np.random.default_rng(0).permutation(len(folds)) < most
    return np.where(kept, folds, -1), math.sqrt(len(np.unique(units[kept])) / len(np.unique(units)))


def fewer(folds: Array) -> Array:
    """The same rows in `FEW_FOLDS` folds."""
    return np.where(folds < 0, -1, folds % FEW_FOLDS)


def cka_deviations(x: Array, y: Array, folds: Array) -> dict[str, Array]:
    """The deviations of `cka` and `cka_debiased` between two `[samples, width]`, from one pair of Gram matrices."""
    masks = (folds[:, None] != np.unique(folds)).astype(np.float64)
    centred = (rows - rows.mean(axis=0) for rows in (x.astype(np.float64), y.astype(np.float64)))
    whole, n = [rows @ rows.T for rows in centred], masks.sum(axis=0)

    def hsic(a: Array, b: Array, debiased: bool) -> Any:
        sums_a, sums_b, products = (masks * (matrix @ masks) for matrix in (a, b, a * b))
        pairs, others = ((n - 1) * (n - 2), n - 2) if debiased else (n * n, n)
        return products.sum(0) + sums_a.sum(0) * sums_b.sum(0) / pairs - 2 * (sums_a * sums_b).sum(0) / others

    found = {}
    for name, debiased in (("cka", False), ("cka_debiased", True)):
        a, b = (gram - np.diag(gram.diagonal()) if debiased else gram for gram in whole)
        with np.errstate(all="ignore"):
            found[name] = deviations_of(hsic(a, b, debiased) / np.sqrt(hsic(a, a, debiased) * hsic(b, b, debiased)))
    return found


def of_rank_correlation(x: Resampled, y: Resampled) -> Spread:
    """Spearman's is a sum over pairs of layers, of one curve's order times the other's difference in rank.

    So its bounds are those that it would reach if every pair that the rows leave undecided changed its order.
    """
    from scipy.stats import rankdata

    count, ranks_x, ranks_y = len(x.values), rankdata(x.values), rankdata(y.values)
    open_x, open_y = x.undecided(), y.undecided()
    order_x, order_y = (np.sign(ranks[:, None] - ranks) for ranks in (ranks_x, ranks_y))
    lowest, highest = (ranks_x + sign * (open_x * (1 - sign * order_x) / 2).sum(axis=1) for sign in (-1, 1))
    gaps_x = (lowest[:, None] - highest, highest[:, None] - lowest)
    changes = [
        open_x * np.array([(order - order_x) * (ranks_y[:, None] - ranks_y) for order in (-1, 1)]),
        open_y * np.array([(order - order_y) * gap for order in (-1, 1) for gap in gaps_x]),
    ]
    total, seen = count * (count**2 - 1) / 3, float(np.corrcoef(ranks_x, ranks_y)[0, 1])
    below = -sum(change.min(axis=0).sum() for change in changes) / total
    above = sum(change.max(axis=0).sum() for change in changes) / total
    return Spread(below=min(below, 1 + seen), above=min(above, 1 - seen), step=6 / (count * (count - 1)))


def of_peak(curve: Resampled, layers: Sequence[int]) -> Spread:
    """Of the layer with the highest value. On other rows, it may be any layer that no other surely exceeds."""
    beaten = ((curve.values[:, None] < curve.values) & ~curve.undecided()).any(axis=1)
    rivals, seen = np.asarray(layers)[~beaten], layers[int(np.argmax(curve.values))]
    return Spread(below=seen - rivals.min(), above=rivals.max() - seen, step=1)


def of_first_reaching(curve: Resampled, first: Callable[[Array], int]) -> Spread:
    """Of the first layer at which the curve reaches some level, which `first` finds."""
    reach, seen = curve.reach(curve.deviations, len(curve.values)), first(curve.values)
    return Spread(below=seen - first(curve.values + reach), above=first(curve.values - reach) - seen, step=1)


def of_function(function: Callable[..., float], *curves: Resampled) -> Spread:
    """Of a smooth function of some curves, from what they are with each fold left out."""
    if (count := min(curve.deviations.shape[1] for curve in curves)) < 2:
        return Spread([math.nan])
    merged = [merged_folds(curve.deviations, count) * math.sqrt(count / (count - 1)) for curve in curves]
    with warnings.catch_warnings(action="ignore"):
        found = [function(*(c.values + d[:, at] for c, d in zip(curves, merged, strict=True))) for at in range(count)]
    return Spread(deviations_of(np.array(found)).tolist())


def merged_folds(deviations: Array, count: int) -> Array:
    """What `[..., folds]` would be, to first order, with the rows in `count` folds as `fewer` deals them."""
    had = deviations.shape[-1]
    merged = np.stack([deviations[..., at::count].sum(axis=-1) for at in range(count)], axis=-1)
    return np.asarray(merged * math.sqrt(count * (had - 1) / (had * (count - 1))))
