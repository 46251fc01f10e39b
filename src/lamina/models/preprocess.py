"""From decoded images to a network's input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from lamina.errors import InputError
from lamina.models.layered import Inputs
from lamina.study.schema.model import Preprocessing

Pixels = NDArray[np.uint8]
"""`[height, width, channels]`."""


class Preprocess(Protocol):
    def __call__(self, images: Sequence[Pixels]) -> Inputs:
        """Holds `pixels`, `[rows, channels, height, width]`."""

    def example(self) -> Inputs:
        """Two rows of noise, for checking a model."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class ImagePreprocess:
    """Resize to cover `size`, crop the centre, scale to [0, 1] and normalise."""

    size: tuple[int, int]
    """Height and width."""
    channels: int
    mean: Sequence[float] = (0.5,)
    std: Sequence[float] = (0.5,)
    crop: float | None = None
    """The share of the resized side that is kept. If set, sizes are rounded as timm and torchvision round them."""
    interpolation: str = "bicubic"
    squash: bool = False
    """Resize without keeping the proportions."""

    def __post_init__(self) -> None:
        if {len(self.mean), len(self.std)} - {1, self.channels}:
            raise InputError(f"`preprocess.mean` and `std` need one value, or one for each of {self.channels} channels")

    def overridden(self, settings: Preprocessing) -> Self:
        given = settings.model_dump(exclude_none=True, exclude={"prompt"})
        given["size"] = settings.height_and_width or self.size
        return replace(self, **given)

    def __call__(self, images: Sequence[Pixels]) -> Inputs:
        pixels = torch.from_numpy(np.stack([self._fit(image) for image in images])).permute(0, 3, 1, 2)
        mean, std = (torch.tensor(values)[:, None, None] for values in (self.mean, self.std))
        return {"pixels": (pixels.contiguous() / 255 - mean) / std}

    def example(self) -> Inputs:
        return self(noise(*self.size, self.channels))

    def describe(self) -> str:
        height, width = self._resized
        return (
            f"Images in {'grey' if self.channels == 1 else 'RGB'}, resized ({self.interpolation}) to "
            f"{'' if self.squash else 'cover '}{height} × {width}, cropped at the centre to {self.size[0]} × "
            f"{self.size[1]}, scaled to [0, 1], less the mean {list(self.mean)}, over {list(self.std)}."
        )

    @property
    def _resized(self) -> tuple[int, int]:
        height, width = (math.floor(side / (self.crop or 1)) for side in self.size)
        return height, width

    def _fit(self, pixels: Pixels) -> Pixels:
        if pixels.shape == (*self.size, self.channels) and self._resized == self.size:
            return pixels
        image, method = as_image(pixels, self.channels), Image.Resampling[self.interpolation.upper()]
        if self.crop is None:
            return np.atleast_3d(np.asarray(ImageOps.fit(image, self.size[::-1], method)))
        height, width = self._resized
        if not self.squash and height * image.width > width * image.height:
            width = int(height * image.width / image.height)
        elif not self.squash:
            height = int(width * image.height / image.width)
        top, left = round((height - self.size[0]) / 2), round((width - self.size[1]) / 2)
        image = image.resize((width, height), method).crop((left, top, left + self.size[1], top + self.size[0]))
        return np.atleast_3d(np.asarray(image))


def as_image(pixels: Pixels, channels: int) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).convert("L" if channels == 1 else "RGB")


def noise(height: int, width: int, channels: int) -> list[Pixels]:
    return list(np.random.default_rng(0).integers(0, 256, (2, height, width, channels), dtype=np.uint8))
