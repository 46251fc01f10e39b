"""The study's tables: how they are put together from steps, and their files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lamina.store.layout import Results, StepFolder
from lamina.store.manifest import read_manifest
from lamina.store.records import read_record
from lamina.store.rows import FORMAT, VERSION_KEY, read_rows
from lamina.store.skipped import ending_of
from lamina.study.report_specs import PartRow, RunRow

Tables = dict[str, pl.DataFrame]

_TEXT, _WHOLE, _REAL = pl.String, pl.Int64, pl.Float64
_TYPES: dict[str, Any] = {"str": _TEXT, "int": _WHOLE, "float": _REAL, "bool": pl.Boolean}
RUN_RESULTS = {
    "state": _TEXT,
    "reason": _TEXT,
    "learned": pl.Boolean,
    "train_seconds": _REAL,
    "train_precision": _TEXT,
    "parameters": _WHOLE,
    "effective_depth": _WHOLE,
    "effective_depth_relative": _WHOLE,
}
"""Columns of `runs` that are there even if no step fills them."""


def gather_table(name: str, types: Mapping[str, str], parts: Iterable[PartRow], results: Results) -> pl.DataFrame:
    columns = {column: _TYPES[kind] for column, kind in types.items()}
    frames = [pl.DataFrame(schema=columns)]
    for part in parts:
        if (rows := read_rows(results.step(part.step).path, name)) is not None:
            labels = {
                key: pl.lit(label, _TEXT).cast(columns[key]) for key, label in part.labels.items() if key in columns
            }
            frames.append(pl.DataFrame(rows).with_columns(**labels))
    return pl.concat(frames, how="diagonal_relaxed")


def with_plugin_labels(table: pl.DataFrame, labels: Mapping[str, str]) -> pl.DataFrame:
    """A step knows a plug-in by its content, and the study's tables call it by the study's label."""
    columns = [name for name in ("metric", "measure") if labels and name in table.columns]
    return table.with_columns(pl.col(name).replace(dict(labels)) for name in columns)


def gather_runs(runs: Sequence[RunRow], parts: Iterable[PartRow], results: Results) -> pl.DataFrame:
    found: dict[str, dict[str, Any]] = {run.run: {"state": "done"} for run in runs}
    for part in (part for part in parts if "run" in part.labels):
        row, folder = found[str(part.labels["run"])], results.step(part.step).path
        if (rows := read_rows(folder, "runs")) is not None:
            row |= rows.to_pylist()[0]
        if part.step.startswith("train/") and "train_precision" not in row:
            row["train_precision"] = _unrecorded_precision(results.step(part.step))
        if ending := ending_of(folder):
            row |= ending._asdict() | ({"skipped": ending.reason} if ending.state == "skipped" else {})
    for run in runs:
        if run.failed and found[run.run]["state"] == "done":
            found[run.run] |= {"state": "failed", "reason": run.failed}
    names = dict.fromkeys([*RUN_RESULTS, *(name for row in found.values() for name in row)])
    return pl.DataFrame(
        [
            pl.Series("run", list(found)),
            *(_axis_column(axis, [run.levels[axis] for run in runs]) for axis in runs[0].levels),
            *(pl.Series(name, [row.get(name) for row in found.values()], RUN_RESULTS.get(name)) for name in names),
        ]
    )


def _unrecorded_precision(training: StepFolder) -> str | None:
    """That of a training from before it was recorded. What `auto` chose on a GPU depended on the card."""
    if not (training.path / "training.parquet").exists() or (manifest := read_manifest(training)) is None:
        return None
    asked: str = read_record(training.spec)["settings"].get("train", {}).get("precision", "auto")
    return asked if asked != "auto" else "unrecorded" if manifest.environment.get("gpus") else "float32"


def _axis_column(name: str, levels: list[Any]) -> pl.Series:
    """Numbers stay numbers, unless the axis mixes them with text."""
    kinds = {type(level) for level in levels if level is not None}
    if kinds == {int} or (not kinds and name == "seed"):
        return pl.Series(name, levels, _WHOLE)
    if kinds == {bool}:
        return pl.Series(name, levels, pl.Boolean)
    if kinds and kinds <= {int, float}:
        return pl.Series(name, [None if level is None else float(level) for level in levels], _REAL)
    return pl.Series(name, [None if level is None else str(level) for level in levels], _TEXT)


def save_tables(tables: Tables, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        # In one piece, or a long table's bytes would depend on which steps its rows came from.
        table.rechunk().write_parquet(folder / f"{name}.parquet", metadata={VERSION_KEY: str(FORMAT)})
        _inert(table).write_csv(folder / f"{name}.csv")


def load_tables(folder: Path) -> Tables:
    # Bytes, because polars would read a path with brackets in it as a glob.
    return {path.stem: pl.read_parquet(path.read_bytes()) for path in sorted(folder.glob("*.parquet"))}


def _inert(table: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    formula = r"^([=@\t\r]|[-+].*[^0-9.eE+-]|[-+][^0-9.]|[-+][0-9.]+[-+])"
    columns = [column.str.replace(formula, "'$1") if column.dtype == _TEXT else column for column in table]
    names = pl.Series(table.columns).str.replace(formula, "'$1")
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
