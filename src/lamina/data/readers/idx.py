"""IDX, the format of MNIST and Fashion-MNIST."""

import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lamina.data.readers.decoding import read_bytes
from lamina.data.source import Column, Indices, Pixels, Table, column_of
from lamina.errors import InputError

_IMAGES, _LABELS = b"\0\0\x08\x03", b"\0\0\x08\x01"


def is_idx(start: bytes) -> bool:
    return start.startswith((_IMAGES, _LABELS))


def read_idx(paths: Sequence[Path]) -> list[Table]:
    """The first file of images goes with the first file of labels, and so on."""
    images, labels = ([path for path in paths if read_bytes(path, 4) == kind] for kind in (_IMAGES, _LABELS))
    if len(images) != len(labels):
        raise InputError(
            f"{paths[0]}: there are {len(images)} IDX files of images and {len(labels)} of labels; list each file of "
            "images with its labels under `files`, as in [images-file, labels-file]"
        )
    return [_table(*pair) for pair in zip(images, labels, strict=True)]


def _table(images_path: Path, labels_path: Path) -> Table:
    labels, count = _array(labels_path), int.from_bytes(read_bytes(images_path, 8)[4:])
    if count != len(labels):
        raise InputError(
            f"{images_path} has {count} images, and {labels_path} {len(labels)} labels; use a matching pair"
        )

    def images(rows: Indices) -> Iterator[Pixels]:
        pixels = _array(images_path)
        return (pixels[row, :, :, None] for row in rows.tolist())

    columns = [Column("image", media=images), column_of("label", labels.tolist())]
    return Table(str(images_path), count, columns, lambda row: f"{images_path}, image {row + 1}")


def _array(path: Path) -> Pixels:
    content = read_bytes(path)
    start = 4 + 4 * content[3]
    shape = struct.unpack(f">{content[3]}I", content[4:start].ljust(start - 4, b"\0"))
    if len(content) != (promised := start + math.prod(shape)):
        raise InputError(f"{path} has {len(content)} bytes, and its header promises {promised}; download it again")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
