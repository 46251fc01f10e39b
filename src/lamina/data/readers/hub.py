"""Data sets in the Hub's layout, through `datasets`."""

import glob
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lamina.data.readers.decoding import TextFile
from lamina.data.readers.delimited import read_delimited
from lamina.data.readers.files import join_parts
from lamina.data.readers.parquet import arrow_columns, class_names, read_parquet
from lamina.data.source import SourceRows, Table
from lamina.errors import InputError
from lamina.study.hub_layout import READ_DIRECTLY, Layout, layout_of, local_files
from lamina.study.schema.prepare import Reading


def read_hub(
    location: str, commit: str | None, subset: str | None, part: str, reading: Reading, scratch: Path
) -> SourceRows:
    """One split of a repository at a commit, or of a folder if there is no commit."""
    layout = layout_of(location, commit, subset)
    files = {split: local_files(location, commit, names) for split, names in layout.read_for(part).items()}
    name, pinned = f"{location}, split {part}", [] if commit else [Path(location)]

    def tables() -> Iterator[Table]:
        if layout.builder not in READ_DIRECTLY:
            # The cache of `datasets` knows a local file by its time, and could be stale.
            yield _built_table(layout, files, part, name, cache=None if commit else str(scratch))
        elif layout.builder == "parquet":
            yield from (read_parquet(path, reading.kind, pinned) for path in files[part])
        else:
            yield from (read_delimited(TextFile(path, reading.encoding), reading) for path in files[part])

    return join_parts((_with_classes(table, layout.features or {}) for table in tables()), reading, pinned, name)


def _built_table(layout: Layout, files: dict[str, list[Path]], part: str, name: str, cache: str | None) -> Table:
    from datasets import Features, load_dataset_builder
    from datasets.utils.file_utils import xopen

    def outside(path: str, _: int) -> bytes:
        with xopen(path, "rb") as file:
            return bytes(file.read())

    try:
        builder = load_dataset_builder(
            layout.builder,
            data_files={split: [glob.escape(str(path)) for path in paths] for split, paths in files.items()},
            features=layout.features and Features.from_dict(layout.features),
            cache_dir=cache,
            **layout.options,
        )
        builder.download_and_prepare()
        rows = builder.as_dataset(split=part).data.table
    except Exception as error:
        raise InputError(f"`datasets` cannot read {name} ({error.__cause__ or error}); try it as `files`") from None
    columns = arrow_columns(rows.schema, lambda column: rows[column].chunks, outside)
    return Table(name, rows.num_rows, columns, lambda row: f"{name}, row {row + 1}")


def _with_classes(table: Table, features: dict[str, Any]) -> Table:
    """The data set's card may name classes that its files only number."""
    named = {name: class_names(one) for name, one in features.items() if isinstance(one, dict | list)}
    columns = [replace(column, classes=column.classes or named.get(column.name or "")) for column in table.columns]
    return replace(table, columns=columns)
