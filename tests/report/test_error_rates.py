"""Simulated studies go through the real claims code, with the claim's bound at the very truth.

Networks of all seeds are scored on the same rows, of which some are hard for all. `LAMINA_STUDIES` sets how many
studies every case takes, and with `-s` the rates are printed.
"""

import itertools
import os
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import ndtri

from lamina.analyses.layers.settings import Depth
from lamina.analyses.layers.spreads import of_summary
from lamina.measures.resampling import SPREAD, Resampled, Spread, deal, of_means
from lamina.report.claims.intervals import Effect, Estimate
from lamina.report.claims.reading import Reader
from lamina.report.claims.verdicts import claims_table
from lamina.study import report_specs
from lamina.study.schema.claims import Figure

MANY, FEW = (int(os.environ.get("LAMINA_STUDIES", count)) for count in (200, 40))
"""Intervals of means are the tightest, so it takes many studies to tell their 2.5% from 5%."""


def spearman(x, y):
    x, y = (stats.zscore(stats.rankdata(curves, axis=-1), axis=-1) for curves in np.broadcast_arrays(x, y))
    return (x * y).mean(axis=-1)


def first_within(curves, gap):
    return 1 + (curves >= curves[..., -1:] - gap - 1e-9).argmax(axis=-1)


EXTREMES = {"max": np.max, "min": np.min, "smallest-rise": lambda curve: np.diff(curve).min()}
"""Of the mean curve. The rest are of each seed's, `[seeds, layers]`."""
OF_EACH_SEED = {
    None: lambda curves: curves[:, -1],
    "mean": lambda curves: curves.mean(axis=1),
    "sum": lambda curves: curves.sum(axis=1),
    "argmax": lambda curves: 1 + curves.argmax(axis=1),
    "argmin": lambda curves: 1 + curves.argmin(axis=1),
    "trend": lambda curves: spearman(curves, np.arange(curves.shape[1])),
    "effective_depth_relative": lambda curves: first_within(curves, 0.01),
    "cosine_tracks_accuracy": lambda curves: spearman(curves[:, :-1], np.arange(curves.shape[1] - 1)),
}


@dataclass(frozen=True)
class Case:
    sides: list
    """For each, the accuracy by layer of a typical seed."""
    clear: float | None
    """A distance between the truth and the bound that three seeds should show. None where the truth is murky."""
    over: str | None = None
    noise: float = 0.01
    """The deviation between seeds, at each layer apart."""
    rows: int = 500
    paired: bool = True
    claim: dict = field(default_factory=lambda: {"expect": "higher"})

    def networks(self, rng, curve, count):
        """The accuracy that each would have on endless rows."""
        return np.clip(curve + self.noise * rng.normal(size=(count, len(curve))), 1e-4, 1 - 1e-4)

    def truth(self):
        many = (self.networks(np.random.default_rng(1), curve, 20_000) for curve in self.sides)
        if self.over in EXTREMES:
            figures = [EXTREMES[self.over](np.array(curve)) for curve in self.sides]
        else:
            figures = [OF_EACH_SEED[self.over](curves).mean() for curves in many]
        return float(figures[0] - sum(figures[1:]))


RISING = [0.3, 0.5, 0.7, 0.9]
CASES = {
    "seeds that share 500 rows": Case([[0.8]], 0.1, noise=0.002),
    "seeds that differ much": Case([[0.6]], 0.3, noise=0.05),
    "hardly any row wrong": Case([[0.996]], 0.03, noise=0),
    "paired": Case([[0.82], [0.8]], 0.12),
    "other seeds on each side": Case([[0.82], [0.8]], 0.12, paired=False),
    "equal": Case([[0.82], [0.8]], 0.12, claim={"expect": "equal", "margin": 0.5}),
    "mean": Case([RISING[:2], RISING[2:]], 0.12, "mean"),
    "sum": Case([RISING[:2]], 0.2, "sum"),
    "worst of 8 cuts": Case([[0.04] * 8], 0.12, "max", noise=0.015, rows=2000),
    "min": Case([[0.6, 0.6, 0.61, 0.8]], 0.12, "min"),
    "smallest rise": Case([RISING], 0.15, "smallest-rise"),
    "two worst cuts": Case([[0.3, 0.3, 0.3], [0.1, 0.1, 0.2]], 0.2, "max"),
    "two peaks": Case([[0.5, 0.8, 0.5, 0.5, 0.5, 0.79]], None, "argmax", noise=0.05, rows=2000),
    "one trough": Case([[0.8, 0.7, 0.3, 0.7]], 1, "argmin"),
    "trend over 3 layers": Case([[0.5, 0.55, 0.6]], None, "trend", noise=0.05, rows=2000),
    "no trend over 3 layers": Case([[0.5] * 3], None, "trend", noise=0.1, rows=2000),
    "a trend that the rows hide": Case([[0.5, 0.501, 0.502]], None, "trend", noise=0),
    "a clear trend over 3 layers": Case([[0.2, 0.5, 0.8]], 1, "trend", noise=0.04),
    "a clear trend": Case([[0.2, 0.35, 0.5, 0.65, 0.8, 0.9]], 0.6, "trend", noise=0.04),
    "effective depth": Case([[0.3, 0.6, 0.79, 0.8], [0.2, 0.3, 0.5, 0.8]], 3, "effective_depth_relative"),
    "one curve tracks another": Case([[0.2, 0.4, 0.6, 0.62, 0.8, 0.9]], 0.7, "cosine_tracks_accuracy"),
}


def simulated(case, seeds, studies, than):
    """The `claims` table, with one row for each study. No seeds is a model as it comes."""
    rng, folds, runs, layers, claims = np.random.default_rng(0), deal(np.arange(case.rows)), [], [], []
    is_column = "_" in (case.over or "")
    over = {"over": case.over} if case.over else {"layer": "last"}
    keys = {"column": case.over} if is_column else {"metric": "accuracy"} | over
    for study in range(studies):
        hard, sides = rng.normal(size=(case.rows, 1, 1)), []
        for side, curve in enumerate(case.sides):
            levels = ndtri(case.networks(rng, curve, seeds) if seeds else np.array([curve]))
            own_side = rng.normal(size=(case.rows, 1, len(curve)))
            right = 0.8 * hard + 0.36 * own_side + 0.48 * rng.normal(size=(case.rows, *levels.shape)) < levels
            deviations = of_means(right.reshape(case.rows, -1).astype(float), folds).reshape(*levels.shape, -1)
            replicates = []
            for seed, values in enumerate(right.mean(axis=0)):
                run, found = f"{study} {side} {seed}", Resampled(values, deviations[seed], 1 / case.rows)
                runs.append({"run": run, "state": "done", "learned": True} | (column(case, found) if is_column else {}))
                spreads = (Spread(own, found.grain).stored() for own in found.deviations)
                layers += [
                    (run, "accuracy", "test", at, *cell) for at, cell in enumerate(zip(values, spreads, strict=True), 1)
                ]
                numbers = [seed + 100 * side * (not case.paired)] if seeds else []
                replicates.append(report_specs.Replicate(seeds=numbers, subjects=[[run]]))
            sides.append(report_specs.Side(figure=Figure(**keys), replicates=replicates))
        about = {"claim": "c", "source": None, "published": None, "where": {}, "compare": {}, "margin": None}
        about |= case.claim | {"than": than + case.claim.get("margin", 0), "compares_strategies": False}
        claims.append(report_specs.Test(**about, figure=keys, sides=sides))
    names = ["run", "metric", "split", "layer", "value", f"value{SPREAD}"]
    return claims_table(
        claims, Reader({"runs": pl.DataFrame(runs), "layers": pl.DataFrame(layers, names, orient="row")})
    )


def column(case, accuracy):
    cosine = Resampled(np.linspace(0, 1, len(accuracy.values)), 0 * accuracy.deviations)
    spread = of_summary([case.over, "effective_depth"], {"accuracy": accuracy, "cosine_to_last": cosine}, Depth())
    value = OF_EACH_SEED[case.over](accuracy.values[None]).item()
    return {case.over: value, case.over + SPREAD: spread[case.over].stored()}


AS_IT_COMES = ["seeds that share 500 rows", "hardly any row wrong", "worst of 8 cuts", "a trend that the rows hide"]


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        *((name, 0) for name in AS_IT_COMES),
        *((name, 3) for name in CASES),
        *(pytest.param(name, 10, marks=pytest.mark.slow) for name in CASES),
    ],
)
def test_a_wrong_verdict_comes_in_at_most_one_study_of_twenty_and_a_clear_effect_is_found(name, seeds):
    case = CASES[name] if seeds else Case(**vars(CASES[name]) | {"noise": 0})
    truth, studies = case.truth(), MANY if case.over in (None, "mean", "sum") else FEW
    rows = simulated(case, seeds, studies, truth)
    # On the bound, `higher` is false and `equal` is true; and `lower` would be wrong to be supported.
    wrong = (rows["verdict"] == ("contradicted" if "margin" in case.claim else "supported")).mean()
    too_low, too_high = ((rows["high"] < truth - 1e-9).sum() / studies, (rows["low"] > truth + 1e-9).sum() / studies)
    print(f"\n{name}, {seeds} seeds: wrong {wrong:.3f}, low {too_low:.3f}, high {too_high:.3f}")
    assert max(wrong, too_low, too_high) <= 0.05
    if case.clear:
        assert (simulated(case, seeds, FEW // 8, truth - case.clear)["verdict"] == "supported").mean() >= 0.8


@pytest.mark.parametrize(
    "pairs",
    [
        list(itertools.permutations(range(3), 2)),
        list(itertools.permutations(range(10), 2)),
        [(0, 1), (1, 2), (2, 0)],
        [(0, 2), (0, 3), (1, 2), (1, 3)],
    ],
)
@pytest.mark.parametrize("weights", [(1, 1, 0), (1, -1, 0.3), (0, 0, 1)])
def test_the_worst_cut_of_pairs_that_share_runs_is_covered(pairs, weights):
    """`weights` are those of the bottom's noise, the top's and the pair's own. All 8 cuts truly cost 0.04."""
    rng, ends = np.random.default_rng(0), []
    for of_seed, own in zip(rng.normal(size=(FEW, 10, 8)), rng.normal(size=(FEW, 10, 10, 8)), strict=True):
        cuts = {(b, t): 0.04 + 0.015 * np.dot(weights, [of_seed[b], of_seed[t], own[b, t]]) for b, t in pairs}
        sample = {seeds: Estimate(np.tile(values, (3, 1)), np.zeros((8, 0))) for seeds, values in cuts.items()}
        ends.append(Effect.of([[sample]]).interval())
    low, high = np.transpose(ends)
    assert max((low > 0.04).mean(), (high < 0.04).mean()) <= 0.05
    assert np.median(high) < (0.2 if len(pairs) >= 6 else 0.5)
