"""One input, in any form that a caller may give a predictor, as the run would have read it."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lamina.data.images import DEEP_TYPES, PixelRange, decode_image
from lamina.data.sounds import SoundError, Wave, as_wav, decode_clip
from lamina.errors import InputError
from lamina.models.preprocess import Pixels
from lamina.models.waves import Waves


def check_text(item: Any, number: int, *, pair: bool) -> None:
    parts = item if pair and isinstance(item, tuple | list) else [item]
    if len(parts) != 1 + pair or not all(isinstance(part, str) for part in parts):
        raise InputError(f"input {number} must be {'a pair of texts' if pair else 'a text'}, not {item!r:.80}")


def words_of(item: Any, number: int) -> list[str]:
    """A text is not split here, since only the data shows where its words end, as before a comma."""
    words = list(item) if isinstance(item, tuple | list | np.ndarray) else []
    if not words or not all(isinstance(word, str) for word in words):
        raise InputError(f"input {number} must be a sentence as a list of its words, not {item!r:.80}")
    return words


def wave_of(item: Any, number: int, waves: Waves, max_seconds: float | None) -> Wave:
    try:
        content = Path(item).read_bytes() if isinstance(item, str | os.PathLike) else as_wav(item)
        wave = decode_clip(content, max_seconds).at(waves.rate)
    except (SoundError, OSError) as error:
        raise InputError(f"input {number}: {error}") from error
    if not waves.takes(np.array([len(wave)])).all():
        raise InputError(f"input {number}: {waves.refusal(len(wave))}")
    return wave


def pixels_of(item: Any, number: int, pixel_range: PixelRange | None) -> Pixels:
    try:
        if isinstance(item, str | os.PathLike):
            return decode_image(Path(item).read_bytes(), pixel_range)
        if isinstance(item, Image.Image):
            return decode_image(item, pixel_range)
        return decode_image(_array(item, number, deep=bool(pixel_range)), pixel_range)
    except OSError as error:
        raise InputError(f"input {number} cannot be read as an image: {error}") from error


def _array(item: Any, number: int, *, deep: bool) -> NDArray[Any]:
    pixels, kinds = np.asarray(item), (np.uint8, *(DEEP_TYPES if deep else ()))
    if pixels.dtype not in kinds or not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        wanted = "a path, a PIL image, or uint8 of [height, width] or [height, width, 1 or 3]"
        problem = f"input {number} is {pixels.dtype} of {list(pixels.shape)}"
        raise InputError(f"{problem}; give a list of images, each {wanted}. They are scaled and normalised for you")
    return np.atleast_3d(pixels)
