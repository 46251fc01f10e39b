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
        upright = ImageOps.exif_transpose(opened)
        if upright.mode.startswith("I;16"):
            # Pillow's own conversion clips 16-bit values to 255.
            return np.atleast_3d(np.asarray(np.asarray(upright) >> 8, dtype=np.uint8))
        grey = upright.mode in ("1", "L", "LA")
        return np.atleast_3d(np.asarray(upright.convert("L" if grey else "RGB")))
