"""What must be known of a layer before its first product: its mean, its size and whether it is usable."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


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
    def finite(self) -> bool:
        return bool(np.isfinite(self.total).all())

    @property
    def mean(self) -> Array:
        # The clip makes the mean of a constant column exact, so that it centres to zeros and not to rounding noise.
        return np.clip(self.total / self.samples, self.low, self.high)

    @property
    def spread(self) -> float:
        """The widest range of any column: 0 for a constant layer."""
        return float((self.high - self.low).max())

    @property
    def peak(self) -> float:
        """The largest absolute value."""
        return float(max(-self.low.min(), self.high.max()))
