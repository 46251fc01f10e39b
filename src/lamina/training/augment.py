"""Random changes to a batch of images, `[rows, channels, height, width]`, on the device where it is.

Each takes `chance`, `[rows, DRAWS]` of uniform numbers, so that a row's fate does not depend on how a batch is shared
among processes.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

DRAWS = 8


def crop(pixels: Tensor, chance: Tensor) -> Tensor:
    """Shift each image by up to an eighth of its size (4 pixels of 32), filling with the mean colour."""
    rows, _, height, width = pixels.shape
    dy, dx = max(1, height // 8), max(1, width // 8)
    row, y, x = (torch.arange(size, device=pixels.device) for size in (rows, height, width))
    ys = (chance[:, 0] * (2 * dy + 1)).long().clamp(max=2 * dy)[:, None, None] + y[:, None]
    xs = (chance[:, 1] * (2 * dx + 1)).long().clamp(max=2 * dx)[:, None, None] + x
    padded = pad(pixels, (dx, dx, dy, dy)).permute(0, 2, 3, 1)
    return padded[row[:, None, None], ys, xs].permute(0, 3, 1, 2).contiguous()


def flip(pixels: Tensor, chance: Tensor) -> Tensor:
    """Mirror each image, left to right, with probability one half."""
    return torch.where(chance[:, 0, None, None, None] < 0.5, pixels.flip(-1), pixels)
