"""Writing `rows.arrow` a chunk at a time."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from lamina.data.source import Indices

_OBJECT = pa.struct({"bbox": pa.list_(pa.float64()), "label": pa.int64(), "area": pa.float64(), "iscrowd": pa.int64()})
_TYPES = {
    "sample_id": pa.int64(),
    "label": pa.int64(),
    "digest": pa.uint64(),
    "text": pa.large_string(),
    "text_pair": pa.large_string(),
    "objects": pa.list_(_OBJECT),
    "group": pa.int64(),
    "fine_label": pa.int64(),
    "words": pa.large_list(pa.large_string()),
    "tags": pa.large_list(pa.large_string()),
    "seconds": pa.float64(),
    "file": pa.large_string(),
}

Progress = Callable[[int, int], None]
Values = Mapping[str, Sequence[Any] | NDArray[Any]]
Fill = Callable[[dict[str, list[Any]]], dict[str, list[Any]]]


def write_rows(
    path: Path, values: Values, rows: Indices, progress: Progress, fill: Fill, size: int, *columns: str
) -> None:
    """To each chunk of `size` rows, `fill` adds the `digest` and the input's `columns`, of which the first is bytes."""
    fields = {name: kind for name, kind in _TYPES.items() if name in ("sample_id", "digest", *values, *columns)}
    if "label" in values and isinstance(values["label"][0], float):
        fields["label"] = pa.float64()
    schema = pa.schema(fields | dict.fromkeys(columns[:1], pa.large_binary()))
    with pa.ipc.new_file(str(path), schema) as writer:
        for start in range(0, len(rows), size):
            chosen = rows[start : start + size].tolist()
            batch = {"sample_id": chosen} | {role: [cells[row] for row in chosen] for role, cells in values.items()}
            writer.write_batch(pa.RecordBatch.from_pydict(batch | fill(batch), schema=schema))
            progress(start + len(chosen), len(rows))
