import numpy as np
import pytest

from lamina.errors import InputError
from lamina.measures import (
    MeasureWarning,
    bootstrap_interval,
    compare,
    cosine_tracking,
    rank_correlation,
    shuffled_baseline,
    survey,
)
from lamina.registry import MEASURES

pytestmark = pytest.mark.filterwarnings("error")


def test_the_interval_of_an_accuracy_is_the_binomial_one():
    right = np.arange(1000)[:, None] < [500, 900]
    interval = bootstrap_interval(right, resamples=5000)
    half = 1.96 * np.sqrt(np.array([0.5 * 0.5, 0.9 * 0.1]) / 1000)
    np.testing.assert_allclose(interval.mean, [0.5, 0.9])
    np.testing.assert_allclose([interval.low, interval.high], [interval.mean - half, interval.mean + half], atol=0.003)


def test_intervals_cover_the_true_mean_as_often_as_they_claim(rng):
    interval = bootstrap_interval(rng.normal(size=(200, 600)), level=0.9, resamples=400)
    assert np.mean((interval.low < 0) & (interval.high > 0)) == pytest.approx(0.9, abs=0.04)


def test_repeating_rows_within_groups_does_not_narrow_the_interval(rng):
    values = rng.normal(size=50)
    plain = bootstrap_interval(values)
    grouped = bootstrap_interval(values.repeat(16), groups=np.arange(50).repeat(16))
    np.testing.assert_allclose([grouped.low, grouped.high], [plain.low, plain.high])


def test_a_bootstrap_leaves_out_nan_and_says_so(rng):
    values = np.column_stack([np.r_[np.nan, np.ones(29)], np.full(30, np.nan)])
    with pytest.warns(MeasureWarning, match="31 of 60 values are NaN"):
        interval = bootstrap_interval(values)
    np.testing.assert_array_equal([interval.mean, interval.low, interval.high], [[1, np.nan]] * 3)


def test_a_single_group_has_no_interval(rng):
    with pytest.warns(MeasureWarning, match="only 1 groups"):
        assert np.isnan(bootstrap_interval(rng.normal(size=30), groups=np.zeros(30)).low)


@pytest.mark.parametrize(
    ("values", "settings"),
    [([1.0], {}), ([1, np.inf], {}), ([1, 2], {"level": 95}), ([1, 2], {"groups": [0]}), ([1, 2], {"resamples": 0})],
)
def test_a_bootstrap_refuses_bad_input(values, settings):
    with pytest.raises(InputError):
        bootstrap_interval(values, **settings)


def test_per_sample_cosines_come_in_row_order_and_average_to_the_measure(network, cache):
    layers = network(3, 2100).astype(np.float32)
    stored = cache(layers, first=0)
    result = survey(stored, stored.select([2]), ["cosine", "cka"], "update_size", per_sample=True)
    unit = layers - layers.mean(axis=1, keepdims=True, dtype=float)
    unit /= np.linalg.norm(unit, axis=2, keepdims=True)
    assert set(result.per_sample) == {"cosine", "update_size"}
    np.testing.assert_allclose(result.per_sample["cosine"][..., 0], (unit * unit[-1]).sum(axis=2).T, atol=1e-6)
    np.testing.assert_allclose(result.per_sample["update_size"].mean(axis=0), result.layers["update_size"])
    interval = bootstrap_interval(result.per_sample["cosine"], resamples=100)
    np.testing.assert_allclose(interval.mean, result.pairs["cosine"], atol=1e-6)


def test_the_shuffled_baseline_is_what_unrelated_features_score(network):
    inputs, *layers = network(3, 500)
    baseline = shuffled_baseline(layers, None, list(MEASURES.entries), inputs=inputs)
    for name in set(MEASURES.entries) - {"cosine_raw"}:
        assert np.abs(baseline[name]).max() < 0.15, name
    assert baseline["mutual_knn"].mean() == pytest.approx(10 / 499, abs=0.005)
    mean_direction = np.mean(layers[0] / np.linalg.norm(layers[0], axis=1, keepdims=True), axis=0)
    assert baseline["cosine_raw"][0, 0] == pytest.approx(mean_direction @ mean_direction, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_the_shuffled_baseline_pairs_no_row_with_itself_even_across_reordered_caches(seed, cache):
    a, b = cache([np.eye(4)]), cache([np.eye(4)[::-1]], ids=np.arange(4)[::-1])
    assert compare(a, b, "cosine_raw")["cosine_raw"].item() == 1
    assert shuffled_baseline(a, b, "cosine_raw", seed=seed)["cosine_raw"].item() == 0


def test_a_rank_correlation_uses_the_layers_where_both_curves_are_defined():
    # Spearman's 1 - 6 Σd² / (n (n² - 1)), with Σd² = 2 and n = 4.
    assert rank_correlation([1, 2, 3, 4, np.nan], [10, 30, 20, 90, 0]) == pytest.approx(0.8)


def test_tracking_leaves_out_the_last_layer_whose_similarities_are_1_by_definition():
    values = cosine_tracking([0.1, 0.2, 0.3, 1], [0.9, 0.8, 0.7, 1], accuracy=[0.2, 0.5, 0.6, 0.1])
    assert values == pytest.approx({"cka": -1, "accuracy": 1})


@pytest.mark.parametrize("cka", [[0.5, 0.5, 0.5, 1], [np.nan, 0.4, 0.5, 1]])
def test_tracking_of_a_flat_or_short_curve_is_nan_with_a_warning(cka):
    with pytest.warns(MeasureWarning, match="cosine with cka is undefined"):
        assert np.isnan(cosine_tracking([0.1, 0.2, 0.3, 1], cka)["cka"])


@pytest.mark.parametrize("units", [4, 8])
def test_an_interval_over_few_samples_covers_the_mean_about_as_often_as_it_claims(units):
    with pytest.warns(MeasureWarning, match=f"only {units} samples"):
        found = bootstrap_interval(np.random.default_rng(0).normal(size=(units, 2000)))
    assert np.mean((found.low < 0) & (found.high > 0)) == pytest.approx(0.95, abs=0.025)
