"""From a reader's rows to the prepared form of one split."""

import hashlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, UnidentifiedImageError

from lamina.data.cuts import cut_rows
from lamina.data.images import decode_image
from lamina.data.prepared import ROWS_FILE, SUMMARY_FILE, Summary
from lamina.data.source import Indices, Pixels, SourceRows
from lamina.errors import InputError, Notice, suggest
from lamina.store.records import write_record

SMALL_IMAGE = 64 * 64
"""Images of one shape with at most this many pixels are stored decoded."""
_CHUNK = 256

Progress = Callable[[int, int], None]


def classes_of(source: SourceRows) -> list[str]:
    """As the source declares them; or else in sorted order, by value if all are whole numbers."""
    if source.classes:
        return list(source.classes)
    names = {name for name in source.labels if name is not None}
    return sorted(names, key=int) if all(name.removeprefix("-").isdecimal() for name in names) else sorted(names)


def prepare_split(
    source: SourceRows,
    folder: Path,
    *,
    task: str,
    split: str,
    classes: Sequence[str],
    cuts: Mapping[str, float | str],
    limit: int | None,
    progress: Progress,
) -> Summary:
    labels = _label_indices(source, classes)
    whole = cut_rows(labels, cuts, split)
    rows = whole[:limit]
    if lost := sorted(set(labels[whole].tolist()) - set(labels[rows].tolist())):
        names = ", ".join(classes[index] for index in lost[:10]) + (", ..." if len(lost) > 10 else "")
        warnings.warn(f"`limit` leaves the {split} split without {len(lost)} of its classes: {names}", Notice, 1)
    for decoded in (True, False):
        if shapes := _write_rows(folder / ROWS_FILE, source, rows, labels, decoded, progress):
            break
    sizes = {shape[:2] for shape in shapes}
    summary = Summary(
        task,
        split,
        len(rows),
        list(classes),
        np.bincount(labels[rows], minlength=len(classes)).tolist(),
        channels=max(shape[2] for shape in shapes),
        image_size=list(sizes.pop()) if len(sizes) == 1 else None,
    )
    write_record(folder / SUMMARY_FILE, asdict(summary))
    return summary


def _label_indices(source: SourceRows, classes: Sequence[str]) -> Indices:
    if not source.labels:
        raise InputError("the data has no rows")
    index = {name: position for position, name in enumerate(classes)}
    for row, name in enumerate(source.labels):
        if name is None:
            raise InputError(f"{source.place(row)}: the label is missing; label the row, or remove it")
        if name not in index:
            raise InputError(
                f"{source.place(row)}: the label '{name}' is not in the training data; {suggest(name, index)}"
            )
    return np.array([index[str(name)] for name in source.labels], dtype=np.int64)


def _checked_images(source: SourceRows, rows: Indices) -> Iterator[tuple[bytes | Pixels, Pixels]]:
    for row, image in zip(rows.tolist(), source.images(rows), strict=True):
        try:
            yield image, decode_image(image)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            cause = "it is not in a known format" if isinstance(error, UnidentifiedImageError) else error
            raise InputError(f"{source.place(row)}: the image is broken ({cause}); replace or remove it") from None


def _write_rows(
    path: Path, source: SourceRows, rows: Indices, labels: Indices, decoded: bool, progress: Progress
) -> set[tuple[int, ...]]:
    """The images' shapes; none if they were to be stored `decoded` and turn out too large or too varied for that."""
    column = "pixels" if decoded else "image"
    schema = pa.schema({"sample_id": pa.int64(), "label": pa.int64(), "digest": pa.uint64(), column: pa.large_binary()})
    images = _checked_images(source, rows)
    shapes: set[tuple[int, ...]] = set()
    with pa.ipc.new_file(str(path), schema) as writer:
        for start in range(0, len(rows), _CHUNK):
            chosen, digests, cells = rows[start : start + _CHUNK], [], []
            for image, pixels in itertools.islice(images, len(chosen)):
                shapes.add(pixels.shape)
                if decoded and (len(shapes) > 1 or pixels.shape[0] * pixels.shape[1] > SMALL_IMAGE):
                    return set()
                content = pixels.tobytes()
                digests.append(int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()))
                cells.append(content if decoded else image)
            writer.write_batch(pa.record_batch([chosen, labels[chosen], digests, cells], schema=schema))
            progress(start + len(chosen), len(rows))
    return shapes
