"""One layer's subsample, seen through the inner products and distances between its rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lamina.measures.summary import Array

_DISTANCE_BITS = 36


@dataclass(frozen=True)
class Geometry:
    gram: Array
    """XXᵀ of the centred subsample, `[samples, samples]` in float64."""
    inputs: "Geometry | None" = None
    """The same for the network's inputs, if a measure asked for them."""

    @classmethod
    def of(cls, features: Array, inputs: "Geometry | None" = None) -> "Geometry":
        # Taking off the first row first makes a constant column exactly 0.
        centred = np.subtract(features, features[0], dtype=np.float64)
        centred -= centred.mean(axis=0)
        return cls(centred @ centred.T, inputs)

    @cached_property
    def squared_distances(self) -> Array:
        """`[samples, samples]`. The last bits are rounded off, or noise would put equal distances in some order."""
        sizes = np.add.outer(self.gram.diagonal(), self.gram.diagonal())
        squares: Array = sizes - 2 * self.gram
        squares[squares < 1e-14 * sizes] = 0
        bits = squares.view(np.int64)
        dropped = np.finfo(np.float64).nmant - _DISTANCE_BITS
        bits += 1 << (dropped - 1)
        bits &= -1 << dropped
        return squares

    def distances(self) -> Array:
        """The Euclidean distance of each pair of rows, once: `[samples · (samples - 1) / 2]`."""
        distances: Array = np.sqrt(self.squared_distances[np.tri(len(self.gram), k=-1, dtype=bool)])
        return distances
