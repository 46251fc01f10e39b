"""From decoded images to a network's input: the host fits them to size in 8 bits, and the device scales them."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch.nn.functional import interpolate
from torch.utils.dlpack import from_dlpack

from lamina.errors import InputError
from lamina.models.layered import Inputs
from lamina.study.schema.model import Preprocessing

Pixels = NDArray[np.uint8]
"""`[height, width, channels]`."""
Picture = Pixels | Image.Image


class Preprocess(Protocol):
    def __call__(self, rows: Sequence[Any], /) -> Inputs:
        """From images, it holds `pixels`, `[rows, channels, height, width]`. For sound, see `Waves`."""

    def example(self) -> Inputs:
        """Two rows of noise, for checking a model."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class Scaling:
    """From `pixels` of 8 bits to (pixels / white - mean) / std, on the device where they are. Padding becomes 0."""

    white: float
    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, inputs: Inputs) -> Inputs:
        pixels = inputs["pixels"].to(torch.float32, copy=True)
        # Even `white` is a tensor, because a GPU rounds otherwise when it divides by a plain number.
        white, mean, std = (
            torch.tensor(values, dtype=torch.float32).view(-1, 1, 1).to(pixels.device, non_blocking=True)
            for values in (self.white, self.mean, self.std)
        )
        scaled = {"pixels": pixels.div_(white).sub_(mean).div_(std)}
        if (mask := inputs.get("pixel_mask")) is not None:
            scaled = {"pixels": pixels.masked_fill_(mask[:, None] == 0, 0), "pixel_mask": mask.long()}
        return {**inputs, **scaled}


class Staged(ABC):
    """A `Preprocess` that can also be done in two stages, so that only a quarter of the bytes cross to a GPU."""

    channels: int

    @abstractmethod
    def __call__(self, images: Sequence[Pixels]) -> Inputs: ...

    @abstractmethod
    def fit(self, images: Iterable[Picture], *, quick: bool = False) -> Inputs:
        """The first stage. With `quick`, the pixels may differ by rounding."""

    @property
    @abstractmethod
    def scaling(self) -> Scaling:
        """The second."""

    def is_separable(self) -> bool:
        """Whether the two stages give what a call does. A subclass, or a model's own processor, may do more."""
        images = noise(48, 64, self.channels)
        whole, staged = self(images), self.scaling(self.fit(images))
        return whole.keys() == staged.keys() and all(torch.equal(whole[name], staged[name]) for name in whole)


@dataclass(frozen=True)
class ImagePreprocess(Staged):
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
        return self.scaling(self.fit(images))

    def fit(self, images: Iterable[Picture], *, quick: bool = False) -> Inputs:
        fit = self._fit_quickly if quick and self.interpolation in ("bilinear", "bicubic") else self._fit
        pixels = torch.from_numpy(np.array([fit(image).transpose(2, 0, 1) for image in images]))
        # Grey images count as channels last. The layout picks a convolution's kernel, and so its rounding.
        return {"pixels": pixels[:, 0, :, :, None].permute(0, 3, 1, 2) if self.channels == 1 else pixels}

    @property
    def scaling(self) -> Scaling:
        return Scaling(255, self.mean, self.std)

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

    def _cover(self, image: Image.Image) -> tuple[tuple[int, int], tuple[slice, slice]]:
        """With `crop`: the height and width to resize to, and the part that is then kept."""
        height, width = self._resized
        if not self.squash and height * image.width > width * image.height:
            width = int(height * image.width / image.height)
        elif not self.squash:
            height = int(width * image.height / image.width)
        return (height, width), _centre((height, width), self.size)

    def _fit(self, picture: Picture) -> Pixels:
        if (
            isinstance(picture, np.ndarray)
            and picture.shape == (*self.size, self.channels)
            and self._resized == self.size
        ):
            return picture
        image, method = as_image(picture, self.channels), Image.Resampling[self.interpolation.upper()]
        if self.crop is None:
            return np.atleast_3d(np.asarray(ImageOps.fit(image, self.size[::-1], method)))
        size, (rows, columns) = self._cover(image)
        image = image.resize(size[::-1], method).crop((columns.start, rows.start, columns.stop, rows.stop))
        return np.atleast_3d(np.asarray(image))

    def _fit_quickly(self, picture: Picture) -> Pixels:
        """torch has Pillow's filters, at several times its speed. It cannot crop between two pixels."""
        image = as_image(picture, self.channels)
        pixels, size, kept = _tensor(image), self.size, (slice(None), slice(None))
        if self.crop is None:
            scale = min(image.height / size[0], image.width / size[1])
            pixels = pixels[_centre(image.size[::-1], [max(1, round(side * scale)) for side in size])]
        else:
            size, kept = self._cover(image)
        resized = interpolate(pixels[None].permute(0, 3, 1, 2), size, mode=self.interpolation, antialias=True)
        return resized[0].permute(1, 2, 0).numpy()[kept][:, :, : self.channels]


def _centre(whole: Sequence[int], part: Sequence[int]) -> tuple[slice, slice]:
    top, left = round((whole[0] - part[0]) / 2), round((whole[1] - part[1]) / 2)
    return slice(top, top + part[0]), slice(left, left + part[1])


def _tensor(image: Image.Image) -> torch.Tensor:
    """`[height, width, channels]`, perhaps with a spare fourth. NumPy's copy would hold the interpreter's lock."""
    if image.mode == "RGB":
        # Pillow shares no image that it has spread over several blocks of memory.
        with contextlib.suppress(ValueError):
            return from_dlpack(pa.array(image).values).view(image.height, image.width, 4)
    return torch.from_numpy(np.atleast_3d(np.array(image)))


def as_image(picture: Picture, channels: int) -> Image.Image:
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture[:, :, 0] if picture.shape[2] == 1 else picture)
    mode = "L" if channels == 1 else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def noise(height: int, width: int, channels: int) -> list[Pixels]:
    return list(np.random.default_rng(0).integers(0, 256, (2, height, width, channels), dtype=np.uint8))
