"""The memory budget on layers of width 4,096: what is planned for 32 of them, and what 6 really take."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

import lamina
from benchmarks.harness import Figure, peak_memory
from lamina.measures import Options
from lamina.measures.plan import Work, plan

WIDTH, BUDGET_GB = 4096, 1.0


def run() -> Iterator[Figure]:
    pairs = set(combinations_with_replacement(range(32), 2))
    for samples in (50_000, 1_000_000):
        planned = plan(Work([WIDTH] * 32, samples, 4, pairs), Options())
        detail = f"{planned.space} space, {len(planned.passes)} passes"
        name = f"CKA of 32 layers, {samples:,} samples: GB planned"
        yield Figure(name, planned.peak_bytes / 1e9, at_most=8, detail=detail)
    used = peak_memory(six_layers, True) - peak_memory(six_layers, False)
    yield Figure("2.8 GB of covariances on a budget of 1 GB: GB used", used / 1e9, at_most=BUDGET_GB)


def six_layers(compare: bool) -> None:
    features = np.random.default_rng(0).standard_normal((6, 1024, WIDTH), dtype=np.float32)
    if compare:
        lamina.similarity(features, measure="cka_debiased", space="feature", memory_gb=BUDGET_GB)
