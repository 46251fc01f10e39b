"""The maps between two networks, each made from the affine map that least squares found."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from lamina.analyses.stitching.pair import Cut
from lamina.models.layered import LayeredModel


@dataclass(frozen=True)
class Affine:
    """y = (x - mean_x) weight + mean_y, with the variance of each column of x and of y. All are float64."""

    weight: Tensor
    mean_x: Tensor
    mean_y: Tensor
    variance_x: Tensor
    variance_y: Tensor


@dataclass(frozen=True)
class Fitted:
    """What a fit gives. All modules are in evaluation mode."""

    stitchers: Mapping[Cut, nn.Module]
    steps: int = 0
    tops: Mapping[Cut, LayeredModel] = field(default_factory=dict)
    """Where the top was trained too, each cut's own copy of it."""


class _SettledNorm(nn.BatchNorm2d):
    """The bottom is frozen, so the statistics of all the rows hold throughout, and a batch's would only add noise."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def make_stitcher(start: Affine, *, is_map: bool, kernel: int = 1) -> nn.Module:
    """Before a CNN, BatchNorm, a convolution and BatchNorm; else one linear map on every token. Both equal `start`."""
    return (_convolution(start, kernel) if is_map else _linear(start)).eval()


@torch.no_grad()
def _linear(start: Affine) -> nn.Module:
    linear = nn.Linear(len(start.mean_x), len(start.mean_y), device=start.weight.device)
    linear.weight.copy_(start.weight.T)
    linear.bias.copy_(start.mean_y - start.mean_x @ start.weight)
    return linear


@torch.no_grad()
def _convolution(start: Affine, kernel: int) -> nn.Module:
    """The convolution works between unit variances, so one learning rate suits activations of any size."""
    (inputs, outputs), device = start.weight.shape, start.weight.device
    before, after = _SettledNorm(inputs, device=device), nn.BatchNorm2d(outputs, device=device)
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, device=device)
    spread_x, spread_y = (start.variance_x + before.eps).sqrt(), (start.variance_y + after.eps).sqrt()
    convolution.weight.zero_()
    convolution.weight[:, :, kernel // 2, kernel // 2] = (start.weight * spread_x[:, None] / spread_y).T
    inner = start.variance_y / spread_y**2
    before.load_state_dict({"running_mean": start.mean_x, "running_var": start.variance_x}, strict=False)
    gain = spread_y * (inner + after.eps).sqrt()
    after.load_state_dict({"running_var": inner, "weight": gain, "bias": start.mean_y}, strict=False)
    return nn.Sequential(before, convolution, after)


def trainable_copy(top: LayeredModel, after: int) -> LayeredModel:
    """With its own weights above layer `after`. Those of the blocks up to there are never used, and so stay shared."""
    if top.dtype != torch.float32:
        top.require("training")
    shared = {id(weight): weight for block in top.blocks[:after] for weight in block.parameters()}
    own = copy.deepcopy(top, dict(shared))
    for weight in own.parameters():
        weight.requires_grad_(id(weight) not in shared)
    return own
