"""Where the large matrix products run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lamina.errors import InputError
from lamina.measures.summary import Array
from lamina.measures.threads import each

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Device:
    """`xp` is NumPy or torch, of which the statistics use only what both spell alike."""

    xp: Any
    name: str

    @classmethod
    def named(cls, name: object) -> "Device":
        """NumPy for "cpu", since it multiplies a matrix by its own transpose at half the cost; else torch."""
        if str(name) == "cpu":
            return cls(np, "cpu")
        import torch

        try:
            torch.zeros(1, dtype=torch.float64, device=str(name)).cpu()
        except (RuntimeError, AssertionError, TypeError, ImportError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"device '{name}' cannot compute in float64 here ({reason}); use 'cpu'") from error
        return cls(torch, str(name))

    @property
    def exact_float32(self) -> bool:
        """Torch may silently multiply float32 as TF32 or, under autocast, as half; it never does so with float64."""
        return self.xp is np

    def each(self, function: Callable[[T], R], items: Sequence[T], costs: Sequence[float]) -> list[R]:
        """For items that are mostly matrix products. Torch shares out its work itself."""
        return each(function, items, costs, products=True) if self.xp is np else [function(item) for item in items]

    def put(self, array: Array) -> Any:
        return self.xp.asarray(array, device=self.name)

    def get(self, array: Any) -> Array:
        return np.asarray(array if self.xp is np else array.cpu())

    def zeros(self, *shape: int) -> Any:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.name)
