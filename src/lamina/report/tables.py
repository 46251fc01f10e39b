"""The study's tables: their columns, how they are put together from steps, and their files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lamina.store.layout import Results
from lamina.store.rows import FORMAT, VERSION_KEY, read_rows
from lamina.store.skipped import ending_of

Tables = dict[str, pl.DataFrame]

_TEXT, _WHOLE, _REAL = pl.String, pl.Int64, pl.Float64
COLUMNS: dict[str, dict[str, Any]] = {
    "layers": {
        "run": _TEXT,
        "split": _TEXT,
        "layer": _WHOLE,
        "metric": _TEXT,
        "value": _REAL,
        "low": _REAL,
        "high": _REAL,
    },
    "similarity": {
        "run_a": _TEXT,
        "run_b": _TEXT,
        "split": _TEXT,
        "layer_a": _WHOLE,
        "layer_b": _WHOLE,
        "measure": _TEXT,
        "value": _REAL,
        "samples": _WHOLE,
        "baseline": _REAL,
        "experiment": _TEXT,
    },
    "stitching": {
        "experiment": _TEXT,
        "bottom": _TEXT,
        "top": _TEXT,
        "control": _TEXT,
        "fit": _TEXT,
        "split": _TEXT,
        "layer_bottom": _WHOLE,
        "layer_top": _WHOLE,
        "error": _REAL,
        "top_error": _REAL,
        "penalty": _REAL,
        "unit": _TEXT,
        **dict.fromkeys(("distance", "cka", "cka_debiased"), _REAL),
        **dict.fromkeys(("kernel", "fit_rows", "fit_steps", "test_rows"), _WHOLE),
        "matched": pl.Boolean,
        "tolerance": _REAL,
    },
    "exits": {
        **dict.fromkeys(("run", "split", "rule"), _TEXT),
        **dict.fromkeys(("threshold", "risk_bound", "accuracy", "disagreement", "mean_layer", "speedup_layers"), _REAL),
        "calibration_rows": _WHOLE,
    },
    "exit_choice": {
        **dict.fromkeys(("run", "split", "rule"), _TEXT),
        **dict.fromkeys(("threshold", "accuracy", "disagreement", "mean_layer", "speedup_layers"), _REAL),
    },
    "timing": {
        **dict.fromkeys(("run", "rule"), _TEXT),
        "threshold": _REAL,
        **dict.fromkeys(("rows", "batch_size"), _WHOLE),
        **dict.fromkeys(("seconds_full", "seconds", "speedup_layers", "speedup_measured"), _REAL),
        "hardware": _TEXT,
    },
    "generation": {
        **dict.fromkeys(("run", "split"), _TEXT),
        **dict.fromkeys(("layer", "prompts"), _WHOLE),
        **dict.fromkeys(("perplexity", "generated_perplexity", "diversity", "coherence"), _REAL),
    },
    "generated_text": {"run": _TEXT, "layer": _WHOLE, "prefix": _TEXT, "continuation": _TEXT},
    "speculation": {
        **dict.fromkeys(("run", "split"), _TEXT),
        **dict.fromkeys(("layer", "draft", "prompts"), _WHOLE),
        **dict.fromkeys(("acceptance", "identical", "seconds_plain", "seconds", "speedup_measured"), _REAL),
        "hardware": _TEXT,
    },
    "preprocessing": {"run": _TEXT, "preprocessing": _TEXT},
    "training": {"run": _TEXT, "step": _WHOLE, "metric": _TEXT, "value": _REAL},
}
"""Tables with many rows for each run. A step adds to one by calling `write_rows` with its name."""

RUN_RESULTS = {
    "state": _TEXT,
    "reason": _TEXT,
    "learned": pl.Boolean,
    "train_seconds": _REAL,
    "parameters": _WHOLE,
    "effective_depth": _WHOLE,
    "effective_depth_relative": _WHOLE,
}
"""Columns of `runs` that are there even if no step fills them."""


def gather_table(name: str, parts: Iterable[Mapping[str, Any]], results: Results) -> pl.DataFrame:
    columns = COLUMNS[name]
    frames = [pl.DataFrame(schema=columns)]
    for part in parts:
        if (rows := read_rows(results.step(part["step"]).path, name)) is not None:
            shown = {key: label for key, label in part["labels"].items() if key in columns}
            labels = {key: pl.lit(label, _TEXT).cast(columns[key]) for key, label in shown.items()}
            frames.append(pl.DataFrame(rows).with_columns(**labels))
    return pl.concat(frames, how="diagonal_relaxed")


def with_measured_speed(exits: pl.DataFrame, timing: pl.DataFrame) -> pl.DataFrame:
    keys = ["run", "rule", "threshold"]
    return exits.join(timing.select(*keys, "speedup_measured"), on=keys, how="left", maintain_order="left")


def with_connectivity(stitching: pl.DataFrame) -> pl.DataFrame:
    """A pair is stitching-connected if no cut between matched layers has a penalty above the tolerance."""
    # A difference of two shares that equals the tolerance may be rounded to just above it.
    within = (pl.col("penalty") <= pl.col("tolerance") + 1e-9) | ~pl.col("matched")
    pair = ["experiment", "bottom", "top", "control", "fit", "kernel"]
    return stitching.with_columns(connected=within.all().over(pair))


def with_plugin_labels(table: pl.DataFrame, labels: Mapping[str, str]) -> pl.DataFrame:
    """A step knows a plug-in by its content, and the study's tables call it by the study's label."""
    columns = [name for name in ("metric", "measure") if labels and name in table.columns]
    return table.with_columns(pl.col(name).replace(dict(labels)) for name in columns)


def gather_runs(
    runs: Sequence[Mapping[str, Any]], parts: Iterable[Mapping[str, Any]], results: Results
) -> pl.DataFrame:
    found: dict[str, dict[str, Any]] = {run["run"]: {"state": "done"} for run in runs}
    for part in (part for part in parts if "run" in part["labels"]):
        row, folder = found[part["labels"]["run"]], results.step(part["step"]).path
        if (rows := read_rows(folder, "runs")) is not None:
            row |= rows.to_pylist()[0]
        if ending := ending_of(folder):
            row |= ending._asdict() | ({"skipped": ending.reason} if ending.state == "skipped" else {})
    for run in runs:
        if "failed" in run and found[run["run"]]["state"] == "done":
            found[run["run"]] |= {"state": "failed", "reason": run["failed"]}
    names = dict.fromkeys([*RUN_RESULTS, *(name for row in found.values() for name in row)])
    return pl.DataFrame(
        [
            pl.Series("run", list(found)),
            *(_axis_column(axis, [run["levels"][axis] for run in runs]) for axis in runs[0]["levels"]),
            *(pl.Series(name, [row.get(name) for row in found.values()], RUN_RESULTS.get(name)) for name in names),
        ]
    )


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
        table.write_parquet(folder / f"{name}.parquet", metadata={VERSION_KEY: str(FORMAT)})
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
