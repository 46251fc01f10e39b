"""Passes, memory and the choice of space."""

import tracemalloc
from collections import Counter
from itertools import combinations_with_replacement

import numpy as np
import pytest

from lamina.activations.parquet import FeatureCache
from lamina.errors import InputError
from lamina.measures import Options, compare, survey
from lamina.measures.plan import Work, plan
from lamina.registry import LAYER_MEASURES, MEASURES

pytestmark = pytest.mark.filterwarnings("ignore:.*samples are few")

STREAMED = ["cosine", "cosine_raw", "cka", "cka_debiased", "cca", "svcca", "pwcca", "procrustes"]


def all_pairs(layers):
    return set(combinations_with_replacement(range(layers), 2))


@pytest.fixture
def rows_read(monkeypatch):
    counts, read = Counter(), FeatureCache.read

    def counted(self, layer, rows):
        features = read(self, layer, rows)
        counts[layer] += len(features)
        return features

    monkeypatch.setattr(FeatureCache, "read", counted)
    return counts


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_one_read_of_a_cache_serves_all_streamed_and_per_layer_measures(network, cache, rows_read):
    result = survey(cache(network(4, 2500), first=0), None, STREAMED, list(LAYER_MEASURES.entries))
    assert result.passes == 1
    assert rows_read == dict.fromkeys(range(4), 2500)


def test_the_column_against_the_last_layer_takes_one_read_and_equals_the_matrix_s(network, cache, rows_read):
    stored = cache(network(4))
    column = compare(stored, stored.select([4]), STREAMED)
    assert rows_read == dict.fromkeys([1, 2, 3, 4], 150)
    for name, values in compare(stored, None, STREAMED).items():
        np.testing.assert_allclose(column[name], values[:, 3:], atol=1e-12)


@pytest.mark.parametrize(("samples", "space"), [(2000, "sample"), (8000, "feature")])
def test_the_cheaper_space_is_chosen(samples, space):
    assert plan(Work([384] * 12, samples, 4, all_pairs(12)), Options()).space == space


def test_layers_too_wide_for_a_covariance_fall_back_to_sample_space():
    assert plan(Work([50_000] * 2, 500_000, 4, all_pairs(2)), Options()).space == "sample"


@pytest.mark.parametrize("samples", [50_000, 1_000_000])
@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("memory_gb", [Options().memory_gb, 8])
def test_32_layers_of_width_4096_plan_within_8_gb_and_cover_all_the_work(samples, decomposed, memory_gb):
    pairs = all_pairs(32)
    work = Work([4096] * 32, samples, 8 if decomposed else 4, pairs, pairs if decomposed else ())
    planned = plan(work, Options(memory_gb=memory_gb))
    assert planned.peak_bytes <= memory_gb * 1e9 <= 8e9
    if planned.space == "feature":
        assert {pair for step in planned.passes for pair in step.blocks} == pairs
    else:
        assert [row for step in planned.passes for row in step.panel] == list(range(samples))


@pytest.mark.parametrize(
    ("measures", "layer_measures", "space"),
    [
        (["cosine", "cka_debiased"], [], "feature"),
        (["cosine", "cka_debiased"], [], "sample"),
        (["cka"], ["effective_rank", "update_size"], "sample"),
        (["cka", "pwcca", "svcca"], ["matrix_entropy_raw"], "auto"),
    ],
)
def test_a_small_budget_is_kept_with_more_passes_and_the_same_values(measures, layer_measures, space, network, cache):
    stored = cache(network(10, 700, 96), first=0)
    expected = survey(stored, None, measures, layer_measures)
    result, peak = peak_bytes(lambda: survey(stored, None, measures, layer_measures, memory_gb=0.003, space=space))
    assert result.passes > expected.passes == 1
    assert peak <= 3e6
    for name, values in (result.pairs | result.layers).items():
        np.testing.assert_allclose(values, (expected.pairs | expected.layers)[name], atol=1e-6)


@pytest.mark.parametrize("name", ["cka_rbf", "rsa", "mutual_knn", "cka_deconfounded", "rsa_deconfounded"])
def test_a_measure_on_a_subsample_keeps_a_small_budget(name, network):
    inputs, *layers = network(9, 200)
    expected = compare(layers, None, name, inputs=inputs)
    values, peak = peak_bytes(lambda: compare(layers, None, name, inputs=inputs, memory_gb=0.0047))
    assert peak <= 4.7e6
    np.testing.assert_allclose(values[name], expected[name], atol=1e-12)


def test_memory_does_not_grow_with_the_samples(network, cache):
    small, large = (cache(network(3, samples, 64)) for samples in (5000, 25_000))
    assert peak_bytes(lambda: compare(large))[1] < 1.1 * peak_bytes(lambda: compare(small))[1]


@pytest.mark.parametrize("name", ["cca", "rsa", "cka_minibatch"])
def test_a_budget_that_nothing_fits_is_refused(name, network):
    with pytest.raises(InputError, match=r"too small for .*; raise memory_gb"):
        compare(network(2, 150, 40), None, name, memory_gb=5e-5)


def test_a_subsample_is_seeded_and_its_size_is_reported(network):
    layers = network(2, 400)
    first, again, other = (survey(layers, None, ["rsa", "cka"], subsample=100, seed=seed) for seed in (1, 1, 2))
    whole = survey(layers, None, "rsa", subsample=None)
    assert (first.samples, whole.samples) == ({"rsa": 100, "cka": 400}, {"rsa": 400})
    assert first.pairs["rsa"][0, 1] == again.pairs["rsa"][0, 1] != other.pairs["rsa"][0, 1]
    assert first.pairs["rsa"][0, 1] == pytest.approx(whole.pairs["rsa"][0, 1], abs=0.1)


@pytest.mark.parametrize("device", ["cpu:0", "cuda"])
@pytest.mark.parametrize("space", ["feature", "sample"])
def test_a_torch_device_gives_numpy_s_values(device, space, network):
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    inputs, *layers = network(4, 600).astype(np.float32)
    tensors = [torch.tensor(layer, device=device) for layer in layers]
    for names in (["cka", "cka_debiased", "cka_minibatch"], list(MEASURES.entries)):
        values = compare(tensors, None, names, inputs=inputs, device=device, space=space, subsample=50)
        for name, expected in compare(layers, None, names, inputs=inputs, subsample=50).items():
            np.testing.assert_allclose(values[name], expected, atol=1e-6, err_msg=name)
