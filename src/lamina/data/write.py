"""Writing `rows.arrow` a chunk at a time. Every image is decoded here, so that no later step meets a broken one."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from lamina.data.copies import digest, text_digest
from lamina.data.images import PixelRange
from lamina.data.source import Indices, Pixels, SourceRows, StoredImage
from lamina.data.tones import Tones
from lamina.errors import InputError, Notice

SMALL_IMAGE = 64 * 64
"""Images of one shape with at most this many pixels are stored decoded."""
_IMAGE_CHUNK, _TEXT_CHUNK = 256, 4_096
_OBJECT = pa.struct({"bbox": pa.list_(pa.float64()), "label": pa.int64(), "area": pa.float64(), "iscrowd": pa.int64()})

Progress = Callable[[int, int], None]
Shape = tuple[int, ...]
Values = Mapping[str, Sequence[Any] | NDArray[Any]]


class _Checked(NamedTuple):
    shape: Shape
    digest: int
    content: bytes


def write_rows(
    path: Path,
    source: SourceRows,
    values: Values,
    rows: Indices,
    *,
    running: bool,
    threads: int,
    progress: Progress,
    pixel_range: PixelRange | None = None,
) -> set[Shape]:
    """Returns the shapes of the images."""

    def attempt(column: str | None) -> set[Shape] | None:
        """None if the images turn out too large or too varied to be stored as `pixels`."""
        schema = _schema(values, column)
        images, size = (source.images(rows), _IMAGE_CHUNK) if source.images else (iter(()), _TEXT_CHUNK)
        shapes: set[Shape] = set()
        tones = Tones(source, pixel_range)
        with pa.ipc.new_file(str(path), schema) as writer, ThreadPoolExecutor(threads) as workers:
            for start in range(0, len(rows), size):
                chosen = rows[start : start + size].tolist()
                batch = {"sample_id": chosen} | {role: [cells[row] for row in chosen] for role, cells in values.items()}
                if column:
                    work = zip(chosen, itertools.islice(images, len(chosen)), strict=True)
                    checked = list(
                        workers.map(lambda job: _check(source, tones, job[0], job[1], column == "pixels"), work)
                    )
                    shapes |= {image.shape for image in checked}
                    if column == "pixels" and (len(shapes) > 1 or not _is_small(checked[0].shape)):
                        return None
                    batch |= {"digest": [one.digest for one in checked], column: [one.content for one in checked]}
                else:
                    pairs = zip(*(batch[role] for role in ("text", "text_pair") if role in batch), strict=True)
                    batch["digest"] = [text_digest(texts, running) for texts in pairs]
                writer.write_batch(pa.RecordBatch.from_pydict(batch, schema=schema))
                progress(start + len(chosen), len(rows))
        tones.check(len(rows))
        return shapes

    return (attempt("pixels") or attempt("image") if source.images else attempt(None)) or set()


def digests_of(source: SourceRows, *, running: bool, threads: int, pixel_range: PixelRange | None) -> Iterator[int]:
    """Of all the source's rows, as `write_rows` stores them."""
    if not source.images:
        columns = (source.values[role] for role in ("text", "text_pair") if role in source.values)
        yield from (text_digest(texts, running) for texts in zip(*columns, strict=True))
        return
    images, tones = enumerate(source.images(np.arange(source.count))), Tones(source, pixel_range)
    with ThreadPoolExecutor(threads) as workers:
        while chunk := list(itertools.islice(images, _IMAGE_CHUNK)):
            yield from workers.map(lambda job: _check(source, tones, job[0], job[1], True).digest, chunk)
    # On a wrong scale, different pictures could come out alike.
    with warnings.catch_warnings(action="ignore", category=Notice):
        tones.check(source.count)


def _schema(values: Values, image_column: str | None) -> Any:
    fields = {"sample_id": pa.int64()}
    if "label" in values:
        fields["label"] = pa.float64() if isinstance(values["label"][0], float) else pa.int64()
    fields["digest"] = pa.uint64()
    kinds = {
        "text": pa.large_string(),
        "text_pair": pa.large_string(),
        "objects": pa.list_(_OBJECT),
        "group": pa.int64(),
        "fine_label": pa.int64(),
    }
    fields |= {role: kind for role, kind in kinds.items() if role in values}
    return pa.schema(fields | ({image_column: pa.large_binary()} if image_column else {}))


def _check(source: SourceRows, tones: Tones, row: int, image: StoredImage, decoded: bool) -> _Checked:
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
    Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
