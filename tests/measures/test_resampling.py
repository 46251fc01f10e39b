"""The jackknife's deviations against the spread over many samples of rows."""

import numpy as np
import pytest
from scipy import stats

from lamina.measures import compare
from lamina.measures.resampling import (
    Resampled,
    cka_deviations,
    deal,
    deviations_of,
    fewer,
    jackknife,
    merged_folds,
    of_function,
    of_means,
    of_rank_correlation,
    thinned,
)
from lamina.tasks.metrics import f1, matthews


def test_it_gives_the_sampling_deviation_of_figures_that_are_no_means():
    rng, folds, values, deviations = np.random.default_rng(0), deal(np.arange(300)), [], []
    for _ in range(250):
        x, noise = rng.normal(size=(2, 300))
        y = x + noise

        def measure(kept, x=x, y=y):
            classes = (x[kept] > 0.5).astype(int), (y[kept] > 0.5).astype(int)
            return {"all": np.array([f1(*classes, 2), matthews(*classes, 2), np.corrcoef(x[kept], y[kept])[0, 1]])}

        values.append(measure(folds >= 0)["all"])
        deviations.append(jackknife(measure, folds)["all"])
    assert np.sqrt(np.square(deviations).sum(axis=-1).mean(axis=0)) == pytest.approx(np.std(values, axis=0), rel=0.2)


@pytest.mark.parametrize("most", [1000, 200])
def test_samples_of_one_unit_count_once_also_when_they_are_thinned(most):
    units = np.repeat(np.arange(250), 4)
    folds, scale = thinned(deal(units), units, most)
    draws = np.random.default_rng(0).normal(size=(250, 300))[units]
    found = jackknife(lambda kept: {"mean": draws[kept].mean(axis=0)}, folds, scale)["mean"]
    assert 0.9 < np.sqrt(np.square(found).sum(axis=1).mean()) * 250**0.5 < 1.2


def test_cka_s_deviations_are_those_of_measuring_without_each_fold():
    rng, folds = np.random.default_rng(0), deal(np.arange(60)) % 4
    x = rng.normal(size=(60, 5)) + 30
    y = x @ rng.normal(size=(5, 3)) + rng.normal(size=(60, 3))
    slow = jackknife(lambda kept: compare([x[kept]], [y[kept]], ["cka", "cka_debiased"]), folds)
    for name, deviations in cka_deviations(x, y, folds).items():
        assert deviations == pytest.approx(slow[name][0, 0])


def test_fewer_folds_and_smooth_functions_agree_with_resampling_anew():
    values, folds = np.random.default_rng(0).normal(5, 1, size=(400, 2)), deal(np.arange(400))
    curve = Resampled(values.mean(axis=0), of_means(values, folds))
    assert merged_folds(curve.deviations, 5) == pytest.approx(of_means(values, fewer(folds)))
    ratios = [np.divide(*values[folds != fold].mean(axis=0)) for fold in range(20)]
    found = of_function(lambda means: means[0] / means[1], curve).deviations
    assert found == pytest.approx(deviations_of(np.array(ratios)))


def test_a_rank_correlation_s_bounds_hold_every_order_that_the_rows_leave_open():
    """Only the neighbours that are 0.01 apart may change places."""
    x, y = np.array([0, 0.01, 5, 6, 9]), np.array([1, 2, 4, 4.01, 3])
    deviations = np.random.default_rng(0).normal(0, 0.01, (5, 20))
    spread = of_rank_correlation(Resampled(x, deviations), Resampled(y, deviations))
    found = [stats.spearmanr(a, b).statistic for a in (x, x[[1, 0, 2, 3, 4]]) for b in (y, y[[0, 1, 3, 2, 4]])]
    assert (found[0] - spread.below, found[0] + spread.above) == pytest.approx((min(found), max(found)))
