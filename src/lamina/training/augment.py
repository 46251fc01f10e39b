"""Random changes to a batch of images, `[rows, channels, height, width]`, on the device where it is.

Each takes `chance`, `[rows, DRAWS]` of uniform numbers on the host, so that a row's fate does not depend on how a batch
is shared among processes, and the `Range` of the pixels. What a move uncovers is filled with the mean colour.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from lamina.tasks.examples import to_device

DRAWS = 8
ROTATION = 15
"""The most, in degrees."""
LEAST_AREA = 0.2
RAND_OPERATIONS, RAND_MAGNITUDE = 2, 9 / 30


@dataclass(frozen=True)
class Range:
    """What black and white are after preprocessing, each `[channels, 1, 1]`."""

    black: Tensor
    white: Tensor


def crop(pixels: Tensor, chance: Tensor, _: Range) -> Tensor:
    """Shift each image by up to an eighth of its size (4 pixels of 32)."""
    rows, __, height, width = pixels.shape
    dy, dx, chance = max(1, height // 8), max(1, width // 8), to_device(chance, pixels.device)
    row, y, x = (torch.arange(size, device=pixels.device) for size in (rows, height, width))
    ys = (chance[:, 0] * (2 * dy + 1)).long().clamp(max=2 * dy)[:, None, None] + y[:, None]
    xs = (chance[:, 1] * (2 * dx + 1)).long().clamp(max=2 * dx)[:, None, None] + x
    padded = pad(pixels, (dx, dx, dy, dy)).permute(0, 2, 3, 1)
    return padded[row[:, None, None], ys, xs].permute(0, 3, 1, 2).contiguous()


def flip(pixels: Tensor, chance: Tensor, _: Range) -> Tensor:
    """Mirror each image, left to right, with probability one half."""
    x = torch.arange(pixels.shape[3], device=pixels.device)
    sources = torch.where(to_device(chance, pixels.device)[:, 0, None, None, None] < 0.5, x.flip(0), x)
    return torch.gather(pixels, 3, sources.expand_as(pixels), out=torch.empty_like(pixels))


def rotate(pixels: Tensor, chance: Tensor, _: Range) -> Tensor:
    """Turn each image about its centre, by up to `ROTATION` either way."""
    return _warp(pixels, [_turn(ROTATION * (2 * draw - 1)) for draw in chance[:, 0].tolist()])


def zoom(pixels: Tensor, chance: Tensor, _: Range) -> Tensor:
    """Enlarge a part of each image to fill it: at least `LEAST_AREA` of it, with its sides' ratio off by up to 4/3."""
    area = LEAST_AREA + (1 - LEAST_AREA) * chance[:, 0]
    stretch = (4 / 3) ** (2 * chance[:, 1] - 1)
    sides = torch.stack([area * stretch, area / stretch], dim=1).sqrt().clamp(max=1)
    centres = (1 - sides) * (2 * chance[:, 2:4] - 1)
    theta = to_device(torch.cat([torch.diag_embed(sides), centres[..., None]], dim=2), pixels.device)
    # Nothing turns, so one row and one column give the whole grid.
    rows, __, height, width = pixels.shape
    xs = affine_grid(theta, [rows, 1, 1, width], align_corners=False)[..., 0]
    ys = affine_grid(theta, [rows, 1, height, 1], align_corners=False)[..., 1]
    grid = torch.stack(torch.broadcast_tensors(xs, ys), dim=-1)
    return grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def colour(pixels: Tensor, chance: Tensor, span: Range) -> Tensor:
    """SimCLR's distortion at half strength (Chen et al. 2020): four images in five are jittered, one in five greyed.

    Brightness, contrast and saturation change by up to 40%, and the hue by a turn about grey of up to a tenth.
    """
    draws = to_device(chance, pixels.device)[:, :, None, None, None].unbind(dim=1)
    brightness, contrast, saturation, hue = ((2 * draw - 1) * (draws[4] < 0.8) for draw in draws[:4])
    extent = span.white - span.black
    images = ((pixels - span.black) / extent * (1 + 0.4 * brightness)).clamp(0, 1)
    images = torch.lerp(images, _grey(images).mean(dim=(2, 3), keepdim=True), -0.4 * contrast).clamp(0, 1)
    if pixels.shape[1] == 3:
        images = torch.lerp(images, _grey(images), -0.4 * saturation).clamp(0, 1)
        level, angle = images.mean(dim=1, keepdim=True), 0.2 * math.pi * hue
        across = (images.roll(1, dims=1) - images.roll(-1, dims=1)) / math.sqrt(3)
        images = (level + (images - level) * angle.cos() + across * angle.sin()).clamp(0, 1)
        images = torch.where(draws[5] < 0.2, _grey(images), images)
    return span.black + extent * images


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(dim=1, keepdim=True)
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def randaugment(pixels: Tensor, chance: Tensor, span: Range) -> Tensor:
    """RandAugment (Cubuk et al. 2020), with torchvision's operations and default strength.

    torchvision's own class draws once for a whole batch. Here each image draws, and those that drew alike go together.
    """
    pixels, operations = pixels.clone(), _operations(span)
    for turn in range(RAND_OPERATIONS):
        choices = (chance[:, turn].double() * 2 * len(operations)).long()
        for choice in choices.unique().tolist():
            rows = to_device((choices == choice).nonzero()[:, 0], pixels.device)
            changed = operations[choice // 2](pixels.index_select(0, rows), RAND_MAGNITUDE * (-1) ** choice)
            pixels.index_copy_(0, rows, changed)
    return pixels


_Operation = Callable[[Tensor, float], Tensor]
"""From images and a strength between -1 and 1."""
_Move = list[list[float]]
"""`[2, 3]`: where a pixel comes from, given its x and y from the centre, in pixels."""


def _operations(span: Range) -> list[_Operation]:
    from torchvision.transforms.v2 import functional as vision

    def in_colour(change: _Operation) -> _Operation:
        black, extent = span.black, span.white - span.black
        return lambda pixels, strength: black + extent * change(((pixels - black) / extent).clamp(0, 1), strength)

    colours: list[_Operation] = [
        lambda images, strength: vision.adjust_brightness(images, 1 + 0.9 * strength),
        lambda images, strength: vision.adjust_saturation(images, 1 + 0.9 * strength),
        lambda images, strength: vision.adjust_contrast(images, 1 + 0.9 * strength),
        lambda images, strength: vision.adjust_sharpness(images, 1 + 0.9 * strength),
        lambda images, strength: vision.posterize(images, 8 - round(4 * abs(strength))),
        lambda images, strength: vision.solarize(images, 1 - abs(strength)),
        lambda images, _: vision.autocontrast(images),
        lambda images, _: vision.equalize(images),
    ]
    return [
        lambda pixels, _: pixels,
        lambda pixels, strength: _warp(pixels, [[[1, 0.3 * strength, 0], [0, 1, 0]]]),
        lambda pixels, strength: _warp(pixels, [[[1, 0, 0], [0.3 * strength, 1, 0]]]),
        lambda pixels, strength: _warp(pixels, [[[1, 0, round(0.45 * strength * pixels.shape[3])], [0, 1, 0]]]),
        lambda pixels, strength: _warp(pixels, [[[1, 0, 0], [0, 1, round(0.45 * strength * pixels.shape[2])]]]),
        lambda pixels, strength: _warp(pixels, [_turn(30 * strength)]),
        *map(in_colour, colours),
    ]


def _turn(degrees: float) -> _Move:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [[cos, -sin, 0], [sin, cos, 0]]


def _warp(pixels: Tensor, moves: list[_Move]) -> Tensor:
    """One move for each image, or one for all."""
    rows, _, height, width = pixels.shape
    # The grid runs from -1 to 1 along both sides, which would skew a turn of an image that is not square.
    half = torch.tensor([width / 2, height / 2, 1])
    theta = to_device(torch.tensor(moves) * half / half[:2, None], pixels.device).expand(rows, 2, 3)
    return grid_sample(pixels, affine_grid(theta, list(pixels.shape), align_corners=False), align_corners=False)
