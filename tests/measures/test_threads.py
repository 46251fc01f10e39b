"""Work that is shared among threads gives the figures of the definition, and leaves the BLAS as it was."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import lamina
from lamina.measures import threads
from lamina.measures.options import Options
from lamina.measures.statistics.minibatches import minibatches


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", 1)
    with threadpool_limits(3, "blas"):
        if threads.available() != 3:
            pytest.skip("this BLAS keeps its threads to itself")
        yield
        assert threads.available() == 3


def unbiased_hsic(x, y):
    """Song et al. (2012), equation 5."""
    n, (k, l) = len(x), (z @ z.T - np.diag((z * z).sum(axis=1)) for z in (x, y))  # noqa: E741
    return ((k * l).sum() + k.sum() * l.sum() / (n - 1) / (n - 2) - 2 / (n - 2) * k.sum(0) @ l.sum(0)) / n / (n - 3)


@pytest.mark.parametrize(
    "options",
    [
        {"measure": "cka_debiased", "space": "sample"},
        {"measure": "cka_debiased", "space": "feature"},
        {"measure": "cka_minibatch", "batch_size": 64},
        {"measure": "cka_minibatch", "batch_size": 20, "shuffle": False},
    ],
)
def test_shifted_features_give_the_cka_of_float64(options):
    features = (np.random.default_rng(0).standard_normal((4, 701, 24)).cumsum(axis=0) + 30).astype(np.float32)
    exact = features - features.mean(axis=1, keepdims=True, dtype=float)
    settings = {key: value for key, value in options.items() if key != "measure"}
    batches = minibatches(701, Options(**settings)) if "batch_size" in options else [slice(None)]
    hsic = np.array([[sum(unbiased_hsic(x[rows], y[rows]) for rows in batches) for y in exact] for x in exact])
    expected = hsic / np.sqrt(np.outer(hsic.diagonal(), hsic.diagonal()))
    np.testing.assert_allclose(lamina.similarity(features, **options), expected, atol=1e-5)


def test_items_run_side_by_side_on_a_blas_of_one_thread_and_keep_their_order():
    together = threading.Barrier(3, timeout=60)

    def work(item):
        together.wait()
        return item, threads.available(), np.geterr()["divide"]

    with np.errstate(divide="ignore"):
        assert threads.each(work, "abc", [1, 3, 2]) == [(item, 1, "ignore") for item in "abc"]


def test_one_large_product_is_left_to_the_blas():
    assert threads.each(lambda _: threads.available(), "abc", [100, 1, 1], products=True) == [3, 3, 3]


def test_an_error_in_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.each(lambda item: 1 / item, [3, 2, 1, 0], [4, 3, 2, 1])
