"""`analyses.lens`."""

from typing import Any

from lamina.study.schema.base import SMOKE_STEPS, Count, Natural, Settings
from lamina.study.specs import CacheSpec

MOST_TOKENS, MOST_ROWS = 40_000, 4_000


class Lens(Settings):
    """The tuned lens: an affine translator for each layer of the frozen model. See [lens.md](lens.md)."""

    max_rows: Count | None = None
    """About this many training rows, or tokens, are fitted on. Unset: 4,000 rows, or 40,000 tokens."""
    steps: Natural = 100
    """Updates that lower the KL divergence from the last layer. With 0, the translators are those of least squares."""
    batch_size: Count = 128
    """Rows, or tokens, in one update."""

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"steps": min(self.steps, SMOKE_STEPS)}

    def unused(self) -> set[str]:
        return set() if self.steps else {"batch_size"}


class LensSpec(CacheSpec):
    """`cache` picks the scored rows, and `trained_on` those that may be fitted on."""

    options: Lens
