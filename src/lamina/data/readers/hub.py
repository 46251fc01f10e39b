"""Data sets in the Hub's layout, through `datasets`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lamina.data.readers.decoding import TextFile
from lamina.data.readers.delimited import read_delimited
from lamina.data.readers.files import join_parts
from lamina.data.readers.parquet import arrow_columns, distinct_names, read_parquet
from lamina.data.source import SourceRows, Table
from lamina.errors import InputError
from lamina.study.plan.hub_data import open_builder
from lamina.study.schema.prepare import Reading


def read_hub(
    location: str, commit: str | None, subset: str | None, part: str, reading: Reading, scratch: Path
) -> SourceRows:
    """One split of a repository at a commit, or of a folder if there is no commit."""
    # The cache of `datasets` knows a local file by its time, and could be stale.
    builder = open_builder(location, commit, subset, cache=None if commit else scratch)
    name, pinned = f"{location}, split {part}", [] if commit else [Path(location)]
    own, features = builder.name in ("parquet", "csv"), builder.info.features or {}
    tables = _own_tables(builder, part, reading, pinned, name) if own else [_built_table(builder, part, name)]
    return join_parts((_with_classes(table, features) for table in tables), reading, pinned, name)


def _own_tables(builder: Any, part: str, reading: Reading, pinned: list[Path], name: str) -> Iterator[Table]:
    """`datasets` would fetch every split and store a second copy, and its CSV reader loses rows that hold quotes."""
    from datasets import DownloadManager

    try:
        paths = [Path(path) for path in DownloadManager().download(list(builder.config.data_files[part]))]
    except Exception as error:  # `datasets` passes on the errors of several libraries.
        raise InputError(f"{name} cannot be downloaded ({error}); check the connection, and run again") from None
    for path in paths:
        if builder.name == "parquet":
            yield read_parquet(path, reading.kind, pinned)
        else:
            yield read_delimited(TextFile(path, reading.encoding), reading)


def _built_table(builder: Any, part: str, name: str) -> Table:
    from datasets.utils.file_utils import xopen

    def outside(path: str, _: int) -> bytes:
        with xopen(path, "rb") as file:
            return bytes(file.read())

    try:
        builder.download_and_prepare()
        rows = builder.as_dataset(split=part).data.table
    except Exception as error:
        raise InputError(f"`datasets` cannot read {name} ({error.__cause__ or error}); try it as `files`") from None
    columns = arrow_columns(rows.schema, lambda column: rows[column].chunks, outside)
    return Table(name, rows.num_rows, columns, lambda row: f"{name}, row {row + 1}")


def _with_classes(table: Table, features: dict[str, Any]) -> Table:
    """The data set's card may name classes that its files only number."""
    named = {name: distinct_names(getattr(feature, "names", None)) for name, feature in features.items()}
    columns = [replace(column, classes=column.classes or named.get(column.name or "")) for column in table.columns]
    return replace(table, columns=columns)
