"""Decoding images to upright pixels of 8 bits, with one channel or three."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from lamina.data.image_metadata import upright, without_metadata
from lamina.data.source import Pixels, Samples

PixelRange = Sequence[float]
"""The values that are black and white in an image of more than 8 bits."""

DEEP_TYPES = (np.uint16, np.int16, np.int32, np.float16, np.float32, np.float64)
_THUMBNAIL = 32
_BITS_PER_SAMPLE, _PLANAR = 258, 284
_OTHER_BYTE = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA", "RGBX")
    for order, other in (("B", "L"), ("L", "B"), ("N", "B" if np.little_endian else "L"))
} | {"LA;16B": "RGBA"}
"""Of 16-bit colour, Pillow keeps only the high bytes. For each of its layouts, one that gives the low ones."""


def decode_image(image: bytes | Image.Image | Samples, pixel_range: PixelRange | None = None) -> Pixels:
    """Raises OSError for a broken image."""
    return to_pixels(read_samples(image), pixel_range)


def decode_picture(image: bytes) -> Pixels | Image.Image:
    """As `decode_image`, but an ordinary JPEG stays in Pillow's memory, from where it is resized with no copy."""
    if image.startswith(b"\xff\xd8"):
        with contextlib.suppress(Exception):  # Odd metadata takes the long way.
            if (opened := Image.open(io.BytesIO(image))).mode in ("L", "RGB"):
                return upright(opened)
    return decode_image(image)


def read_samples(image: bytes | Image.Image | Samples) -> Samples:
    """Upright, and with the values as they are stored. Raises OSError for a broken image."""
    if isinstance(image, Image.Image):
        return _samples(image)
    if not isinstance(image, bytes):
        return image
    try:
        with Image.open(io.BytesIO(image)) as opened:
            return _samples(opened)
    except Exception:  # Pillow meets odd metadata with errors of any type.
        bare, about = without_metadata(image)
        with Image.open(io.BytesIO(bare)) as opened:
            return _samples(opened, about)


def to_pixels(samples: Samples, pixel_range: PixelRange | None = None) -> Pixels:
    """Scaled to 8 bits, and laid on white."""
    colour, alpha = split_alpha(samples)
    if colour.dtype == np.uint8:
        pass
    elif pixel_range:
        if np.isnan(colour).any():
            raise OSError("some of its values are NaN")
        black, white = pixel_range
        colour = np.rint(((colour.astype(np.float64) - black) * (255 / (white - black))).clip(0, 255))
    elif colour.dtype == np.uint16:
        colour = colour >> 8
    else:
        raise OSError(f"its {colour.dtype} values have no known range, since the data set has no `pixel_range`")
    if alpha is not None:
        colour = np.rint(255 - (255 - colour) * (alpha / np.float32(np.iinfo(alpha.dtype).max)))
    return colour.astype(np.uint8, copy=False)


def split_alpha(samples: Samples) -> tuple[Samples, Samples | None]:
    return (samples[..., :-1], samples[..., -1:]) if samples.shape[2] in (2, 4) else (samples, None)


def to_pillow(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def thumbnails(images: Sequence[Pixels], size: Sequence[int] | None) -> NDArray[np.uint8]:
    """`[images, height, width, 3]`. `size` is the images' own, if they share one."""
    height, width = (min(_THUMBNAIL, length) for length in size or (_THUMBNAIL, _THUMBNAIL))
    return np.stack([np.asarray(to_pillow(image).convert("RGB").resize((width, height))) for image in images])


def _samples(image: Image.Image, about: dict[str, Any] | None = None) -> Samples:
    # Loading forgets how the file is laid out.
    tiles = list(getattr(image, "tile", None) or ())
    layout = _layout(tiles[0]) if tiles else None
    most = tiles[0].args[-1] if tiles and tiles[0].codec_name.startswith("ppm") else None
    tags = getattr(image, "tag_v2", {})
    if isinstance(image, ImageFile.ImageFile) and image.mode in ("RGB", "RGBA") and tiles:
        if tags.get(_PLANAR) == 2 and tags[_BITS_PER_SAMPLE][0] == 16:
            raise OSError("its 16-bit colours lie in separate planes, which Pillow misreads; save it as PNG")
        if most == 65535 and tiles[0].codec_name == "ppm":
            tiles, layout = [tiles[0]._replace(codec_name="raw", args="RGB;16B")], "RGB;16B"
        if layout in _OTHER_BYTE:
            return _keyed(_deep_colour(image, tiles, layout, about), image.info.get("transparency"))
    turned, key = upright(image, about), image.info.get("transparency")
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        deep = np.atleast_3d(np.asarray(turned)).astype(np.uint16)
        # These files state their range, and Pillow has already stretched a PGM's to 16 bits.
        if layout == "I;12" or most not in (None, 65535):
            return (deep >> (4 if layout == "I;12" else 8)).astype(np.uint8)
        return _keyed(deep, key)
    if image.mode in ("I", "F"):
        return np.atleast_3d(np.asarray(turned))
    if layout in ("L;2", "L;4") and key is not None:
        # Pillow stretches these values to 8 bits, but not the key.
        return _keyed(np.atleast_3d(np.asarray(turned)), key * (85 if layout == "L;2" else 17))
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return np.atleast_3d(np.asarray(turned.convert(mode + "A" * image.has_transparency_data)))


def _layout(tile: Any) -> Any:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def _deep_colour(image: ImageFile.ImageFile, tiles: list[Any], layout: str, about: dict[str, Any] | None) -> Samples:
    if image.fp is None:
        raise OSError("its file is closed")
    image.fp.seek(0)
    content = image.fp.read()

    def read(as_layout: str) -> Samples:
        with Image.open(io.BytesIO(content)) as again:
            again.seek(image.tell())
            again.tile = [
                tile._replace(args=(as_layout, *tile.args[1:]) if isinstance(tile.args, tuple) else as_layout)
                for tile in tiles
            ]
            return np.asarray(upright(again, about), np.uint16)

    high, low = read(layout), read(_OTHER_BYTE[layout])
    return np.asarray(high << 8 | (low[..., [1, 1, 1, 3]] if layout == "LA;16B" else low))


def _keyed(samples: Samples, key: Any) -> Samples:
    """`key` is the one colour that is transparent, if there is one."""
    if key is None:
        return samples
    shown = (samples != np.array(key)).any(axis=2, keepdims=True)
    return np.concatenate([samples, (shown * np.iinfo(samples.dtype).max).astype(samples.dtype)], axis=2)
