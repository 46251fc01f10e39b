"""Sample space: sums over the Gram matrices K = XXᵀ of centred layers, built tile by tile and never held whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamina.measures.devices import Device
from lamina.measures.layers import Chunk
from lamina.measures.sources import spans
from lamina.measures.summary import Array
from lamina.measures.threads import PER_VALUE

# The unbiased HSIC is a difference. In float32 it must keep this share of its terms to be right to 1e-5.
_FLOAT32_CANCELLATION = 3e-2
# Tiles are multiplied together in pieces this long, which the BLAS takes without repacking and float32 sums well.
_DOT_LENGTH, _DOTS_AT_ONCE = 4096, 16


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


class Tiles:
    """Multiplies tiles of the layers' Gram matrices in one buffer: fresh memory costs as much as a small product."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._buffer: Any = ()

    def products(self, first: Sequence[Any], second: Sequence[Any]) -> Array:
        """Σ KᵢⱼLᵢⱼ over rows i of `first` and j of `second`, `[layers, layers]`; without i = j if they are the same."""
        xp, layers, height, length = self.device.xp, len(first), len(first[0]), len(second[0])
        if len(self._buffer) < (size := layers * height * length) or self._buffer.dtype != first[0].dtype:
            self._buffer = xp.empty(size, dtype=first[0].dtype, device=self.device.name)
        flat = self._buffer[:size].reshape(layers, -1)

        def multiply(place: int) -> None:
            xp.matmul(first[place], second[place].T, out=flat[place].reshape(height, length))

        self.device.each(multiply, range(layers), [2 * height * length * x.shape[1] for x in first])
        if first is second:
            flat[:, :: length + 1] = 0
        parts = [flat[:, part] for part in spans(flat.shape[1], _DOTS_AT_ONCE * _DOT_LENGTH)]
        costs = [layers * (layers + PER_VALUE) * part.shape[1] for part in parts]
        return np.asarray(sum(self.device.each(lambda part: dot_products(part, self.device), parts, costs)))


def dot_products(flat: Any, device: Device) -> Array:
    """`[..., layers, entries]` to each layer's sum of products with each, `[..., layers, layers]` in float64."""
    xp, (*leading, layers, entries) = device.xp, flat.shape
    total = device.zeros(*leading, layers, layers)
    whole = entries // _DOT_LENGTH * _DOT_LENGTH
    if whole:
        pieces = flat[..., :whole].reshape(*leading, layers, -1, _DOT_LENGTH).swapaxes(-2, -3)
        # NumPy sends a matrix times its own transpose to a routine that is slow for few rows, so one row goes apart.
        total[..., 1:, :] = (pieces[..., 1:, :] @ pieces.mT).sum(axis=-3, dtype=xp.float64)
        total[..., 0, 0] = xp.linalg.vecdot(pieces[..., 0, :], pieces[..., 0, :]).sum(axis=-1, dtype=xp.float64)
    if whole < entries:
        total += flat[..., whole:] @ flat[..., whole:].mT
    lower = device.get(total)
    return np.where(np.tri(layers, dtype=bool), lower, lower.mT)


class PanelSums:
    """Σ KᵢⱼLᵢⱼ over the pairs i ≠ j whose earlier row lies in `panel`. It holds the panel's rows as they pass."""

    def __init__(self, layers: int, panel: range, device: Device) -> None:
        self.off_diagonal = np.zeros((layers, layers))
        self._panel, self._tiles = panel, Tiles(device)
        self._held: list[list[Any]] = []

    def add(self, chunk: Chunk) -> None:
        if not self._panel or chunk.rows.start < self._panel.start:
            return
        rows = [self._tiles.device.put(chunk.centred(place)) for place in range(len(chunk.layers))]
        for earlier in self._held:
            self.off_diagonal += 2 * self._tiles.products(earlier, rows)
        if chunk.rows.start in self._panel:
            self.off_diagonal += self._tiles.products(rows, rows)
            self._held.append(rows)
