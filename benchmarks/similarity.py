"""All-pairs CKA on arrays, against pytorch-cka and against the machine's own matrix-multiply rate.

All run on their default threads, and are timed by the wall clock.
"""

import time
from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import torch
from cka import cka_from_features
from cka.hsic import hsic_cross

import lamina
from benchmarks import harness
from benchmarks._features import LAYERS, WIDTH, residual_stream
from benchmarks.harness import Figure
from lamina.measures import Options
from lamina.measures.statistics.minibatches import minibatches

SQUARE = 2048
# After its turn, a library's idle threads spin for a while, and would slow the next one's.
interleaved = partial(harness.interleaved, clock=time.perf_counter, pause=0.3)


def run() -> Iterator[Figure]:
    yield from exact(2000, speed_up=3, rounds=7)
    yield from exact(8000, speed_up=10, rounds=3)
    yield two_networks(2000)
    for batch_size in (256, 64):
        for shuffle in (True, False):
            yield minibatch(8192, batch_size, shuffle)


def exact(samples: int, speed_up: float, rounds: int) -> Iterator[Figure]:
    features = residual_stream(samples)
    tensor = torch.from_numpy(features)
    x, y = np.random.default_rng(0).standard_normal((2, SQUARE, SQUARE), dtype=np.float32)
    timings = interleaved(
        {
            "matmul": lambda: x @ y,
            "lamina": lambda: lamina.similarity(features, measure="cka_debiased"),
            "pytorch-cka": lambda: cka_from_features(tensor, tensor),
        },
        rounds,
        warm_up=samples < 8000,
    )
    name = f"debiased CKA, {samples} samples"
    ratio, detail = timings.ratio("pytorch-cka", "lamina"), timings.describe("lamina", "pytorch-cka")
    yield Figure(f"{name}: times faster than pytorch-cka", ratio, at_least=speed_up, detail=detail)
    error = np.abs(timings.results["lamina"] - debiased_cka_in_float64(features)).max()
    yield Figure(f"{name}: largest error against float64", error, at_most=1e-5)
    # Only the operations that cannot be avoided count: half of one symmetric product, in the cheaper space.
    operations = samples * LAYERS * WIDTH * min(samples, LAYERS * WIDTH)
    share = operations / (2 * SQUARE**3) * timings.ratio("matmul", "lamina")
    rate = f"matmul {2 * SQUARE**3 / timings.seconds('matmul') / 1e9:.0f} GFLOP/s"
    yield Figure(f"{name}: share of the matmul rate", share, at_least=0.7, detail=rate)


def two_networks(samples: int) -> Figure:
    """With no layers in common there is less symmetry to use, while pytorch-cka does the same work as before."""
    a, b = residual_stream(samples, seed=0), residual_stream(samples, seed=1)
    timings = interleaved(
        {
            "lamina": lambda: lamina.similarity(a, b, "cka_debiased"),
            "pytorch-cka": lambda: cka_from_features(torch.from_numpy(a), torch.from_numpy(b)),
        },
        rounds=3,
        warm_up=False,
    )
    ratio, detail = timings.ratio("pytorch-cka", "lamina"), timings.describe("lamina", "pytorch-cka")
    return Figure(f"two networks, {samples} samples: times faster than pytorch-cka", ratio, detail=detail)


def minibatch(samples: int, batch_size: int, shuffle: bool) -> Figure:
    features = residual_stream(samples)
    options = {"batch_size": batch_size, "shuffle": shuffle}
    tensor, batches = torch.from_numpy(features), minibatches(samples, Options(**options))

    def rival() -> np.ndarray:
        """What pytorch-cka's `CKA` does with each batch of one model's features, without running a model."""
        hsic = torch.zeros(LAYERS, LAYERS)
        for rows in batches:
            batch = (layer.index_select(0, torch.from_numpy(rows)) if shuffle else layer[rows] for layer in tensor)
            grams = torch.stack([x @ x.T for x in batch])
            hsic += hsic_cross(grams, grams)
        return (hsic / torch.outer(hsic.diagonal(), hsic.diagonal()).sqrt()).numpy()

    timings = interleaved(
        {"lamina": lambda: lamina.similarity(features, measure="cka_minibatch", **options), "pytorch-cka": rival}, 7
    )
    gap = np.abs(timings.results["lamina"] - timings.results["pytorch-cka"]).max()
    return Figure(
        f"minibatch CKA, {batch_size} {'shuffled' if shuffle else 'consecutive'}: times faster than pytorch-cka",
        timings.ratio("pytorch-cka", "lamina"),
        at_least=1,
        detail=f"{timings.describe('lamina', 'pytorch-cka')}, values within {gap:.0e}",
    )


def debiased_cka_in_float64(features: np.ndarray) -> np.ndarray:
    x = features - features.mean(axis=1, keepdims=True, dtype=np.float64)
    n, norms, hsic = x.shape[1], (x**2).sum(axis=2), np.zeros((LAYERS, LAYERS))
    for i, j in combinations_with_replacement(range(LAYERS), 2):
        correction = norms[i].sum() * norms[j].sum() / (n - 1) / (n - 2) - n / (n - 2) * norms[i] @ norms[j]
        hsic[i, j] = hsic[j, i] = np.sum((x[i].T @ x[j]) ** 2) + correction
    return hsic / np.sqrt(np.outer(hsic.diagonal(), hsic.diagonal()))
