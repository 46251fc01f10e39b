"""Intervals that cover both the seeds and the rows.

Each source of variance gets its own t quantile, and the half-widths add in quadrature (Banerjee 1961). Unlike Welch's
degrees of freedom, that holds its level at two or three seeds.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from lamina.measures.resampling import ALPHA, Spread, margin, merged_folds, unseen
from lamina.measures.summary import Array


@dataclass(frozen=True)
class Estimate:
    """Figures of one run or pair, or a mean of such. The arrays' further axes are alike."""

    values: Array
    """`[3, ...]`: the figures, and the low and high ends that `Spread` gives those that move in steps."""
    deviations: Array
    """`[..., folds]`, with no folds where the figures do not depend on the rows."""
    grain: float = 0.0
    step: float = 0.0
    lacks_spread: bool = False

    @classmethod
    def of(cls, value: float, spread: Spread | None) -> "Estimate":
        own = spread or Spread()
        values = np.array([value, value - own.below, value + own.above], float)
        return cls(values, np.array(own.deviations, float), own.grain, own.step, spread is None)

    def mapped(self, linear: Callable[[Array], Array]) -> "Estimate":
        """`linear` works on the leading axes of an array, and leaves its last alone."""
        values = np.array([linear(own[..., None])[..., 0] for own in self.values])
        return Estimate(values, linear(self.deviations), self.grain, self.step, self.lacks_spread)

    def __neg__(self) -> "Estimate":
        return replace(self, values=-self.values[[0, 2, 1]], deviations=-self.deviations)


def stacked(estimates: Sequence[Estimate]) -> Estimate:
    """Along a new first axis."""
    return Estimate(
        np.array([one.values for one in estimates]).swapaxes(0, 1),
        np.array(_same_folds([one.deviations for one in estimates])),
        max(one.grain for one in estimates),
        max(one.step for one in estimates),
        any(one.lacks_spread for one in estimates),
    )


def averaged(estimates: Sequence[Estimate]) -> Estimate:
    return estimates[0] if len(estimates) == 1 else stacked(estimates).mapped(lambda array: array.mean(axis=0))


def _same_folds(deviations: Sequence[Array]) -> list[Array]:
    """All with as many folds as the one with the fewest. One that has none gets zeros."""
    count = min((one.shape[-1] for one in deviations if one.shape[-1]), default=0)

    def brought(one: Array) -> Array:
        if one.shape[-1] == count:
            return one
        return merged_folds(one, count) if one.shape[-1] else np.zeros((*one.shape[:-1], count))

    return list(map(brought, deviations))


Sample = Mapping[tuple[int, ...], Estimate]
"""Figures by the seed behind them or, for a pair of runs, by both. A model as it comes has none."""


class Interval(NamedTuple):
    low: float
    high: float


def seeds_of(sample: Mapping[tuple[int, ...], Any]) -> set[int]:
    return {seed for seeds in sample for seed in seeds}


def why_no_interval(sides: Sequence[Sample]) -> str | None:
    for side in sides:
        if len(seeds_of(side)) == 1:
            return "one seed gives no interval"
        if any(all(seed in seeds for seeds in side) for seed in seeds_of(side)):
            return "one seed has a part in every pair"
    if any(one.lacks_spread for side in sides for one in side.values()):
        return (
            "it is not known how much the figure depends on the rows: they are too few, its analysis does not store "
            "that, or its step is older and needs `--refresh outdated`"
        )
    return None


class _OverSeeds(NamedTuple):
    variance: Array
    """`[3, ...]`, of the mean over seeds."""
    shared: Array
    """The part of it that comes of seeds erring on different rows, which the variance over rows holds too."""
    seeds: int
    freedom: int


class Evidence:
    """The sum of the sides' means, with what its interval takes. Sides with the same seeds are paired.

    The variance over seeds is the jackknife's, which leaves out each seed with every figure that rests on it. Where
    figures share no seed, that is the usual s² / n; where pairs share runs, it errs on the wide side.
    """

    def __init__(self, sides: Sequence[Sample]) -> None:
        stacks = [stacked(list(side.values())) for side in sides]
        deviations = _same_folds([stack.deviations for stack in stacks])
        self.values: Array = sum(stack.values.mean(axis=1) for stack in stacks)  # type: ignore[assignment]
        self.folds = deviations[0].shape[-1]
        self._rows = np.square(sum(own.mean(axis=0) for own in deviations)).sum(axis=-1)
        self._grain, self._step = max(stack.grain for stack in stacks), max(stack.step for stack in stacks)
        self._noise = 1e-12 * max(np.abs(stack.values).max() for stack in stacks)
        left_out: dict[frozenset[int], tuple[Any, Any, int]] = {}
        for side, stack, own in zip(sides, stacks, deviations, strict=True):
            seeds = frozenset(seeds_of(side))
            kept = np.array([[seed not in key for key in side] for seed in sorted(seeds)], float)
            if seeds and kept.any(axis=1).all():
                weights = kept / kept.sum(axis=1, keepdims=True)
                values, rows, freedom = left_out.get(seeds, (0, 0, len(seeds)))
                left_out[seeds] = (
                    values + np.tensordot(weights, stack.values, (1, 1)),
                    rows + np.tensordot(weights, own, 1),
                    min(freedom, *(len(set(role)) - 1 for role in zip(*side, strict=True))),
                )
        self._terms: list[_OverSeeds] = []
        for seeds, (values, rows, freedom) in left_out.items():
            n = len(seeds)
            variance, shared = values.var(axis=0) * (n - 1), rows.var(axis=0).sum(axis=-1) * (n - 1)
            self._terms.append(_OverSeeds(variance, shared, n, freedom))
        self.seeds = min((term.seeds for term in self._terms), default=0)
        self.rests_on_rows = bool(self.folds or (self.values[1] != self.values[2]).any())
        self.method = "t" if len(self._terms) == sum(bool(seeds_of(side)) for side in sides) else "paired t"

    def bound(self, sign: int, alpha: float = ALPHA, seeds: int = 0) -> Array:
        """The low ends for -1, and the high ends for 1. With `seeds`, as they would be with at least so many."""
        track, over_seeds, shared, rows = (3 + sign) // 2, np.zeros(()), np.zeros(()), self._rows
        for term in self._terms:
            count = max(seeds, term.seeds)
            shrink, freedom = term.seeds / count, (term.freedom + 1) * count // term.seeds - 1
            over_seeds = over_seeds + margin(term.variance[track] * shrink, freedom, alpha)
            shared, rows = shared + term.shared * shrink, np.maximum(rows - term.shared * (1 - shrink), 0)
        # What both variances hold counts once, and by the larger of its two margins.
        both = over_seeds + margin(np.maximum(rows - shared, 0), self.folds - 1, alpha)
        squared = np.maximum(both, margin(rows, self.folds - 1, alpha)) + unseen(self._grain, alpha)
        # The share of seeds that may differ from all those seen (Clopper and Pearson 1934).
        others = 1 - (alpha / 2) ** (1 / max(seeds, self.seeds)) if self.seeds else 0.5
        half = np.sqrt(squared + (self._step * others) ** 2)
        stepwise = (self.values[track] - self.values[0]) * ndtri(alpha / 2) / ndtri(ALPHA / 2)
        return np.asarray(self.values[0] + stepwise + sign * np.where(half > self._noise, half, 0))


@dataclass(frozen=True)
class Effect:
    """One side's figure, or the first's less the second's, as a mean over settings.

    A figure may be the extreme of several, such as the worst of all cuts. That is the extreme of their means over
    seeds: the mean of each seed's own extreme would be biased by the noise.
    """

    settings: Sequence[Evidence]
    """Each has an axis for each side, along which lie the figures that its extreme is among."""
    highest: Sequence[bool]
    """Whether the sum takes the highest along that axis."""

    @classmethod
    def of(cls, sides: Sequence[Sequence[Sample]], highest: Sequence[bool] = (True, True)) -> "Effect":
        """`sides` have a sample for each setting, whose estimates have one axis."""

        def placed(sample: Sample, side: int) -> Sample:
            def place(array: Array) -> Array:
                return np.expand_dims(array, 1 - side) if len(sides) == 2 else array

            return {seeds: (-one if side else one).mapped(place) for seeds, one in sample.items()}

        settings = [
            Evidence([placed(side[at % len(side)], place) for place, side in enumerate(sides)])
            for at in range(math.lcm(*map(len, sides)))
        ]
        return cls(settings, [wanted != bool(side) for side, wanted in enumerate(highest[: len(sides)])])

    @property
    def value(self) -> float:
        return self._reduced([evidence.values[0] for evidence in self.settings])

    @property
    def method(self) -> str:
        first = self.settings[0]
        over = " and ".join(["seeds"] * bool(first.seeds) + ["rows"] * first.rests_on_rows)
        together = ", simultaneous" * any(evidence.values[0].size > 1 for evidence in self.settings)
        return f"{first.method} over {over}{together}" if over else "exact"

    def interval(self, alpha: float = ALPHA, seeds: int = 0) -> Interval:
        return Interval(*(self._end(sign, alpha, seeds) for sign in (-1, 1)))

    def _end(self, sign: int, alpha: float, seeds: int) -> float:
        """Any of several figures may push the low end of their maximum too high, so they share `alpha` (Bonferroni).

        Its high end is too low only if that of the true maximum is, so there they need not (Berger 1982).
        """
        against = [axis for axis, highest in enumerate(self.highest) if highest == (sign < 0)]
        counts = [math.prod(evidence.values[0].shape[axis] for axis in against) for evidence in self.settings]
        shares = sum(counts) if max(counts) > 1 else 1
        return self._reduced([evidence.bound(sign, alpha / shares, seeds) for evidence in self.settings])

    def _reduced(self, arrays: Sequence[Array]) -> float:
        found = []
        for array in arrays:
            for highest in reversed(self.highest):
                array = array.max(axis=-1) if highest else array.min(axis=-1)
            found.append(float(array))
        return math.fsum(found) / len(found)
