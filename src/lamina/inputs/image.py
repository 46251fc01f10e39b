"""Images: stored as `pixels` if they are small and of one shape, and else still encoded, as `image`."""

import contextlib
import copy
import functools
import io
import itertools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from PIL import Image, UnidentifiedImageError

from lamina.data.copies import digest
from lamina.data.images import to_pillow
from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices, Pixels, SourceRows, Stored
from lamina.errors import InputError, Notice
from lamina.inputs.kind import Input, Write, in_batches, map_media
from lamina.inputs.tones import Tones
from lamina.study.schema.prepare import Reading

if TYPE_CHECKING:
    from lamina.models.layered import Inputs
    from lamina.models.preprocess import Preprocess, Staged

SMALL_IMAGE = 64 * 64
# Beyond these a CPU gains no speed, and memory grows.
BATCH_ROWS, BATCH_PIXEL_VALUES = 128, 8 * 3 * 224 * 224
_CHUNK = 256

Shape = tuple[int, ...]


class _Checked(NamedTuple):
    shape: Shape
    digest: int
    content: bytes


class _NotPixelsError(Exception):
    """The images turn out too large or too varied to be stored decoded."""


class Images(Input):
    def __init__(self, split: PreparedSplit, preprocess: "Preprocess") -> None:
        self._split, self._preprocess, self._quick = split, preprocess, False
        # A plug-in's `preprocess` need not be `Staged`, and that class cannot be imported without torch.
        self._staged = cast("Staged", preprocess)
        if hasattr(preprocess, "is_separable") and self._staged.is_separable():
            self.finish = self._staged.scaling

    @staticmethod
    def digests(source: SourceRows, reading: Reading, threads: int) -> Iterator[int]:
        tones = Tones(source, reading.pixel_range)
        check = functools.partial(_check, source, tones, decoded=True)
        yield from (image.digest for image in map_media(check, source, np.arange(source.count), threads, _CHUNK))
        # On a wrong scale, different pictures could come out alike.
        with warnings.catch_warnings(action="ignore", category=Notice):
            tones.check(source.count)

    @staticmethod
    def store(source: SourceRows, rows: Indices, reading: Reading, threads: int, write: Write) -> dict[str, Any]:
        def stored_as(column: str) -> dict[str, Any]:
            tones, shapes = Tones(source, reading.pixel_range), set[Shape]()
            check = functools.partial(_check, source, tones, decoded=column == "pixels")
            images = map_media(check, source, rows, threads, _CHUNK)

            def fill(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
                chunk = list(itertools.islice(images, len(batch["sample_id"])))
                shapes.update(image.shape for image in chunk)
                if column == "pixels" and (len(shapes) > 1 or not _is_small(chunk[0].shape)):
                    raise _NotPixelsError
                return {"digest": [image.digest for image in chunk], column: [image.content for image in chunk]}

            write(fill, _CHUNK, column)
            tones.check(len(rows))
            size, *others = {shape[:2] for shape in shapes}
            return {"channels": max(shape[2] for shape in shapes), "image_size": None if others else list(size)}

        with contextlib.suppress(_NotPixelsError):
            return stored_as("pixels")
        return stored_as("image")

    def __call__(self, rows: Indices) -> "Inputs":
        return self.fit(self._split.pictures(rows) if self.finish else self._split.images(rows))

    def fit(self, images: Iterable[Any]) -> "Inputs":
        """All of the preparation but `finish`."""
        return self._staged.fit(images, quick=self._quick) if self.finish else self._preprocess(list(images))

    def for_training(self) -> Self:
        quick = copy.copy(self)
        quick._quick = not self._split.has("pixels")
        return quick

    def groups(self, rows: Indices, scale: int) -> Iterator[list[Indices]]:
        values = self._preprocess.example()["pixels"][0].numel()
        return in_batches(rows, scale * max(1, min(BATCH_ROWS, BATCH_PIXEL_VALUES // values)))


def _check(source: SourceRows, tones: Tones, row: int, image: Stored, *, decoded: bool) -> _Checked:
    """Large pixels do not outlive this call, so that memory holds one such image for each thread."""
    try:
        stored = image.read_bytes() if isinstance(image, Path) else image
        pixels, rescaled = tones.pixels(row, stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = "it is empty or not in a known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{source.place(row)}: the image is broken ({cause}); replace or remove it") from None
    if "size" in source.values and (size := source.values["size"][row]) not in (None, pixels.shape[:2]):
        raise InputError(
            f"{source.place(row)}: the boxes are for an image {size[1]} wide and {size[0]} high, and upright it is "
            f"{pixels.shape[1]} by {pixels.shape[0]}; use the image that was annotated, or remove its EXIF rotation"
        )
    content = pixels.tobytes()
    if decoded:
        return _Checked(pixels.shape, digest(content), content if _is_small(pixels.shape) else b"")
    encoded = stored if isinstance(stored, bytes) and not rescaled else _png(pixels)
    return _Checked(pixels.shape, digest(content), encoded)


def _is_small(shape: Shape) -> bool:
    return shape[0] * shape[1] <= SMALL_IMAGE


def _png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    to_pillow(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
