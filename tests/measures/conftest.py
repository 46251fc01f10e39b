import numpy as np
import pytest

from lamina.activations.parquet import FeatureCache, FeatureWriter


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def network():
    """Makes the features of a small residual network: `[layers, samples, width]`, with uneven columns and a mean."""

    def make(layers=3, samples=150, width=6, seed=0):
        rng = np.random.default_rng(seed)
        features = [rng.normal(size=(samples, width)) * np.geomspace(1, 0.1, width) + rng.normal(size=width)]
        for _ in range(layers - 1):
            update = np.tanh(features[-1] @ rng.normal(size=(width, width)) / np.sqrt(width))
            features.append(features[-1] + update + 0.2 * rng.normal(size=(samples, width)))
        return np.stack(features)

    return make


@pytest.fixture
def cache(tmp_path):
    """Writes features as a cache, in batches that end at `cuts`."""
    paths = (tmp_path / str(number) for number in range(100))

    def write(features, *, ids=None, rows="test", cuts=(), first=1, **settings):
        ids = np.arange(len(features[0])) if ids is None else ids
        with FeatureWriter(path := next(paths), rows=rows, **settings) as writer:
            for batch in np.split(np.arange(len(ids)), cuts):
                writer.write({"sample_id": ids[batch]}, {first + i: x[batch] for i, x in enumerate(features)})
        return FeatureCache(path)

    return write
