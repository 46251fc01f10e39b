"""`scores.parquet`: what the readout made of each layer, in the order of the features beside it.

Columns are `sample_id`, `label`, and each of the task's scores as a fixed-size list over layers 1 to L.
"""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lamina.store.records import check_format
from lamina.tasks.task import Scores

FILE_NAME = "scores.parquet"
FORMAT = 1
_ROW_GROUP = 16_384


class ScoreWriter:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._writer: Any = None
        self._pending: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def write(self, sample_ids: NDArray[Any], labels: NDArray[Any], scores: Scores) -> None:
        lists = {name: pa.FixedSizeListArray.from_arrays(s.T.ravel(), len(s)) for name, s in scores.items()}
        columns = {"sample_id": sample_ids, "label": labels, **lists}
        self._pending.append(pa.table(columns, metadata={"lamina.version": str(FORMAT)}))
        if sum(map(len, self._pending)) >= _ROW_GROUP:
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
            self._pending = []


def read_scores(folder: Path) -> tuple[Scores, NDArray[Any]] | None:
    """The scores and the labels; None for a model with no trained head."""
    path = folder / FILE_NAME
    if not path.exists():
        return None
    table = pq.ParquetFile(path).read()
    check_format(path, int(table.schema.metadata[b"lamina.version"]), FORMAT)
    scores = {
        name: np.asarray(table[name].combine_chunks().flatten()).reshape(len(table), -1).T
        for name in table.column_names
        if name not in ("sample_id", "label")
    }
    return scores, table["label"].to_numpy()
