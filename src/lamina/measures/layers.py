"""One layer of a source, read raw or centred, and a chunk of rows shared by everything in a pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from lamina.measures.sources import ArraySource, Rows, Source, spans
from lamina.measures.summary import Array, Extent, Summary
from lamina.measures.threads import PER_VALUE, each

R = TypeVar("R")

_SUMMARY_VALUES, _PIECES_AT_ONCE = 2**17, 64
# Fourth powers of values in this range, and their sums, neither overflow nor underflow float32.
_FLOAT32_RANGE = (1e-5, 1e5)


@dataclass(frozen=True, eq=False)
class Layer:
    """Row i of a comparison is row `order[i]` of the source."""

    name: str
    source: Source
    number: int
    width: int
    order: Array | None = None
    needs_mean: bool = True
    """If so, the one look at the rows that finds the extent finds the mean too."""

    @cached_property
    def summary(self) -> Summary:
        return self.source.summary(self.number) or reduce(add, self._of_pieces(Summary.of))

    @cached_property
    def extent(self) -> Extent:
        if self.needs_mean or self.source.summary(self.number):
            return self.summary.extent
        pieces = (self.source.read(self.number, rows) for rows in self._spans())
        return Extent.of(list(self._of_pieces(Extent.peak_of)), pieces)

    @property
    def in_memory(self) -> bool:
        """Only such a layer is read from several threads."""
        return isinstance(self.source, ArraySource) and isinstance(self.source.arrays[self.number], np.ndarray)

    @cached_property
    def finite(self) -> bool:
        return bool(np.isfinite(self.extent.peak))

    @cached_property
    def varies(self) -> bool:
        return self.finite and self.extent.spread > 0

    @property
    def fits_float32(self) -> bool:
        if self.source.read(self.number, slice(0, 0)).dtype != np.float32:
            return False
        low, high = _FLOAT32_RANGE
        return not self.finite or ((self.extent.spread or self.extent.peak or 1) >= low and self.extent.peak <= high)

    def read(self, rows: Rows) -> Array:
        """`[rows, width]`. A layer with one value that is not finite reads as all NaN, so no result can hide it."""
        features = self.source.read(self.number, rows if self.order is None else self.order[rows])
        return features if self.finite else np.full_like(features, np.nan)

    def centre(self, features: Array, dtype: DTypeLike, out: Array | None = None) -> Array:
        """Rows of this layer, less the mean of all its rows."""
        nearest, rest = self._mean_in_float32 if dtype == np.float32 else (self._mean, None)
        centred: Array = np.subtract(features, nearest, out=out, order="C")
        if rest is not None:
            centred -= rest
        return centred

    def _spans(self) -> list[slice]:
        return list(spans(self.source.samples, max(64, _SUMMARY_VALUES // self.width)))

    def _of_pieces(self, function: Callable[[Array], R]) -> Iterator[R]:
        pieces, cost = self._spans(), 2 * PER_VALUE * _SUMMARY_VALUES * self.in_memory
        for some in (pieces[part] for part in spans(len(pieces), _PIECES_AT_ONCE)):
            yield from each(lambda rows: function(self.source.read(self.number, rows)), some, [cost] * len(some))

    @cached_property
    def _mean(self) -> Array:
        return self.summary.mean if self.finite else np.zeros(self.width)

    @cached_property
    def _mean_in_float32(self) -> tuple[Array, Array | None]:
        # A mean far from 0 loses digits in float32 that the deviations need, so it is taken off in two parts.
        nearest = self._mean.astype(np.float32)
        rest = self._mean - nearest
        matters = self.varies and (np.abs(rest) > 1e-8 * (self.summary.high - self.summary.low)).any()
        return nearest, rest.astype(np.float32) if matters else None


@dataclass(frozen=True)
class Chunk:
    """The same rows of several layers. Each layer is read and centred at most once, and only if asked for."""

    layers: Sequence[Layer]
    rows: slice
    dtype: DTypeLike
    _raw: dict[int, Array] = field(default_factory=dict)
    _centred: dict[int, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def raw(self, place: int) -> Array:
        if place not in self._raw:
            self._raw[place] = self.layers[place].read(self.rows)
        return self._raw[place]

    def centred(self, place: int) -> Array:
        if place not in self._centred:
            start = len(self) * sum(layer.width for layer in self.layers[:place])
            raw = self.raw(place)
            out = self._buffer[start : start + raw.size].reshape(raw.shape)
            self._centred[place] = self.layers[place].centre(raw, self.dtype, out)
        return self._centred[place]

    def squared_norms(self) -> Array:
        """Of the centred rows, `[layers, rows]`. The layers are read in turn, and centred side by side."""
        places = range(len(self.layers))
        costs = [2 * PER_VALUE * self.raw(place).size for place in places]
        self._buffer  # noqa: B018  # Made once, before the threads ask for it.
        return np.array(each(lambda place: np.vecdot(self.centred(place), self.centred(place)), places, costs))

    @cached_property
    def _buffer(self) -> Array:
        # One large allocation gets huge pages, where one for each layer would fault 4 KB at a time.
        return np.empty(len(self) * sum(layer.width for layer in self.layers), self.dtype)
