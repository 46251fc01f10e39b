"""All-pairs CKA on arrays, against pytorch-cka and against the machine's own matrix-multiply rate."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
import torch
from cka import cka_from_features
from cka.hsic import hsic_cross

import lamina
from benchmarks._features import LAYERS, WIDTH, residual_stream
from benchmarks.harness import Figure, interleaved
from lamina.measures.statistics.grams import minibatches

SQUARE = 2048


def run() -> Iterator[Figure]:
    yield from exact(2000, speed_up=3, rounds=7)
    yield from exact(8000, speed_up=10, rounds=3)
    for batch_size in (64, 256, 1024):
        yield from minibatch(8192, batch_size)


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


def minibatch(samples: int, batch_size: int) -> Iterator[Figure]:
    features = residual_stream(samples)
    batches = [torch.from_numpy(features[:, rows]).contiguous() for rows in minibatches(samples, batch_size, seed=0)]

    def rival() -> np.ndarray:
        """What pytorch-cka's `CKA` does with each batch of one model's features, without running a model."""
        grams = (torch.stack([layer @ layer.T for layer in batch]) for batch in batches)
        hsic = sum(hsic_cross(gram, gram) for gram in grams).numpy()
        return hsic / np.sqrt(np.outer(hsic.diagonal(), hsic.diagonal()))

    timings = interleaved(
        {
            "lamina": lambda: lamina.similarity(features, measure="cka_minibatch", batch_size=batch_size),
            "pytorch-cka": rival,
        }
    )
    gap = np.abs(timings.results["lamina"] - timings.results["pytorch-cka"]).max()
    yield Figure(
        f"minibatch CKA, batches of {batch_size}: times faster than pytorch-cka",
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
