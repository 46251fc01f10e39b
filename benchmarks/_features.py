"""The features that the similarity benchmarks share, in the shape of DeiT-S: 12 layers of width 384."""

import numpy as np

LAYERS, WIDTH = 12, 384


def residual_stream(samples: int, seed: int = 0) -> np.ndarray:
    """`[layers, samples, width]` in float32. Each layer adds noise to the last, and column scales fall as 1/√rank."""
    updates = np.random.default_rng(seed).standard_normal((LAYERS, samples, WIDTH), dtype=np.float32)
    updates /= np.sqrt(np.arange(1, WIDTH + 1, dtype=np.float32))
    return np.cumsum(updates, axis=0, out=updates)
