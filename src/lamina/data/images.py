"""Decoding images to upright pixels with one channel or three."""

import io

import numpy as np
from PIL import Image, ImageOps

from lamina.data.source import Pixels


def decode_image(image: bytes | Pixels) -> Pixels:
    """Raises OSError for a broken image."""
    if not isinstance(image, bytes):
        return image
    with Image.open(io.BytesIO(image)) as opened:
        return upright_pixels(opened)


def upright_pixels(image: Image.Image) -> Pixels:
    upright = ImageOps.exif_transpose(image)
    # Pillow's own conversion clips deeper values to 255.
    if upright.mode.startswith("I;16") or (upright.mode == "I" and image.format == "PPM"):
        return np.atleast_3d(np.asarray(np.asarray(upright) >> 8, dtype=np.uint8))
    if upright.mode in ("I", "F"):
        raise OSError("its 32-bit values have no known range, so save it with 8 or 16 bits")
    grey = upright.mode in ("1", "L", "LA")
    return np.atleast_3d(np.asarray(upright.convert("L" if grey else "RGB")))
