"""Fits that go on from least squares to lower the top's own loss, by Adam with cosine decay (Bansal et al. 2021)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import nn

from lamina.analyses.stitching.least_squares import Fitting, least_squares
from lamina.analyses.stitching.pair import Cut
from lamina.analyses.stitching.stitchers import Fitted, trainable_copy
from lamina.models.layered import LayeredModel, batch_norms
from lamina.progress import counted
from lamina.tasks.task import Batch


def fit_task(fitting: Fitting) -> Fitted:
    """Only the stitchers learn."""
    return _descend(fitting, {})


def fit_fine_tune(fitting: Fitting) -> Fitted:
    """The top's layers above each cut learn too, in a copy. This is no longer stitching."""
    return _descend(fitting, {cut: trainable_copy(fitting.pair.top, cut.top) for cut in fitting.pair.cuts})


def fit_retrain(fitting: Fitting) -> Fitted:
    """Likewise from random weights, which is the paper's contrast. New BatchNorms have their statistics to learn."""
    fresh, depth = fitting.fresh, fitting.pair.top.depth
    assert fresh is not None
    if depth < fresh.depth:
        fresh.keep(range(1, depth + 1))
    tops = {cut: trainable_copy(fresh, cut.top) for cut in fitting.pair.cuts}
    return _descend(fitting, tops, [norm for top in tops.values() for norm in batch_norms(top)])


def _descend(fitting: Fitting, tops: Mapping[Cut, LayeredModel], norms: Sequence[nn.Module] = ()) -> Fitted:
    """Adam treats each weight on its own, so fitting all cuts together gives what fitting each alone would."""
    pair, rows, options = fitting.pair, fitting.rows, fitting.options
    stitchers = least_squares(pair, rows.in_order("least squares"), fitting.kernel)
    learning = nn.ModuleList([*stitchers.values(), *norms]).train()
    weights = [weight for weight in nn.ModuleList([learning, *tops.values()]).parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, options.lr, fused=True)
    steps = options.steps or rows.steps_in(options.epochs, options.batch_size)
    # A BatchNorm needs its whole batch at once.
    size = options.batch_size if any(pair.layouts(cut)[1].is_map for cut in pair.cuts) else rows.pass_size()
    for step, batch in enumerate(counted(rows.shuffled(steps, options.batch_size), "descent", steps)):
        optimiser.param_groups[0]["lr"] = options.lr * (1 + math.cos(math.pi * step / steps)) / 2
        for below, above in zip(*(_passes(one, size) for one in batch), strict=True):
            share = rows.task.count(above) / rows.task.count(batch[1])
            # For what the top's blocks need beside the activations, such as the mask.
            start = pair.top.embed(above.inputs)
            for cut, source in pair.sources((below, above)):
                top, state = tops.get(cut, pair.top), replace(start, hidden=stitchers[cut](source), layer=cut.top)
                # Cut by cut, so that only one pass of the top is held at a time.
                (share * rows.task.loss(top, top.advance(state, after=cut.top), above)).backward()
        optimiser.step()
        optimiser.zero_grad()
    learning.eval()
    return Fitted(stitchers, steps, tops)


def _passes(batch: Batch, size: int) -> Iterator[Batch]:
    for start in range(0, len(batch.sample_ids), size):
        part = slice(start, start + size)
        inputs = {name: value[part] for name, value in batch.inputs.items()}
        yield Batch(inputs, batch.labels[part], batch.sample_ids[part])
