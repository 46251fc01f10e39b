"""The rows that a step adds to one of the study's tables: `TABLE.parquet` in the step's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lamina.store.records import check_format

FORMAT = 1
VERSION_KEY = "lamina.version"


def write_rows(folder: Path, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """After any that are there."""
    if rows:
        rows = [*(earlier.to_pylist() if (earlier := read_rows(folder, table)) else ()), *rows]
        columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(key for row in rows for key in row)}
        pq.write_table(pa.table(columns, metadata={VERSION_KEY: str(FORMAT)}), folder / f"{table}.parquet")


def read_rows(folder: Path, table: str) -> Any | None:
    """An Arrow table, or None if the step adds nothing to this table."""
    path = folder / f"{table}.parquet"
    if not path.exists():
        return None
    rows = pq.ParquetFile(path).read()
    check_format(path, int(rows.schema.metadata[VERSION_KEY.encode()]), FORMAT)
    return rows
