"""The settings that measures and their computation take."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from lamina.errors import InputError, suggest


@dataclass(frozen=True)
class Options:
    """Each field is a keyword of `compare`, `profile`, `survey` and `lamina.similarity`."""

    memory_gb: float = 4.0
    """Working memory to stay within, in 10⁹ bytes, beside the caller's own arrays. Less means more passes."""
    device: str = "cpu"
    """Where the large matrix products run: "cpu", or a torch device such as "cuda"."""
    float64: bool = False
    """Multiply in float64 even where float32 is accurate to about 1e-6."""
    space: str = "auto"
    """Compute linear CKA from covariances ("feature"), from Gram matrices ("sample"), or by the cheaper ("auto")."""
    seed: int = 0
    """Picks the subsample, the minibatches and the shuffled pairs."""
    subsample: int | None = 2000
    """The most rows given to a measure that needs all pairs of samples, or to a user's own; None for all rows."""
    batch_size: int = 256
    """The least rows in a batch of minibatch CKA."""
    shuffle: bool = True
    """Draw minibatches at random. Without it they are consecutive rows, which is right only if those are unsorted."""
    bandwidth: float = 0.5
    """RBF CKA's σ, as a multiple of the median distance."""
    neighbours: int = 10
    """The k of mutual k-nearest neighbours."""
    variance_kept: float = 0.99
    """The share of each layer's variance that SVCCA keeps."""

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in settings:
            if name not in known:
                raise InputError(f"unknown option '{name}'; {suggest(name, known)}")
        return cls(**settings)

    def __post_init__(self) -> None:
        least = {"seed": 0, "batch_size": 4, "neighbours": 1} | ({} if self.subsample is None else {"subsample": 4})
        for name, bound in least.items():
            if not isinstance(value := getattr(self, name), Integral) or int(value) < bound:
                raise InputError(f"{name} must be a whole number of at least {bound}, got {value!r}")
        for name in ("memory_gb", "bandwidth", "variance_kept"):
            if not isinstance(value := getattr(self, name), Real) or not 0 < float(value) < float("inf"):
                raise InputError(f"{name} must be a number above 0, got {value!r}")
        if self.variance_kept > 1:
            raise InputError(f"variance_kept is a share of at most 1, got {self.variance_kept}")
        if self.space not in (spaces := ("auto", "feature", "sample")):
            raise InputError(f"unknown space '{self.space}'; {suggest(self.space, spaces)}")

    @property
    def memory(self) -> int:
        return int(self.memory_gb * 1e9)
