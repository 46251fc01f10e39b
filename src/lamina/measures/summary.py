"""What must be known of a layer before its first product: its mean, its size and whether it is usable."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Extent:
    """How large a layer's values are."""

    peak: float
    """The largest absolute value, which is not finite if any value is not."""
    spread: float
    """Some column varies by at least this much. It is 0 only for a constant layer."""

    @classmethod
    def of(cls, peaks: Sequence[float], pieces: Iterable[Array]) -> "Extent":
        """From `peak_of` each piece of a layer, at a fraction of the cost of a `Summary`. Few `pieces` are read."""
        spread, first = 0.0, None
        for piece in pieces:
            first = piece[0] if first is None else first
            with np.errstate(invalid="ignore", over="ignore"):
                if spread := float(np.abs(piece - first).max()):
                    break
        return cls(float(np.max(peaks)), spread)

    @staticmethod
    def peak_of(piece: Array) -> float:
        return float(np.maximum(-piece.min(), piece.max()))


@dataclass(frozen=True)
class Summary:
    """Column sums and extremes of some rows of one layer, each `[width]` in float64. Adding two joins their rows."""

    samples: int
    total: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, features: Array) -> "Summary":
        if features.dtype == np.float16:
            features = features.astype(np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            total = features.sum(axis=0, dtype=np.float64)
        return cls(len(features), total, features.min(axis=0).astype(float), features.max(axis=0).astype(float))

    def __add__(self, other: "Summary") -> "Summary":
        with np.errstate(invalid="ignore", over="ignore"):
            total = self.total + other.total
        return Summary(
            self.samples + other.samples, total, np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        )

    @property
    def mean(self) -> Array:
        # The clip makes the mean of a constant column exact, so that it centres to zeros and not to rounding noise.
        return np.clip(self.total / self.samples, self.low, self.high)

    @property
    def extent(self) -> Extent:
        peak = float(np.maximum(-self.low.min(), self.high.max()))
        with np.errstate(invalid="ignore", over="ignore"):
            return Extent(peak, float((self.high - self.low).max()))
