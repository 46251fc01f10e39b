"""How well stitched networks do on held-out rows, and how near their activations come to the top's own."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from lamina.analyses.stitching.moments import Moments
from lamina.analyses.stitching.pair import Cut, Pair, PairedBatch, samples_of
from lamina.analyses.stitching.spreads import Spreads
from lamina.analyses.stitching.stitchers import Fitted
from lamina.tasks.scoring import Tally
from lamina.tasks.task import Task


@dataclass(frozen=True)
class Outcome:
    """Of one cut."""

    error: float
    top_error: float
    penalty: float
    distance: float
    """‖stitched - own‖_F / ‖own - its mean‖_F: 0 for the top's own activations, and 1 for their mean."""
    cka: float
    """Between the two networks' activations, before the stitcher."""
    cka_debiased: float
    """The same with the unbiased HSIC, and without the first position of a language model's windows."""


@torch.no_grad()
def evaluate(
    pair: Pair,
    fitted: Fitted,
    task: Task,
    batches: Iterable[PairedBatch],
    *,
    windows: bool = False,
    spreads: Spreads | None = None,
) -> dict[Cut, Outcome]:
    """`windows` says that the rows are a language model's. `spreads` is fed along the way."""
    moments, deepest = Moments(pair, with_targets=True), max(pair.cuts, key=lambda cut: (cut.top, cut.bottom))
    later = Moments(pair, with_targets=True, skip_first=1) if windows else moments
    gaps: dict[Cut, Tensor | float] = dict.fromkeys(pair.cuts, 0.0)
    # Weighted sums of each batch's error and loss, for each cut and then the top: per-sample scores would grow.
    totals, samples = torch.zeros(2, len(pair.cuts) + 1, dtype=torch.float64), 0
    for batch in batches:
        scores = []
        for meeting in pair.meetings(batch):
            cut, own = meeting.cut, meeting.target
            for sums in {moments, later}:
                sums.add(meeting)
            stitched, top = fitted.stitchers[cut](meeting.source), fitted.tops.get(cut, pair.top)
            gaps[cut] += samples_of(stitched - own.hidden, own).square_().sum(dtype=torch.float64)
            if spreads:
                spreads.add_meeting(batch[1], meeting, stitched)
            scores.append(task.score(top, top.advance(own.holding(stitched), after=cut.top), batch[1]))
            if cut == deepest:
                rest = own
        tally, count = Tally(task), task.count(batch[1])
        scores.append(task.score(pair.top, pair.top.advance(rest, after=deepest.top), batch[1]))
        tally.add(batch[1], scores)
        if spreads:
            spreads.add_scores(batch[1], scores)
        metrics = tally.metrics()
        totals += count * torch.stack([torch.from_numpy(values) for values in (task.error(metrics), metrics["loss"])])
        samples += count
    # The largest of some NaN logits would pass for a prediction.
    if not totals.isfinite().all():
        raise FloatingPointError("a stitched network's loss is not finite; lower the stitching experiment's `lr`")
    *errors, top_error = (totals[0] / samples).tolist()
    outcomes = {}
    for cut, error in zip(pair.cuts, errors, strict=True):
        scatter = moments.scatter(cut)
        assert scatter.yy is not None
        distance = math.sqrt(gaps[cut] / spread) if (spread := float(scatter.yy.trace())) > 0 else math.nan
        outcomes[cut] = Outcome(error, top_error, error - top_error, distance, scatter.cka(), later.cka_debiased(cut))
    return outcomes
