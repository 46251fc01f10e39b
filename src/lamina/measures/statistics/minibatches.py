"""Gram sums within batches of rows, each centred by its own mean."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lamina.measures.devices import Device
from lamina.measures.layers import Layer
from lamina.measures.options import Options
from lamina.measures.plan import too_small
from lamina.measures.sources import Rows
from lamina.measures.statistics.grams import GramSums, Tiles
from lamina.measures.statistics.rows import RowNorms
from lamina.measures.summary import Array
from lamina.progress import counted

# A float32 mean is accurate enough to centre by while its square is under this multiple of the variance.
_SMALL_MEAN = 100


def minibatches(samples: int, options: Options) -> list[Rows]:
    """All rows, in batches of `batch_size` or more whose sizes differ by at most 1.

    Caches are often sorted by class or by document, and batches of neighbours would miss the variance between them.
    """
    count = max(1, samples // options.batch_size)
    batches = [slice(*ends) for ends in pairwise(samples * number // count for number in range(count + 1))]
    if not options.shuffle:
        return [*batches]
    order = np.random.default_rng(options.seed).permutation(samples)
    return [np.sort(order[batch]) for batch in batches]


def batch_sums(
    layers: Sequence[Layer], dtype: type[np.floating], device: Device, options: Options, norms: RowNorms
) -> Iterator[GramSums]:
    """Each batch's own sums. `norms` receives every row's squared norm, centred within its batch."""
    samples = layers[0].source.samples
    batches = minibatches(samples, options)
    longest = -(-samples // len(batches))
    if 16 * longest * (sum(layer.width for layer in layers) + len(layers) * longest) > options.memory:
        raise too_small(options.memory, f"batches of {longest} rows")
    tiles, buffers = Tiles(device), [np.empty((longest, layer.width), dtype) for layer in layers]
    for batch in counted(batches, "minibatch CKA"):
        sums, diagonals = _one_batch(layers, batch, buffers, tiles)
        if dtype == np.float32 and sums.needs_float64():
            sums, diagonals = _one_batch(layers, batch, [np.empty(buffer.shape) for buffer in buffers], tiles)
        norms.add(diagonals)
        yield sums


def _one_batch(layers: Sequence[Layer], batch: Rows, buffers: Sequence[Array], tiles: Tiles) -> tuple[GramSums, Array]:
    samples = batch.stop - batch.start if isinstance(batch, slice) else len(batch)
    weights = np.full(samples, 1 / samples, buffers[0].dtype)
    centred = [buffer[:samples] for buffer in buffers]
    diagonals = np.array(
        [_centre(layer.read(batch), weights, out) for layer, out in zip(layers, centred, strict=True)], float
    )
    rows = [tiles.device.put(features) for features in centred]
    off_diagonal = tiles.products(rows, rows)
    sums = GramSums(samples, off_diagonal, diagonals @ diagonals.T, diagonals.sum(axis=1), off_diagonal.diagonal())
    return sums, diagonals


def _centre(features: Array, weights: Array, out: Array) -> Array:
    """Write a batch less its own mean to `out`, and return the squared norms of its rows."""
    mean = weights @ features
    np.subtract(features, mean, out=out)
    norms: Array = np.vecdot(out, out)
    if mean @ mean > _SMALL_MEAN * (weights @ norms):
        # Taking off the first row first removes a large mean exactly, and leaves a constant batch exactly 0.
        np.subtract(features, features[0], out=out, dtype=out.dtype)
        out -= weights @ out
        norms = np.vecdot(out, out)
    return norms
