"""Random changes to a batch of images, `[rows, channels, height, width]`."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def crop(pixels: Tensor, generator: torch.Generator) -> Tensor:
    """Shift each image by up to an eighth of its size (4 pixels of 32), filling with the mean colour."""
    rows, _, height, width = pixels.shape
    dy, dx = max(1, height // 8), max(1, width // 8)
    ys = torch.randint(2 * dy + 1, (rows, 1, 1), generator=generator) + torch.arange(height)[:, None]
    xs = torch.randint(2 * dx + 1, (rows, 1, 1), generator=generator) + torch.arange(width)
    padded = pad(pixels, (dx, dx, dy, dy)).permute(0, 2, 3, 1)
    return padded[torch.arange(rows)[:, None, None], ys, xs].permute(0, 3, 1, 2).contiguous()


def flip(pixels: Tensor, generator: torch.Generator) -> Tensor:
    """Mirror each image, left to right, with probability one half."""
    mirrored = torch.rand(len(pixels), 1, 1, 1, generator=generator) < 0.5
    return torch.where(mirrored.to(pixels.device), pixels.flip(-1), pixels)
