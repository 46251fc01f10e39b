"""Fits that go on from least squares to lower the top's own loss, by Adam with cosine decay (Bansal et al. 2021)."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import nn

from lamina.models.layered import LayeredModel
from lamina.stitching.fitting import Fitting
from lamina.stitching.least_squares import least_squares
from lamina.stitching.pair import Cut
from lamina.stitching.stitchers import Fitted, trainable_copy


def fit_task(fitting: Fitting) -> Fitted:
    """Only the stitchers learn."""
    return _descend(fitting, {})


def fit_fine_tune(fitting: Fitting) -> Fitted:
    """The top's layers above each cut learn too, in a copy. This is the paper's contrast, and no longer stitching."""
    return _descend(fitting, {cut: trainable_copy(fitting.pair.top, cut.top) for cut in fitting.pair.cuts})


def _descend(fitting: Fitting, tops: Mapping[Cut, LayeredModel]) -> Fitted:
    """Adam treats each weight on its own, so fitting all cuts together gives what fitting each alone would."""
    pair, rows, options = fitting.pair, fitting.rows, fitting.options
    stitchers = least_squares(pair, rows.in_order(), fitting.kernel)
    learning = nn.ModuleList(stitchers.values()).train()
    weights = [
        weight for module in (learning, *tops.values()) for weight in module.parameters() if weight.requires_grad
    ]
    optimiser = torch.optim.Adam(weights, options.lr, fused=True)
    steps = options.steps or rows.steps_in(options.epochs, options.batch_size)
    for step, batch in enumerate(rows.shuffled(steps, options.batch_size)):
        optimiser.param_groups[0]["lr"] = options.lr * (1 + math.cos(math.pi * step / steps)) / 2
        # For what the top's blocks need beside the activations, such as the mask.
        start = pair.top.embed(batch[1].inputs)
        for cut, source in pair.sources(batch):
            top, state = tops.get(cut, pair.top), replace(start, hidden=stitchers[cut](source), layer=cut.top)
            # Cut by cut, so that only one pass of the top is held at a time.
            rows.task.loss(top, top.advance(state, after=cut.top), batch[1]).backward()
        optimiser.step()
        optimiser.zero_grad()
        fitting.progress(step + 1, steps)
    learning.eval()
    return Fitted(stitchers, steps, tops)
