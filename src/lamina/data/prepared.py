"""The prepared form of one split: `rows.arrow`, which is memory-mapped, and `summary.json`."""

import copy
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from lamina.data.copies import NO_DIGEST
from lamina.data.images import decode_image, decode_picture
from lamina.data.source import Indices, Pixels
from lamina.errors import InputError
from lamina.registry import traits_of
from lamina.store.records import read_record
from lamina.traits import Traits

ROWS_FILE, SUMMARY_FILE = "rows.arrow", "summary.json"


@dataclass(frozen=True)
class Summary:
    task: str
    split: str
    rows: int
    classes: list[str]
    """Empty where the task has none."""
    class_counts: list[int]
    """Rows of each class; for detection, objects, and for tagging, words."""
    channels: int | None = None
    image_size: list[int] | None = None
    """Height and width, if all images share them."""
    max_length: int | None = None
    """The data set's setting."""
    windows: int | None = None
    """For language modelling, the split's `limit`. It counts windows of tokens, so whoever tokenises applies it."""
    columns: dict[str, str] = field(default_factory=dict)
    """The source's column that was read for each role."""

    @property
    def traits(self) -> Traits:
        return traits_of(self.task)


class PreparedSplit:
    """Rows are read when asked for, so a split need not fit in memory.

    Every split has the columns `sample_id` (the row's place in its source, from 0) and `digest` (of the row's
    content). As the task needs, it has `label` (an index into the classes, or a number to regress on), `text`,
    `text_pair`, `objects`, and either `pixels`, for small images of one shape, or `image`, still encoded. A clip
    has `audio`, still encoded, the `seconds` of it that are read, and the name of its `file`, if any. Labelled rows
    that were read with `split.group` have `group`, a number, and those with coarse labels have `fine_label`.
    """

    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        record = read_record(folder / SUMMARY_FILE)
        self.rows_id: str = record.pop("rows_id", self.id)
        """The same for splits that differ only in `coarse`."""
        self.summary = Summary(**record)
        self._file = pa.OSFile(str(folder / ROWS_FILE))
        self._mapped = pa.memory_map(str(folder / ROWS_FILE)).read_buffer()
        self._table = pa.ipc.open_file(self._mapped).read_all()
        self._spans: dict[str, Indices] = {}

    def __len__(self) -> int:
        return self.summary.rows

    def has(self, name: str) -> bool:
        return name in self._table.column_names or (name == "image" and self.has("pixels"))

    def column(self, name: str) -> NDArray[Any]:
        if name == "label" and not self.has(name):
            raise InputError(f"this step needs labels, and the {self.summary.split} split was read without them")
        values: NDArray[Any] = self._table[name].to_numpy()
        return values

    def strata(self) -> Indices:
        """What a subset is stratified by: the data's own classes, so that coarse labels never change its rows."""
        if not (self.summary.classes and self.has("label")):
            return np.zeros(len(self), dtype=np.int64)
        return self.column("fine_label" if self.has("fine_label") else "label")

    def images(self, rows: Indices) -> list[Pixels]:
        """Upright, and all with the split's number of channels."""
        channels = self.summary.channels or 1
        if not self.has("pixels"):
            decoded = map(decode_image, self.contents("image", rows))
            return [image if image.shape[2] == channels else image.repeat(channels, axis=2) for image in decoded]
        shape = (*(self.summary.image_size or ()), channels)
        return [np.frombuffer(content, np.uint8).reshape(shape) for content in self.contents("pixels", rows)]

    def pictures(self, rows: Indices) -> Iterator[Pixels | Image.Image]:
        """As `images`, for resizing: one at a time, with their own channels, and in the form that costs least."""
        return iter(self.images(rows)) if self.has("pixels") else map(decode_picture, self.contents("image", rows))

    def contents(self, name: str, rows: Indices) -> Iterator[bytes]:
        """Of a column of bytes. They are read, since a wait for the memory map would hold the interpreter's lock."""
        if name not in self._spans:
            self._spans[name] = np.concatenate(
                [self._spans_of(chunk) for chunk in self._table[name].chunks if len(chunk)]
            )
        return (self._file.read_at(size, start) for start, size in self._spans[name][rows].tolist())

    def _spans_of(self, chunk: Any) -> Indices:
        """`[rows, 2]`: where each cell starts in the file, and its size."""
        offsets, values = (buffer.address - self._mapped.address for buffer in chunk.buffers()[1:])
        edges = np.frombuffer(self._file.read_at(8 * (len(chunk) + 1), offsets + 8 * chunk.offset), np.int64)
        return np.stack([values + edges[:-1], np.diff(edges)], axis=1)

    def texts(self, rows: Indices | None = None, column: str = "text") -> list[str]:
        """For language modelling, the rows joined with nothing between them are the split's text."""
        texts: list[str] = self._table[column].to_pylist() if rows is None else self.cells(column, rows)
        return texts

    def each(self, name: str) -> Iterator[Any]:
        """A column's cells, such as the lists of `words` and of `tags` that tagged sentences have."""
        return (cell for chunk in self._table[name].chunks for cell in chunk.to_pylist())

    def objects(self, rows: Indices) -> list[list[dict[str, Any]]]:
        """Each image's objects: `bbox` (left, top, width and height, in pixels), `label`, `area` and `iscrowd`."""
        return self.cells("objects", rows)

    def rows_also_in(self, other: "PreparedSplit") -> int:
        """How many rows have the pixels, or the words, of one of `other`'s."""
        digests = self.column("digest")
        return int(np.isin(digests[digests != NO_DIGEST], other.column("digest")).sum())

    def without(self, rows: Indices) -> "PreparedSplit":
        """A view on the other rows. `rows` are in order."""
        edges = [-1, *rows.tolist(), len(self)]
        return self._view((start + 1, stop) for start, stop in itertools.pairwise(edges))

    def thinned(self, stretches: int, length: int) -> "PreparedSplit":
        """A view on evenly spaced stretches of rows, unless those would be all."""
        if len(self) <= stretches * length:
            return self
        return self._view((start, start + length) for start in (at * len(self) // stretches for at in range(stretches)))

    def with_any_labels(self) -> "PreparedSplit":
        """For work that reads no label: a view in which rows without one have 0."""
        if self.has("label") or not self.summary.traits.has_row_labels:
            return self
        view = copy.copy(self)
        view._table = self._table.append_column("label", pa.array(np.zeros(len(self), np.int64)))
        return view

    def _view(self, spans: Iterable[tuple[int, int]]) -> "PreparedSplit":
        view = copy.copy(self)
        view._table = pa.concat_tables(self._table[start:stop] for start, stop in spans)
        view.summary, view._spans = replace(self.summary, rows=len(view._table)), {}
        return view

    def cells(self, name: str, rows: Indices) -> list[Any]:
        # `take` would join the column's chunks, and so read all of it.
        column = self._table[name]
        return [column[row].as_py() for row in rows.tolist()]
