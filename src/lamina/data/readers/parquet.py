"""Parquet, with media and class names as the Hub lays them out."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamina.data.named_files import find_files
from lamina.data.source import Column, Indices, Stored, Table
from lamina.data.spool import Spool
from lamina.errors import InputError
from lamina.traits import InputKind

Batches = Callable[[str], Iterable[Any]]
"""A column's Arrow arrays, in order."""


def read_parquet(path: Path, kind: InputKind, pinned: Sequence[Path] = ()) -> Table:
    def batches(name: str) -> Iterator[Any]:
        try:
            # Without these options the reader keeps what it has read, or loads a whole row group at once.
            with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
                for batch in file.iter_batches(batch_size=256, columns=[name], use_threads=False):
                    yield batch[name]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path}: the column '{name}' cannot be read ({error}); replace the file") from None

    def place(row: int) -> str:
        return f"{path}, row {row + 1}"

    def outside(name: str, row: int) -> Stored:
        return next(find_files(kind, [name], path, pinned, lambda _: place(row))(np.array([0])))

    try:
        with pq.ParquetFile(path) as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}); replace it") from None
    return Table(str(path), count, arrow_columns(schema, batches, outside), place, path)


def arrow_columns(schema: Any, batches: Batches, outside: Callable[[str, int], Stored]) -> list[Column]:
    """`outside` fetches the file of a row that holds only its path."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})

    @functools.cache
    def values(name: str) -> Sequence[Any]:
        return Spool(value for array in batches(name) for value in array.to_pylist())

    def media(name: str, rows: Indices) -> Iterator[Stored]:
        position = 0
        for array in batches(name):
            first, last = np.searchsorted(rows, [position, position + len(array)])
            for row in rows[first:last].tolist():
                cell = array[row - position].as_py()
                if isinstance(cell, dict):
                    cell = outside(cell["path"], row) if not cell["bytes"] and cell.get("path") else cell["bytes"]
                yield b"" if cell is None else cell
            position += len(array)
            if last == len(rows):
                return

    def column(field: Any) -> Column:
        if _holds_bytes(field.type):
            return Column(field.name, media=functools.partial(media, field.name))
        feature, cells = features.get(field.name, {}), functools.partial(values, field.name)
        if pa.types.is_nested(field.type):
            return Column(field.name, nested=cells, classes=class_names(feature))
        return Column(field.name, cells, classes=class_names(feature))

    return [column(field) for field in schema]


def class_names(feature: Any) -> list[str] | None:
    """Those of a column, or of a list's items, which the Hub describes as `[item]` or as `{"feature": item}`."""
    item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    names = item.get("names") if isinstance(item, dict) else None
    return distinct_names(names) if names and isinstance(names, list) else None


def distinct_names(names: Sequence[str]) -> list[str]:
    """Two classes with one name, like ImageNet's two cranes, must stay two. A later one gets its index added."""
    first = {name: index for index, name in reversed(list(enumerate(names)))}
    return [name if first[name] == index else f"{name} ({index})" for index, name in enumerate(names)]


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind) and "bytes" in kind.names:
        return _holds_bytes(kind["bytes"].type) or bool(pa.types.is_null(kind["bytes"].type))
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))
