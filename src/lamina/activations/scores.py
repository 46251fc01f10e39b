"""`scores.parquet`: what the readout made of each layer.

Columns are `sample_id`, `label`, and each of the task's scores as a fixed-size list over the layers that the readout
fits: 1 to L, or L alone. A column with more dimensions is flattened, and its field's metadata holds the shape.
"""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lamina.store.records import check_format
from lamina.tasks.metrics import Scores

FILE_NAME = "scores.parquet"
FORMAT = 1
_ROW_GROUP_BYTES = 4 * 2**20
_SHAPE = b"lamina.shape"


class ScoreWriter:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._writer: Any = None
        self._pending: list[Any] = []
        self._pending_bytes = 0

    def __enter__(self) -> Self:
        return self

    def write(self, sample_ids: NDArray[Any], labels: NDArray[Any], scores: Scores) -> None:
        columns = {"sample_id": sample_ids, "label": labels, **{name: s.swapaxes(0, 1) for name, s in scores.items()}}
        fields, arrays = zip(*(_column(name, values) for name, values in columns.items()), strict=True)
        self._pending.append(pa.table(list(arrays), schema=pa.schema(fields, {"lamina.version": str(FORMAT)})))
        self._pending_bytes += self._pending[-1].nbytes
        if self._pending_bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def __exit__(self, *_: object) -> None:
        self._flush()
        if self._writer is not None:
            self._writer.close()

    def _flush(self) -> None:
        if self._pending:
            table = pa.concat_tables(self._pending)
            self._writer = self._writer or pq.ParquetWriter(self._path, table.schema)
            self._writer.write_table(table)
            self._pending, self._pending_bytes = [], 0


def read_scores(folder: Path) -> tuple[Scores, NDArray[Any]] | None:
    """The scores and the labels; None for a model with no trained head."""
    path = folder / FILE_NAME
    if not path.exists():
        return None
    table = pq.ParquetFile(path).read()
    check_format(path, int(table.schema.metadata[b"lamina.version"]), FORMAT)
    columns = {field.name: _values(field, table[field.name]) for field in table.schema if field.name != "sample_id"}
    labels = columns.pop("label")
    return {name: values.swapaxes(0, 1) for name, values in columns.items()}, labels


def read_sample_ids(folder: Path) -> NDArray[np.int64]:
    return np.asarray(pq.ParquetFile(folder / FILE_NAME).read(["sample_id"])["sample_id"].to_numpy())


def _column(name: str, values: NDArray[Any]) -> tuple[Any, Any]:
    array = pa.array(values.ravel())
    if values.ndim > 1:
        array = pa.FixedSizeListArray.from_arrays(array, values[0].size)
    shape = {_SHAPE: json.dumps(values.shape[1:])} if values.ndim > 2 else None
    return pa.field(name, array.type, metadata=shape), array


def _values(field: Any, column: Any) -> NDArray[Any]:
    if not pa.types.is_fixed_size_list(field.type):
        return np.asarray(column.to_numpy())
    shape = json.loads((field.metadata or {}).get(_SHAPE, "[-1]"))
    return np.asarray(column.combine_chunks().flatten()).reshape(len(column), *shape)
