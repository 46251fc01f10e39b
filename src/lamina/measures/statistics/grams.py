"""Sample space: sums over the Gram matrices K = XXᵀ of centred layers, built tile by tile and never held whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lamina.measures.devices import Device
from lamina.measures.layers import Chunk, Layer
from lamina.measures.statistics.rows import RowNorms
from lamina.measures.summary import Array

# The unbiased HSIC is a difference. In float32 it must keep this share of its terms to be right to 1e-5.
_FLOAT32_CANCELLATION = 3e-2
# A float32 dot product over more entries than this starts to lose digits.
_DOT_LENGTH = 2**16


@dataclass(frozen=True)
class GramSums:
    """All that linear CKA needs of the centred Gram matrices K and L of every two layers."""

    samples: int
    off_diagonal: Array
    """Σ KᵢⱼLᵢⱼ over i ≠ j, `[layers, layers]`."""
    diagonal: Array
    """Σ KᵢᵢLᵢᵢ, `[layers, layers]`."""
    traces: Array
    """tr K, `[layers]`."""
    rounded: Array
    """The size of the sums that were rounded on the way to each layer's own `off_diagonal`, `[layers]`."""

    def hsic(self) -> Array:
        """tr(KL), which is ‖XᵀY‖²_F and the biased HSIC times (n - 1)²."""
        hsic: Array = self.off_diagonal + self.diagonal
        return hsic

    def unbiased_hsic(self) -> Array:
        """Song et al.'s estimator. The rows of a centred K sum to 0, so without the diagonal they sum to -Kᵢᵢ."""
        n = self.samples
        hsic: Array = (
            self.off_diagonal - 2 / (n - 2) * self.diagonal + np.outer(self.traces, self.traces) / ((n - 1) * (n - 2))
        )
        return hsic / (n * (n - 3))

    def unbiased_terms(self) -> Array:
        """The size of the terms whose difference is each layer's unbiased HSIC with itself, `[layers]`."""
        terms: Array = (self.rounded + self.diagonal.diagonal() / self.samples) / (self.samples * (self.samples - 3))
        return terms

    def needs_float64(self) -> bool:
        """Whether sums of float32 products leave too few digits in that difference, as after one huge row."""
        return bool((self.unbiased_hsic().diagonal() < _FLOAT32_CANCELLATION * self.unbiased_terms()).any())


class PanelSums:
    """Σ KᵢⱼLᵢⱼ over the pairs i ≠ j whose earlier row lies in `panel`. It holds the panel's rows as they pass."""

    def __init__(self, layers: int, panel: range, device: Device) -> None:
        self.off_diagonal = np.zeros((layers, layers))
        self._panel, self._device = panel, device
        self._held: list[list[Any]] = []

    def add(self, chunk: Chunk) -> None:
        if not self._panel or chunk.rows.start < self._panel.start:
            return
        rows = [self._device.put(chunk.centred(place)) for place in range(len(chunk.layers))]
        for earlier in self._held:
            self.off_diagonal += 2 * tile_products(earlier, rows, self._device)
        if chunk.rows.start in self._panel:
            self.off_diagonal += tile_products(rows, rows, self._device)
            self._held.append(rows)


def tile_products(first: Sequence[Any], second: Sequence[Any], device: Device) -> Array:
    """Σ KᵢⱼLᵢⱼ over rows i of `first` and j of `second`, `[layers, layers]`; without i = j if they are the same."""
    tiles = device.xp.empty((len(first), len(first[0]), len(second[0])), dtype=first[0].dtype, device=device.name)
    for place, (x, y) in enumerate(zip(first, second, strict=True)):
        device.xp.matmul(x, y.T, out=tiles[place])
    flat = tiles.reshape(len(first), -1)
    if first is second:
        flat[:, :: len(first[0]) + 1] = 0
    total = device.zeros(len(first), len(first))
    for start in range(0, flat.shape[1], _DOT_LENGTH):
        piece = flat[:, start : start + _DOT_LENGTH]
        total += piece @ piece.T
    return device.get(total)


def minibatches(samples: int, size: int, seed: int) -> list[Array]:
    """A seeded split of all rows into batches of `size` to 2·`size` - 1.

    Caches are often sorted by class or by document, and batches of neighbours would miss the variance between them.
    """
    order = np.random.default_rng(seed).permutation(samples)
    return [np.sort(batch) for batch in np.array_split(order, max(1, samples // size))]


def batch_sums(
    layers: Sequence[Layer], batches: Sequence[Array], dtype: DTypeLike, device: Device, norms: RowNorms
) -> Iterator[GramSums]:
    """Each batch's own sums. `norms` receives every row's squared norm, centred within its batch."""
    for batch in batches:
        raw = [layer.read(batch) for layer in layers]
        sums, diagonals = _one_batch(raw, dtype, device)
        if dtype == np.float32 and sums.needs_float64():
            sums, diagonals = _one_batch(raw, np.float64, device)
        norms.add(diagonals)
        yield sums


def _one_batch(raw: Sequence[Array], dtype: DTypeLike, device: Device) -> tuple[GramSums, Array]:
    samples = len(raw[0])
    weights = np.full(samples, 1 / samples, dtype)
    # Taking off the first row first removes a large mean exactly, and leaves a constant batch exactly 0.
    centred = [np.subtract(features, features[0], dtype=dtype, order="C") for features in raw]
    for features in centred:
        features -= weights @ features
    diagonals = np.array([np.vecdot(features, features) for features in centred], np.float64)
    rows = [device.put(features) for features in centred]
    off_diagonal = tile_products(rows, rows, device)
    sums = GramSums(samples, off_diagonal, diagonals @ diagonals.T, diagonals.sum(axis=1), off_diagonal.diagonal())
    return sums, diagonals
