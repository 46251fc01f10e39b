"""Similarity from a Parquet cache: how time and memory grow with the samples, and what reading costs."""

import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import lamina
from benchmarks._features import residual_stream
from benchmarks.harness import Figure, interleaved, peak_memory
from lamina.activations.parquet import FeatureCache, FeatureWriter

SMALL, LARGE, BATCH = 10_000, 100_000, 2000


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (write(Path(folder, str(samples)), samples) for samples in (SMALL, LARGE))
        timings = interleaved(
            {
                "small CKA": lambda: cka(small),
                "CKA": lambda: cka(large),
                "cosine": lambda: lamina.similarity(large, measure="cosine"),
                "reading": lambda: deque(FeatureCache(large).chunks(), maxlen=0),
                "Arrow": lambda: deque(pq.ParquetFile(large).iter_batches(BATCH, use_threads=False), maxlen=0),
            },
            rounds=3,
            warm_up=False,
        )
        peaks = [peak_memory(cka, path) for path in (small, large)]
    yield Figure(
        "CKA's time a sample, 100,000 samples over 10,000",
        timings.ratio("CKA", "small CKA") * SMALL / LARGE,
        at_most=1.1,
        detail=timings.describe("CKA", "small CKA"),
    )
    detail = f"{peaks[1] / 1e6:.0f} MB, {peaks[0] / 1e6:.0f} MB"
    yield Figure("CKA's peak memory, 100,000 samples over 10,000", peaks[1] / peaks[0], at_most=1.1, detail=detail)
    reading, detail = timings.ratio("reading", "CKA"), timings.describe("reading")
    yield Figure("reading's share of CKA's time", reading, at_most=0.25, detail=detail)
    cosine, detail = timings.ratio("CKA", "cosine"), timings.describe("cosine")
    yield Figure("cosine: times cheaper than CKA", cosine, at_least=10, detail=detail)
    arrow, detail = timings.ratio("Arrow", "reading"), timings.describe("Arrow")
    yield Figure("reading: times faster than Arrow's decoder", arrow, detail=detail)


def write(folder: Path, samples: int) -> Path:
    layers = dict(enumerate(residual_stream(BATCH), 1))
    with FeatureWriter(folder, rows="benchmark") as writer:
        for start in range(0, samples, BATCH):
            writer.write({"sample_id": np.arange(start, start + BATCH)}, layers)
    return writer.path


def cka(path: Path) -> np.ndarray:
    return lamina.similarity(path, measure="cka_debiased")
