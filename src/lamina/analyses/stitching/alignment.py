"""Bringing the bottom's positions to where the top has its own. Nothing here is fitted."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.layered import Inputs, LayeredModel, State
from lamina.models.preprocess import Preprocess

Span = tuple[float, float]
View = tuple[Span, Span]
"""The part of an image that a network is shown: down and across, each from and to a share of the side."""
WHOLE: View = ((0.0, 1.0), (0.0, 1.0))

_PROBE_SIDE = 256


@dataclass(frozen=True)
class Layout:
    """Where the positions of a state lie."""

    grid: tuple[int, int] | None = None
    """None for text, and for one vector."""
    prefix: int = 0
    is_map: bool = False
    view: View = WHOLE


def patch_grid(model: LayeredModel, inputs: Inputs) -> tuple[int, int] | None:
    """Of a transformer on images: the size of the convolution's output from which its embedding makes tokens."""
    sizes: list[tuple[int, int]] = []

    def note(_: nn.Module, __: Any, output: Tensor) -> None:
        sizes.append((output.shape[-2], output.shape[-1]))

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.Conv2d):
                hooks.enter_context(module.register_forward_hook(note))
        patches = model.embed(inputs).positions.shape[1] - model.prefix_tokens
    return next((size for size in sizes if size[0] * size[1] == patches), None)


def views_of(bottom: Preprocess, top: Preprocess, image_size: list[int] | None) -> tuple[View, View]:
    """For images of this height and width; or for square ones, if they differ in size."""
    height, width = (round(_PROBE_SIDE * side / min(image_size or [1])) for side in image_size or (1, 1))
    below, above = (_view(preprocess, height, width) for preprocess in (bottom, top))
    # Nearer than this, they differ by the rounding of sizes and of the probe's pixels.
    return (WHOLE, WHOLE) if np.allclose(below, above, atol=0.01, rtol=0) else (below, above)


def _view(preprocess: Preprocess, height: int, width: int) -> View:
    """Processors crop in many ways, so it is read off images whose brightness tells the place."""
    down, across = np.meshgrid(*((np.arange(side) + 0.5) / side for side in (height, width)), indexing="ij")
    probes = [np.rint(255 * shares).astype(np.uint8)[..., None] for shares in (down * 0, down * 0 + 1, down, across)]
    black, white, *ramps = preprocess(probes)["pixels"][:, 0].double().numpy()
    rows, columns = ((ramp - black.mean()) / (white - black).mean() for ramp in ramps)
    return _ends(rows.mean(axis=1)), _ends(columns.mean(axis=0))


def _ends(places: Any) -> Span:
    slope, start = np.polyfit((np.arange(len(places)) + 0.5) / len(places), places, 1)
    return float(start), float(start + slope)


def aligned(state: State, own: Layout, wanted: Layout) -> Tensor:
    """`state.hidden` with its own width, at the wanted positions.

    Places in the image are resampled bilinearly. Prefix tokens stay if both have as many; otherwise each is the first
    one, which is the class token, or failing that the mean over places.
    """
    if own == wanted:
        return state.hidden
    if own.grid is None or wanted.grid is None:
        raise InputError("the two networks have other positions, and one has no grid over the image to resample")
    prefix, places = state.positions[:, : own.prefix], state.positions[:, own.prefix :]
    if own.prefix != wanted.prefix:
        prefix = (prefix[:, :1] if own.prefix else places.mean(dim=1, keepdim=True)).expand(-1, wanted.prefix, -1)
    grid = places.mT.unflatten(2, own.grid)
    if (own.grid, own.view) != (wanted.grid, wanted.view):
        sides = zip(own.grid, own.view, wanted.grid, wanted.view, strict=True)
        down, across = (_resampling(*side, grid.device) for side in sides)
        grid = down @ grid @ across.T
    return grid.contiguous() if wanted.is_map else torch.cat([prefix, grid.flatten(2).mT], dim=1)


@functools.cache
def _resampling(count: int, span: Span, new_count: int, new_span: Span, device: torch.device) -> Tensor:
    """`[new_count, count]`: a triangle filter as wide as the coarser grid's cells. Beyond `span`, its edge repeats."""
    step, new_step = (span[1] - span[0]) / count, (new_span[1] - new_span[0]) / new_count
    centres = span[0] + step * (np.arange(count) + 0.5)
    new_centres = (new_span[0] + new_step * (np.arange(new_count) + 0.5)).clip(centres[0], centres[-1])
    weights = (1 - np.abs(new_centres[:, None] - centres) / max(step, new_step)).clip(min=0)
    return torch.tensor(weights / weights.sum(axis=1, keepdims=True), dtype=torch.float32, device=device)
