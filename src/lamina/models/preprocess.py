"""From decoded images to a network's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from lamina.models.layered import Inputs


@dataclass(frozen=True)
class ImagePreprocess:
    """Resize to cover `size`, crop the centre, scale to [0, 1] and normalise."""

    size: tuple[int, int]
    """Height and width."""
    channels: int
    mean: float = 0.5
    std: float = 0.5

    def __call__(self, images: Sequence[NDArray[np.uint8]]) -> Inputs:
        pixels = torch.from_numpy(np.stack([self._fit(image) for image in images])).permute(0, 3, 1, 2)
        return {"pixels": (pixels.contiguous() / 255 - self.mean) / self.std}

    def example(self) -> Inputs:
        """Two rows of noise, for checking a model."""
        return self(list(np.random.default_rng(0).integers(0, 256, (2, *self.size, self.channels), dtype=np.uint8)))

    def _fit(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if pixels.shape == (*self.size, self.channels):
            return pixels
        image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
        image = ImageOps.fit(image.convert("L" if self.channels == 1 else "RGB"), self.size[::-1])
        return np.atleast_3d(np.asarray(image))
