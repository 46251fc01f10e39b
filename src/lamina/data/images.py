"""Decoding images to upright pixels with one channel or three."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from lamina.data.source import Pixels


def decode_image(image: bytes | Pixels) -> Pixels:
    """Raises OSError for a broken image."""
    if not isinstance(image, bytes):
        return image
    with Image.open(io.BytesIO(image)) as opened:
        return upright_pixels(opened)


def has_varied_alpha(image: bytes | Pixels) -> bool:
    """Whether dropping the transparency may lose part of the picture."""
    if not isinstance(image, bytes):
        return False
    with Image.open(io.BytesIO(image)) as opened:
        return opened.has_transparency_data and bool(np.ptp(np.asarray(opened.convert("RGBA").getchannel("A"))))


def upright_pixels(image: Image.Image) -> Pixels:
    upright = ImageOps.exif_transpose(image)
    # Pillow's own conversion clips deeper values to 255.
    if upright.mode.startswith("I;16") or (upright.mode == "I" and image.format == "PPM"):
        return np.atleast_3d(np.asarray(np.asarray(upright) >> 8, dtype=np.uint8))
    if upright.mode in ("I", "F"):
        raise OSError("its 32-bit values have no known range, so save it with 8 or 16 bits")
    grey = upright.mode in ("1", "L", "LA")
    return np.atleast_3d(np.asarray(upright.convert("L" if grey else "RGB")))


def thumbnails(images: Sequence[Pixels], size: Sequence[int] | None, side: int = 32) -> NDArray[np.uint8]:
    """`[images, height, width, 3]`, at most `side` each way. `size` is the images' own, if they share one."""
    height, width = (min(side, length) for length in size or (side, side))
    opened = (Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image) for image in images)
    return np.stack([np.asarray(image.convert("RGB").resize((width, height))) for image in opened])
