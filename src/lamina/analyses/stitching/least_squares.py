"""The affine map that best turns the bottom's activations into the top's (Csiszárik et al. 2021)."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import nn

from lamina.analyses.stitching.moments import Moments, Scatter
from lamina.analyses.stitching.pair import Cut, Pair, PairedBatch
from lamina.analyses.stitching.rows import PairedRows
from lamina.analyses.stitching.settings import StitchOptions
from lamina.analyses.stitching.stitchers import Affine, Fitted, make_stitcher
from lamina.errors import notify
from lamina.models.layered import LayeredModel

# A direction with under a millionth of the largest one's spread holds little but float32 rounding.
_RELATIVE_VARIANCE_FLOOR = 1e-12
# The error on new rows grows by about width / (samples - width), which is a third here.
_SAMPLES_PER_COLUMN = 4


@dataclass(frozen=True)
class Fitting:
    """What every fit is given. A fit is a function from this to `Fitted`."""

    pair: Pair
    rows: PairedRows
    """Training rows: a fit has no way to reach others."""
    options: StitchOptions
    kernel: int = 1
    fresh: LayeredModel | None = None
    """The top with random weights, for a fit that starts it afresh."""


def fit_least_squares(fitting: Fitting) -> Fitted:
    return Fitted(least_squares(fitting.pair, fitting.rows.in_order("least squares"), fitting.kernel))


@torch.no_grad()
def least_squares(pair: Pair, batches: Iterable[PairedBatch], kernel: int = 1) -> dict[Cut, nn.Module]:
    """A stitcher for each cut, from one pass over the rows. A larger kernel is zero but for its centre."""
    moments = Moments(pair)
    for batch in batches:
        for meeting in pair.meetings(batch):
            moments.add(meeting)
    stitchers, scarce = {}, []
    for cut in pair.cuts:
        scatter = moments.scatter(cut)
        stitchers[cut] = make_stitcher(_solve(scatter), is_map=pair.layouts(cut)[1].is_map, kernel=kernel)
        if scatter.count < _SAMPLES_PER_COLUMN * len(scatter.xx):
            scarce.append(f"{scatter.count} samples for the {len(scatter.xx)} columns of layer {cut.bottom}")
    if scarce:
        problem = f"a stitcher is fitted on only {scarce[-1]}, so much of its penalty may be noise"
        notify(f"{problem}; raise `max_rows`, or train the top on more")
    return stitchers


def _solve(scatter: Scatter) -> Affine:
    """Of all the maps that give the least ‖XW + b - Y‖², the one with the least norm."""
    weight = torch.linalg.pinv(scatter.xx, rtol=_RELATIVE_VARIANCE_FLOOR, hermitian=True) @ scatter.xy
    # Wᵀ XᵀX W = Wᵀ XᵀY at the solution.
    spreads = scatter.xx.diagonal(), (weight * scatter.xy).sum(dim=0)
    return Affine(weight, scatter.mean_x, scatter.mean_y, *(spread.clamp(min=0) / scatter.count for spread in spreads))
