"""The prepared form of one split: `rows.arrow`, which is memory-mapped, and `summary.json`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lamina.data.images import decode_image
from lamina.data.source import Indices, Pixels
from lamina.store.records import read_record

ROWS_FILE, SUMMARY_FILE = "rows.arrow", "summary.json"


@dataclass(frozen=True)
class Summary:
    task: str
    split: str
    rows: int
    classes: list[str]
    class_counts: list[int]
    channels: int
    image_size: list[int] | None
    """Height and width, if all images share them."""


class PreparedSplit:
    """Rows are read when asked for, so a split need not fit in memory.

    Columns: `sample_id` (the row's place in its source, from 0), `label` (an index into the classes), `digest` (of the
    row's content), and either `pixels`, for small images of one shape, or `image`, still encoded.
    """

    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        self.summary = Summary(**read_record(folder / SUMMARY_FILE))
        self._table = pa.ipc.open_file(pa.memory_map(str(folder / ROWS_FILE))).read_all()

    def __len__(self) -> int:
        return self.summary.rows

    def column(self, name: str) -> NDArray[Any]:
        values: NDArray[Any] = self._table[name].to_numpy()
        return values

    def images(self, rows: Indices) -> list[Pixels]:
        if "image" in self._table.column_names:
            encoded = self._table["image"]
            return [decode_image(encoded[row].as_py()) for row in rows.tolist()]
        pixels, shape = self._table["pixels"], (*(self.summary.image_size or ()), self.summary.channels)
        return [np.frombuffer(pixels[row].as_buffer(), np.uint8).reshape(shape) for row in rows.tolist()]
