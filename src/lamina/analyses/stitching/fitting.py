"""What every fit is given. A fit is a function from this to `stitchers.Fitted`."""

from dataclasses import dataclass

from lamina.analyses.stitching.pair import Pair
from lamina.analyses.stitching.rows import PairedRows
from lamina.analyses.stitching.settings import StitchOptions


@dataclass(frozen=True)
class Fitting:
    pair: Pair
    rows: PairedRows
    """Training rows: a fit has no way to reach others."""
    options: StitchOptions
    kernel: int = 1
