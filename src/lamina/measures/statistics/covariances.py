"""Feature space: the blocks XᵀY of centred layers, and what is derived from a layer's own block."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lamina.measures.devices import Device
from lamina.measures.layers import Chunk, Layer
from lamina.measures.pairing import Pair
from lamina.measures.summary import Array

# Whitening drops directions with less than this share of the top eigenvalue: in float32 features they are rounding.
RANK_TOLERANCE = 1e-10


class BlockSums:
    """Running XᵀY for some pairs of layers. Products are in the chunk's type, and their sums in float64."""

    def __init__(self, layers: Sequence[Layer], pairs: Sequence[Pair], device: Device) -> None:
        self._device = device
        self._blocks = {(i, j): device.zeros(layers[i].width, layers[j].width) for i, j in pairs}

    def add(self, chunk: Chunk) -> None:
        x = {i: self._device.put(chunk.centred(i)) for i in {i for pair in self._blocks for i in pair}}

        def add(pair: Pair) -> None:
            self._blocks[pair] += x[pair[0]].T @ x[pair[1]]

        costs = [len(chunk) * x[i].shape[1] * x[j].shape[1] * (1 if i == j else 2) for i, j in self._blocks]
        self._device.each(add, list(self._blocks), costs)

    def block(self, pair: Pair) -> Array:
        return self._device.get(self._blocks[pair])

    def squared_norm(self, pair: Pair) -> float:
        flat = self._blocks[pair].reshape(-1)
        return float(flat @ flat)


@dataclass(frozen=True)
class Covariance:
    """XᵀX of one centred layer, `[width, width]`, with the decompositions that all its pairs share."""

    scatter: Array
    _principal: dict[float, Array] = field(default_factory=dict)

    @cached_property
    def whitening(self) -> Array:
        """W, `[width, rank]`, such that XW is an orthonormal basis of X's columns."""
        # Standardising first keeps a column with small units from being mistaken for a dead one.
        norms = np.sqrt(self.scatter.diagonal())
        scale = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        values, vectors = np.linalg.eigh(self.scatter * np.outer(scale, scale))
        live = values > RANK_TOLERANCE * values[-1]
        whitening: Array = scale[:, None] * vectors[:, live] / np.sqrt(values[live])
        return whitening

    def principal_whitening(self, share: float) -> Array:
        """The same for the fewest principal components that hold `share` of the variance."""
        if share not in self._principal:
            values, vectors = np.linalg.eigh(self.scatter)
            values, vectors = values[::-1], vectors[:, ::-1]
            enough = int(np.searchsorted(values.clip(0).cumsum(), share * values.sum())) + 1
            kept = min(enough, int((values > RANK_TOLERANCE * values[0]).sum()))
            self._principal[share] = vectors[:, :kept] / np.sqrt(values[:kept])
        return self._principal[share]


@dataclass(frozen=True)
class Spectrum:
    """The non-zero eigenvalues of one layer's Gram matrix, from XᵀX or from XXᵀ, whichever is smaller."""

    matrix: Array
    """Of the centred layer."""
    lift: tuple[Array, Array]
    """u and v such that `matrix + uvᵀ + vuᵀ` is the same matrix of the raw layer."""

    @classmethod
    def of_scatter(cls, scatter: Array, mean: Array, samples: int) -> "Spectrum":
        return cls(scatter, (mean, samples / 2 * mean))

    @classmethod
    def of_rows(cls, centred: Array, mean: Array) -> "Spectrum":
        return cls(centred @ centred.T, (centred @ mean + mean @ mean / 2, np.ones(len(centred))))

    @cached_property
    def centred(self) -> Array:
        return _positive_eigenvalues(self.matrix)

    @cached_property
    def raw(self) -> Array:
        outer = np.outer(*self.lift)
        return _positive_eigenvalues(self.matrix + outer + outer.T)


def _positive_eigenvalues(matrix: Array) -> Array:
    values = np.linalg.eigvalsh(matrix)
    positive: Array = values[values > len(values) * np.finfo(float).eps * values[-1]]
    return positive
