"""Gram sums within batches of rows, each centred by its own mean."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lamina.measures import threads
from lamina.measures.devices import Device
from lamina.measures.layers import Layer
from lamina.measures.options import Options
from lamina.measures.plan import too_small
from lamina.measures.sources import Rows, spans
from lamina.measures.statistics.grams import GramSums, dot_products
from lamina.measures.statistics.rows import RowNorms
from lamina.measures.summary import Array
from lamina.progress import counted

# A float32 mean is accurate enough to centre by while its square is under this multiple of the variance.
_SMALL_MEAN = 100
# Small batches go through NumPy together, about this many rows at a time, or its calls would cost more than their work.
_GROUP_ROWS, _GROUPS_AT_ONCE = 256, 64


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
    samples, columns = layers[0].source.samples, sum(layer.width for layer in layers)
    batches = [
        np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows for rows in minibatches(samples, options)
    ]
    longest = max(map(len, batches))
    if not (room := options.memory // (16 * longest * (columns + len(layers) * longest))):
        raise too_small(options.memory, f"batches of {longest} rows")
    together = min(room, max(1, _GROUP_ROWS // longest))
    groups = [
        np.array(alike[part])
        for alike in ([rows for rows in batches if len(rows) == length] for length in (longest, longest - 1))
        for part in spans(len(alike), together)
    ]
    side_by_side = room >= together * threads.available() and all(layer.in_memory for layer in layers)
    cost = side_by_side * together * longest * columns * (longest + threads.PER_VALUE)
    for part in counted(spans(len(groups), _GROUPS_AT_ONCE), "minibatch CKA"):
        some = groups[part]
        found = device.each(lambda rows: _of_group(layers, rows, dtype, device), some, [cost] * len(some))
        for sums, diagonals in found:
            norms.add(diagonals)
            yield from sums


def _of_group(
    layers: Sequence[Layer], rows: Array, dtype: type[np.floating], device: Device
) -> tuple[list[GramSums], Array]:
    """For `[batches, size]` rows. A layer is read, centred and multiplied while it is in the processor's cache."""
    (count, size), wanted = rows.shape, rows.reshape(-1)
    consecutive = (np.diff(wanted) == 1).all()
    weights, buffer = np.full(size, 1 / size, dtype), np.empty(rows.size * max(layer.width for layer in layers), dtype)
    diagonals = np.empty((len(layers), count, size))
    grams = device.xp.empty((len(layers), count, size, size), dtype=device.put(weights).dtype, device=device.name)
    for place, layer in enumerate(layers):
        features = layer.read(slice(wanted[0], wanted[-1] + 1) if consecutive else wanted).reshape(count, size, -1)
        centred = buffer[: features.size].reshape(features.shape)
        diagonals[place] = _centre(features, weights, centred)
        x = device.put(centred)
        device.xp.matmul(x, x.mT, out=grams[place])
    flat = grams.reshape(len(layers), count, -1)
    flat[..., :: size + 1] = 0
    off_diagonals = dot_products(flat.swapaxes(0, 1), device)
    sums = [
        GramSums(size, off_diagonal, diagonal @ diagonal.T, diagonal.sum(axis=1), off_diagonal.diagonal())
        for off_diagonal, diagonal in zip(off_diagonals, diagonals.swapaxes(0, 1), strict=True)
    ]
    if dtype == np.float32 and any(one.needs_float64() for one in sums):
        del grams, flat
        return _of_group(layers, rows, np.float64, device)
    return sums, diagonals.reshape(len(layers), -1)


def _centre(features: Array, weights: Array, out: Array) -> Array:
    """Write `[batches, size, width]` less each batch's own mean to `out`, and return the squared norms of its rows."""
    means = weights @ features
    np.subtract(features, means[:, None], out=out)
    norms: Array = np.vecdot(out, out)
    if (np.vecdot(means, means) > _SMALL_MEAN * (norms @ weights)).any():
        # Taking off the first row first removes a large mean exactly, and leaves a constant batch exactly 0.
        np.subtract(features, features[:, :1], out=out, dtype=out.dtype)
        out -= (weights @ out)[:, None]
        norms = np.vecdot(out, out)
    return norms
