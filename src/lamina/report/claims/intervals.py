"""95% t intervals in which the seed is the unit of replication."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

Sample = Mapping[tuple[int, ...], float]
"""A figure by the seed behind it or, for a pair of runs, by both. A constant has none."""


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    method: str


def mean_of(sample: Sample) -> float:
    return math.fsum(sample.values()) / len(sample)


def seeds_of(sample: Sample) -> set[int]:
    return {seed for seeds in sample for seed in seeds}


def effect_of(sides: Sequence[Sample]) -> float:
    return mean_of(sides[0]) - sum(map(mean_of, sides[1:]))


def t_interval(sides: Sequence[Sample]) -> Interval | None:
    """For one side's mean, or the first's less the second's. None if a side's figures all rest on one seed.

    The variance is the jackknife's, which leaves out each seed with every figure that rests on it. Where figures share
    no seed, that is the usual s² / n; where pairs share runs, it errs on the wide side (Efron and Stein 1981).
    """
    drawn = [side for side in sides if seeds_of(side)]
    if not drawn or any(all(seed in seeds for seeds in side) for side in drawn for seed in seeds_of(side)):
        return None
    without = [_each_seed_left_out(side) for side in drawn]
    freedoms = [min(len(set(role)) for role in zip(*side, strict=True)) - 1 for side in drawn]
    if len(drawn) == 2 and seeds_of(drawn[0]) == seeds_of(drawn[1]):
        method, without, freedoms = "paired t", [without[0] - without[1]], [min(freedoms)]
    else:
        method = "Welch's t" if len(drawn) == 2 else "t"
    effect = effect_of(sides)
    variances = [(len(values) - 1) * float(np.var(values)) for values in without]
    # Seeds that agree exactly can still differ by rounding here.
    if math.sqrt(sum(variances)) <= 1e-12 * max(abs(value) for side in sides for value in side.values()):
        return Interval(effect, effect, method)
    freedom = sum(variances) ** 2 / sum(variance**2 / n for variance, n in zip(variances, freedoms, strict=True))
    half = float(stdtrit(freedom, 0.975)) * math.sqrt(sum(variances))
    return Interval(effect - half, effect + half, method)


def _each_seed_left_out(sample: Sample) -> np.ndarray:
    rests = [{seeds: v for seeds, v in sample.items() if seed not in seeds} for seed in sorted(seeds_of(sample))]
    return np.array([mean_of(rest) for rest in rests])
