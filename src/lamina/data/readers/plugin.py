"""A user's own reader: a function from a path to rows, each a mapping of column names to values."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lamina.data.images import DEEP_TYPES, read_samples
from lamina.data.readers.json_rows import table_of_objects
from lamina.data.source import Column, Indices, Stored, Table
from lamina.data.spool import in_chunks
from lamina.errors import InputError

Reader = Callable[[Path], Iterable[Mapping[str, Any]]]
_IMAGE = b"image"
"""Stands in for an image, so that none is kept in memory. The reader is called again when they are needed."""


def read_with(reader: Reader, path: Path) -> Table:
    def place(row: int) -> str:
        return f"{path}, the reader's row {row + 1}"

    def images(key: str, rows: Indices) -> Iterator[Stored]:
        again = enumerate(reader(path))
        for row in rows.tolist():
            found = next((found for position, found in again if position == row), None)
            if found is None or repr(_light(found)) != repr(light[row]):
                raise InputError(f"{place(row)} differs between two calls; the reader must give its rows in one order")
            yield _stored(found.get(key), place(row))

    light = [_light(found) for found in reader(path)]
    table = table_of_objects(path, in_chunks(light), place)
    pictured = {key for found in light for key, value in found.items() if value is _IMAGE}
    columns = [
        Column(column.name, media=functools.partial(images, str(column.name))) if column.name in pictured else column
        for column in table.columns
    ]
    return replace(table, columns=columns)


def _light(row: Any) -> Any:
    if not isinstance(row, Mapping):
        return row
    return {key: _IMAGE if _is_image(value) else _plain(value) for key, value in row.items()}


def _plain(value: Any) -> Any:
    """Any object of the reader's own becomes its text, which can be stored."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if value is None or type(value) in (str, int, float, bool, bytes) else str(value)


def _is_image(value: Any) -> bool:
    return isinstance(value, bytes | Image.Image) or (isinstance(value, np.ndarray) and value.ndim > 1)


def _stored(image: Any, where: str) -> Stored:
    if isinstance(image, Image.Image):
        try:
            return read_samples(image)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{where}: the image is broken ({error}); replace or remove it") from None
    if not isinstance(image, np.ndarray):
        return image if isinstance(image, bytes) else b""
    if image.dtype not in (np.uint8, *DEEP_TYPES) or image.shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"{where}: the image is {image.dtype} of shape {image.shape}; give uint8, uint16 or floats as "
            "[height, width] or [height, width, 3], or a PIL image if it has transparency"
        )
    return np.atleast_3d(image.copy())  # The reader may fill the same array again.
