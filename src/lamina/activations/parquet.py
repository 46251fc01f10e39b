"""The cache file, `features.parquet`: its writer and its reader.

Columns are `sample_id`, any further per-row columns, then `layer_N` as fixed-size lists of floats. The footer also
holds each layer's column sums and extremes, so that a reader can centre features on its first pass.
"""

import base64
import copy
import hashlib
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from io import FileIO
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lamina.activations import pages
from lamina.errors import InputError, suggest
from lamina.measures.sources import RowIds, Rows, chosen_layers
from lamina.measures.summary import Array, Summary

FILE_NAME = "features.parquet"
ALSO_NAME = "features-also.parquet"
"""Beside it, in the same format, what `run.cache.also` asks for."""
FORMAT_VERSION = 1
ROW_GROUP_BYTES, ROW_GROUP_ROWS = 32 * 2**20, 1024

_VERSION_KEY, _ROWS_KEY, _SAMPLES_KEY = b"lamina.version", b"lamina.rows", b"lamina.samples"
_LAYER_COLUMN = re.compile(r"layer_(0|[1-9]\d*)")


class FeatureWriter:
    """Writes a cache batch by batch. The file appears only when the `with` block ends without an error.

    `path` is a folder, or a file name that ends in `.parquet`. `rows` names the data that the sample ids refer to.
    """

    def __init__(
        self, path: str | Path, *, rows: str, precision: str = "float32", row_group_bytes: int = ROW_GROUP_BYTES
    ) -> None:
        if precision not in ("float32", "float16"):
            raise InputError(f"unknown cache precision '{precision}'; choose from: float32, float16")
        path = Path(path)
        self.path = path if path.suffix == ".parquet" and not path.is_dir() else path / FILE_NAME
        self._partial = self.path.with_name(f".{self.path.name}.{os.getpid()}.partial")
        self._rows = rows
        self._dtype = np.dtype(precision)
        self._row_group_bytes = row_group_bytes
        self._writer: Any = None
        self._pending: list[Any] = []
        self._ids: list[Array] = []
        self._summaries: dict[int, Summary] = {}

    def __enter__(self) -> Self:
        return self

    def write(self, columns: Mapping[str, Array], features: Mapping[int, Array]) -> None:
        """Add rows: `columns` maps names to `[n]` and includes `sample_id`; `features` maps layers to `[n, width]`."""
        arrays = _row_columns(columns)
        ids = arrays["sample_id"].to_numpy()
        if not features:
            raise InputError("a cache needs at least one layer")
        stored = {layer: self._stored(layer, features[layer], ids) for layer in sorted(features)}
        if not len(ids):
            return
        for layer, values in stored.items():
            kind = pa.list_(pa.field("element", pa.from_numpy_dtype(self._dtype), nullable=False), values.shape[1])
            arrays[f"layer_{layer}"] = pa.FixedSizeListArray.from_arrays(values.reshape(-1), type=kind)
        schema = pa.schema(
            [pa.field(name, array.type, nullable=not _LAYER_COLUMN.fullmatch(name)) for name, array in arrays.items()],
            metadata={_VERSION_KEY: str(FORMAT_VERSION), _ROWS_KEY: self._rows},
        )
        batch = pa.table(arrays, schema=schema)
        if self._writer is None:
            self._open(batch)
        if schema != self._writer.schema:
            odd = sorted(set(_described(schema)) ^ set(_described(self._writer.schema)))
            raise InputError(f"every batch must have the first one's columns, but these differ: {', '.join(odd)}")
        for layer, values in stored.items():
            summary = Summary.of(values)
            self._summaries[layer] = self._summaries[layer] + summary if layer in self._summaries else summary
        self._ids.append(ids)
        self._pending.append(batch)
        self._flush(at_least=self._group_rows)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._finish()
        finally:
            if self._writer is not None:
                self._writer.close()
            self._partial.unlink(missing_ok=True)

    def _stored(self, layer: int, features: Array, ids: Array) -> Array:
        features = np.asarray(features)
        if not _LAYER_COLUMN.fullmatch(f"layer_{layer}"):
            raise InputError(f"layers are numbered from 0, got {layer!r}")
        if features.ndim != 2 or len(features) != len(ids) or not features.shape[1]:
            raise InputError(f"layer {layer} must be [{len(ids)}, width], got shape {features.shape}")
        # Always a copy: rows wait here for their row group, and the caller may reuse its buffer meanwhile.
        with np.errstate(over="ignore"):
            values = np.array(features, dtype=self._dtype, order="C")
        if not (finite := np.isfinite(values)).all():
            row, column = np.argwhere(~finite)[0]
            where = f"layer {layer} has the value {features[row, column]:g} at sample {ids[row]}"
            if not np.isfinite(features[row, column]):
                raise InputError(f"{where}, which is not finite; check whether the model has diverged")
            cure = "; store the cache in float32" if self._dtype == np.float16 else ""
            raise InputError(f"{where}, which overflows {self._dtype}{cure}")
        return values

    def _open(self, batch: Any) -> None:
        self._group_rows = max(1, min(ROW_GROUP_ROWS, self._row_group_bytes * len(batch) // batch.nbytes))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # One plain page a column chunk is the layout that `pages` reads without decoding.
        self._writer = pq.ParquetWriter(
            self._partial,
            batch.schema,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            data_page_size=2**30,
            max_rows_per_page=2**30,
        )

    def _flush(self, at_least: int) -> None:
        if sum(map(len, self._pending)) < at_least:
            return
        table = pa.concat_tables(self._pending)
        while len(table) >= at_least:
            self._writer.write_table(table.slice(0, self._group_rows), row_group_size=self._group_rows)
            table = table.slice(self._group_rows)
        self._pending = [table]

    def _finish(self) -> None:
        if self._writer is None:
            raise InputError(f"no rows were written to {self.path}")
        ids, counts = np.unique(np.concatenate(self._ids), return_counts=True)
        if counts.max() > 1:
            raise InputError(f"sample_id {ids[counts.argmax()]} was written {counts.max()} times; ids must be unique")
        self._flush(at_least=1)
        footer = {
            _summary_key(layer): base64.b64encode(np.stack([s.total, s.low, s.high]).astype("<f8").tobytes())
            for layer, s in self._summaries.items()
        }
        self._writer.add_key_value_metadata({**footer, _SAMPLES_KEY: str(len(ids))})
        self._writer.close()
        self._partial.replace(self.path)


class FeatureCache:
    """A cache, or a view on some of its layers and rows. It is a `lamina.measures.Source`, and holds no open file."""

    def __init__(self, path: str | Path) -> None:
        path = Path(path)
        self.path = (path / FILE_NAME if path.is_dir() else path).absolute()
        if not self.path.is_file():
            raise InputError(f"there is no feature cache at {self.path}")
        self._stamp = _stamp(self.path.stat())
        try:
            self._footer = pq.read_metadata(self.path)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path} is not a readable Parquet file ({error}); write the cache again") from error
        schema = self._footer.schema.to_arrow_schema()
        self._notes: dict[bytes, bytes] = self._footer.metadata or {}
        if (version := self._notes.get(_VERSION_KEY)) is None:
            raise InputError(f"{self.path} is not a lamina feature cache: it has no format version")
        if version != str(FORMAT_VERSION).encode():
            raise InputError(
                f"{self.path} has cache format {version.decode()}, but this lamina reads {FORMAT_VERSION}; "
                "upgrade lamina or write the cache again"
            )
        self._types = {int(match[1]): field.type for field in schema if (match := _LAYER_COLUMN.fullmatch(field.name))}
        leaves = [self._footer.schema.column(index).path.split(".")[0] for index in range(self._footer.num_columns)]
        self._leaves = {layer: leaves.index(f"layer_{layer}") for layer in self._types}
        sizes = [self._footer.row_group(group).num_rows for group in range(self._footer.num_row_groups)]
        self._bounds = np.cumsum([0, *sizes])
        self._offsets: dict[tuple[int, int], int | None] = {}
        self._kept: Array | None = None
        self.rows: str = self._notes[_ROWS_KEY].decode()
        self.layers: tuple[int, ...] = tuple(sorted(self._types))
        self.columns: tuple[str, ...] = tuple(name for name in schema.names if not _LAYER_COLUMN.fullmatch(name))

    @property
    def widths(self) -> tuple[int, ...]:
        """One width for each of `layers`."""
        return tuple(self._types[layer].list_size for layer in self.layers)

    @property
    def samples(self) -> int:
        return int(self._bounds[-1]) if self._kept is None else len(self._kept)

    @property
    def origin(self) -> Hashable:
        return self._stamp, None if self._kept is None else hashlib.sha256(self._kept.tobytes()).digest()

    def select(self, layers: Iterable[int]) -> Self:
        """A view on some layers, in the order given."""
        view = copy.copy(self)
        view.layers = chosen_layers(layers, self.layers)
        return view

    def blocks(self) -> Self:
        """Without layer 0, the embedding."""
        return self.select(layer for layer in self.layers if layer)

    def where(self, mask: Array) -> Self:
        """A view on the rows where `mask`, `[samples]` of bool, is true."""
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (self.samples,):
            raise InputError(f"a row mask must be [{self.samples}] of bool, got {list(mask.shape)} of {mask.dtype}")
        view = copy.copy(self)
        if not mask.all():
            view._kept = np.flatnonzero(mask) if self._kept is None else self._kept[mask]
        return view

    def column(self, name: str) -> Array:
        """A per-row column, `[samples]`."""
        if name not in self.columns:
            raise InputError(f"{self.path} has no column '{name}'; {suggest(name, self.columns)}")
        with self._opened() as file:
            table = pq.ParquetFile(file, metadata=self._footer).read([name], use_threads=False)
        values: Array = table[name].to_numpy()
        return values if self._kept is None else values[self._kept]

    def chunks(self) -> Iterator[dict[int, Array]]:
        """All rows in order, one row group at a time, as layer -> `[rows, width]` in float32."""
        edges = np.unique(self._bounds if self._kept is None else np.searchsorted(self._kept, self._bounds))
        for start, stop in pairwise(edges):
            yield {layer: self.read(layer, slice(start, stop)) for layer in self.layers}

    def read(self, layer: int, rows: Rows = slice(None)) -> Array:
        """Some rows of one layer (a slice, or positions in any order), as `[rows, width]` in float32."""
        chosen_layers([layer], self.layers)
        wanted = np.arange(*rows.indices(self.samples)) if isinstance(rows, slice) else np.asarray(rows)
        if wanted.dtype.kind not in "iu" or (len(wanted) and not 0 <= wanted.min() <= wanted.max() < self.samples):
            raise InputError(f"rows must be positions from 0 to {self.samples - 1}")
        if self._kept is not None:
            wanted = self._kept[wanted]
        if (wanted[1:] > wanted[:-1]).all():
            return self._ascending(layer, wanted)
        distinct, places = np.unique(wanted, return_inverse=True)
        return self._ascending(layer, distinct)[places]

    def row_ids(self) -> RowIds:
        return RowIds(self.rows, self.column("sample_id"))

    def summary(self, layer: int) -> Summary | None:
        note = self._notes.get(_summary_key(layer))
        if self._kept is not None or note is None or self._notes.get(_SAMPLES_KEY) != str(self.samples).encode():
            return None
        return Summary(self.samples, *np.frombuffer(base64.b64decode(note), "<f8").reshape(3, -1))

    def _ascending(self, layer: int, rows: Array) -> Array:
        kind = self._types[layer]
        out = np.empty((len(rows), kind.list_size), f"<f{kind.value_type.byte_width}")
        edges = np.searchsorted(rows, self._bounds)
        with self._opened() as file:
            for group in np.flatnonzero(np.diff(edges)).tolist():
                part = slice(edges[group], edges[group + 1])
                self._read_group(file, group, layer, rows[part] - self._bounds[group], out[part])
        return out.astype(np.float32, copy=False)

    def _read_group(self, file: FileIO, group: int, layer: int, rows: Array, out: Array) -> None:
        if (group, layer) not in self._offsets:
            chunk = self._footer.row_group(group).column(self._leaves[layer])
            values = int(self._bounds[group + 1] - self._bounds[group]) * out.shape[1]
            # A null takes no room in a page, so it would shift every value before it.
            nullable = self._footer.schema.column(self._leaves[layer]).max_definition_level > 1
            self._offsets[group, layer] = None if nullable else pages.values_offset(file, chunk, values, out.itemsize)
        if (offset := self._offsets[group, layer]) is not None:
            pages.read_rows(file, offset, rows, out)
            return
        table = pq.ParquetFile(file, metadata=self._footer).read_row_group(group, [f"layer_{layer}"], use_threads=False)
        out[:] = table.column(0).combine_chunks().flatten().to_numpy().reshape(-1, out.shape[1])[rows]

    def _opened(self) -> FileIO:
        file = FileIO(self.path)
        if _stamp(os.fstat(file.fileno())) != self._stamp:
            file.close()
            raise InputError(f"{self.path} has changed since it was opened; open it again")
        return file


def _row_columns(columns: Mapping[str, Array]) -> dict[str, Any]:
    if "sample_id" not in columns:
        raise InputError("a cache needs a 'sample_id' column")
    ids = np.asarray(columns["sample_id"])
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise InputError(f"sample_id must be [n] of integers, got {list(ids.shape)} of {ids.dtype}")
    arrays = {"sample_id": pa.array(ids.astype(np.int64))}
    for name in columns:
        values = np.array(columns[name])
        if _LAYER_COLUMN.fullmatch(name):
            raise InputError(f"the column name '{name}' is kept for features")
        if values.shape != ids.shape:
            raise InputError(f"column '{name}' must be [{len(ids)}], like sample_id, got {list(values.shape)}")
        arrays.setdefault(name, pa.array(values))
    return arrays


def _described(schema: Any) -> list[str]:
    return [f"{field.name} ({field.type}) in place {place}" for place, field in enumerate(schema)]


def _summary_key(layer: int) -> bytes:
    return f"lamina.summary.{layer}".encode()


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
