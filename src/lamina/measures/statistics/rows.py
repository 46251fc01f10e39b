"""Statistics of single rows: products between a sample's features at different layers, and means over rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from lamina.measures.layers import Chunk
from lamina.measures.sources import spans
from lamina.measures.summary import Array

# Rows are centred and multiplied in blocks that stay in the processor's second-level cache.
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class RowProducts:
    """⟨xᵢ, yᵢ⟩ for every row i of a block and all layers x and y: `[rows, layers, layers]`, NaN where widths differ."""

    chunk: Chunk
    rows: slice

    @classmethod
    def blocks(cls, chunk: Chunk) -> Iterator["RowProducts"]:
        row_bytes = sum(layer.width + len(chunk.layers) for layer in chunk.layers) * np.dtype(chunk.dtype).itemsize
        return (cls(chunk, rows) for rows in spans(len(chunk), max(8, _BLOCK_BYTES // row_bytes)))

    def products(self, *, centred: bool) -> Array:
        layers, dtype, count = self.chunk.layers, self.chunk.dtype, self.rows.stop - self.rows.start
        products = np.full((count, len(layers), len(layers)), np.nan, dtype)
        for width in {layer.width for layer in layers}:
            places = [place for place, layer in enumerate(layers) if layer.width == width]
            stack = np.empty((len(places), count, width), dtype)
            for place, out in zip(places, stack, strict=True):
                if centred:
                    layers[place].centre(self.chunk.raw(place)[self.rows], dtype, out)
                else:
                    out[:] = self.chunk.raw(place)[self.rows]
            group: Array = stack.transpose(1, 0, 2) @ stack.transpose(1, 2, 0)
            if len(places) == len(layers):
                return group
            products[:, np.array(places)[:, None], places] = group
        return products


@dataclass
class RowMean:
    """The running mean of per-row values, over the rows where they are not NaN."""

    total: Array
    count: Array
    kept: list[Array] = field(default_factory=list)

    @classmethod
    def of_shape(cls, *shape: int) -> "RowMean":
        return cls(np.zeros(shape), np.zeros(shape, int))

    def add(self, values: Array) -> None:
        total = values.sum(axis=0, dtype=np.float64)
        if np.isfinite(total).all():
            self.total += total
            self.count += len(values)
        else:
            defined = np.isfinite(values)
            self.total += values.sum(axis=0, dtype=np.float64, where=defined)
            self.count += defined.sum(axis=0)

    def mean(self) -> Array:
        mean: Array = self.total / self.count
        return mean


class RowNorms:
    """Sums over the squared norms of centred rows, which are the diagonals of the Gram matrices."""

    FEW = 0.05
    """The largest share of the rows that counts as a few."""

    def __init__(self, layers: int, samples: int) -> None:
        self.traces = np.zeros(layers)
        self.products = np.zeros((layers, layers))
        self._few = int(self.FEW * samples)
        self._largest = [np.empty((layers, 0))]
        self._waiting = 0

    def add(self, norms: Array) -> None:
        """`norms` is `[layers, rows]`, squared."""
        norms = norms.astype(np.float64)
        self.traces += norms.sum(axis=1)
        self.products += norms @ norms.T
        self._largest.append(norms)
        self._waiting += norms.shape[1]
        if self._waiting > self._few:
            self._largest, self._waiting = [self._top()], 0

    def rows_holding_half(self) -> dict[int, int]:
        """For each layer in which a few rows hold over half of the variance, the least number of rows that do."""
        over = np.sort(self._top())[:, ::-1].cumsum(axis=1) > self.traces[:, None] / 2
        return {place: int(row.argmax()) + 1 for place, row in enumerate(over) if row.any()}

    def _top(self) -> Array:
        norms = np.concatenate(self._largest, axis=1)
        dropped = norms.shape[1] - self._few
        return norms if dropped <= 0 else np.partition(norms, dropped - 1)[:, dropped:].copy()
