"""Images in Parquet, as the Hub lays them out."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamina.data.source import Indices, SourceRows
from lamina.errors import InputError, suggest


def read_parquet(paths: Sequence[Path], image: str | int | None, label: str | int | None) -> SourceRows:
    files = [_open(path) for path in paths]
    starts = np.cumsum([0, *(file.metadata.num_rows for file in files)])
    image_columns = [
        _column(path, file, "image", image, _holds_images) for path, file in zip(paths, files, strict=True)
    ]

    def place(row: int) -> str:
        shard = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{paths[shard]}, row {row - starts[shard] + 1}"

    def images(rows: Indices) -> Iterator[bytes]:
        position = 0
        for file, column in zip(files, image_columns, strict=True):
            for batch in file.iter_batches(batch_size=256, columns=[column]):
                first, last = np.searchsorted(rows, [position, position + len(batch)])
                cells = batch[column].take(rows[first:last] - position).to_pylist()
                yield from ((cell["bytes"] if isinstance(cell, dict) else cell) or b"" for cell in cells)
                position += len(batch)
                if last == len(rows):
                    return

    labels: list[str | None] = []
    classes = None
    for path, file in zip(paths, files, strict=True):
        column = _column(path, file, "label", label, _holds_labels)
        classes = _declared_classes(file, column) or classes
        labels += [_class_name(value, classes) for value in file.read([column])[column].to_pylist()]
    return SourceRows(labels, classes, images, place)


def _open(path: Path) -> Any:
    try:
        return pq.ParquetFile(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def _holds_images(field: Any) -> bool:
    kind = field.type["bytes"].type if pa.types.is_struct(field.type) and "bytes" in field.type.names else field.type
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _holds_labels(field: Any) -> bool:
    return not _holds_images(field) and not pa.types.is_nested(field.type)


def _column(path: Path, file: Any, role: str, given: str | int | None, fits: Callable[[Any], bool]) -> str:
    schema = file.schema_arrow
    candidates = [field.name for field in schema if fits(field)]
    if given is None:
        named = [name for name in candidates if name.strip().lower() == role]
        if len(found := named or candidates) != 1:
            raise InputError(f"{path}: cannot tell which column is the {role}; set `{role}` to one of {schema.names}")
        return str(found[0])
    name = schema.names[given] if isinstance(given, int) and given < len(schema) else given
    if name not in candidates:
        raise InputError(f"{path}: {given!r} is not a column of {role}s; {suggest(given, candidates)}")
    return str(name)


def _declared_classes(file: Any, column: str) -> list[str] | None:
    hub = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    names: list[str] | None = hub.get("info", {}).get("features", {}).get(column, {}).get("names")
    return names


def _class_name(value: Any, classes: Sequence[str] | None) -> str | None:
    if classes and isinstance(value, int):
        return classes[value] if 0 <= value < len(classes) else None
    return None if value is None else str(value)
