"""A claim's figure for one run, or one pair of runs, read from the tables."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lamina.errors import suggest
from lamina.report.tables import Tables
from lamina.study.analysis import Source
from lamina.study.schema.claims import Figure


class UnreadableError(Exception):
    """Why a run has no figure, in words for the `claims` table."""


class Reading(NamedTuple):
    value: float
    low: float
    high: float
    """The ends of its interval over samples. Where the tables have none, they are the value."""


def _trend(curve: pl.DataFrame) -> float:
    return float(curve.select(pl.corr("layer", "value", method="spearman")).item())


_REDUCTIONS: dict[str, tuple[int, Callable[[pl.DataFrame], Any]]] = {
    "mean": (1, lambda curve: curve["value"].mean()),
    "sum": (1, lambda curve: curve["value"].sum()),
    "min": (1, lambda curve: curve["value"].min()),
    "max": (1, lambda curve: curve["value"].max()),
    "argmin": (1, lambda curve: curve["layer"][int(np.argmin(curve["value"].to_numpy()))]),
    "argmax": (1, lambda curve: curve["layer"][int(np.argmax(curve["value"].to_numpy()))]),
    "smallest-rise": (2, lambda curve: curve["value"].diff().min()),
    "trend": (3, _trend),
}
"""The fewest layers that each needs, and the function."""


class Reader:
    def __init__(self, tables: Tables, controls: Collection[str]) -> None:
        self._runs = {row["run"]: row for row in tables["runs"].to_dicts()}
        self.at_chance = {run for run, row in self._runs.items() if row["learned"] is False and run not in controls}
        self._layers = tables["layers"].partition_by("run", as_dict=True)
        self._tables = tables

    def read(self, figure: Figure, source: Source | None, runs: Sequence[str]) -> Reading:
        for run in runs:
            if (state := self._runs[run]["state"]) != "done":
                raise UnreadableError(f"a run {'was ' * (state == 'skipped')}{state}: {self._runs[run]['reason']}")
        if figure.column:
            value = self._column(figure.column, runs[0])
            return Reading(value, value, value)
        if source:
            curve = self._own_curve(figure, source, runs)
            return _reduced(figure, curve, curve["layer"].to_list())
        if (rows := self._layers.get((runs[0],))) is None:
            raise UnreadableError("a run has no figures by layer")
        return _reduced(figure, _layer_curve(figure, rows), range(1, max(rows["layer"]) + 1))

    def strategy(self, run: str) -> tuple[Any, ...]:
        return tuple(self._runs[run].get(key) for key in ("tuning", "layer_bottom", "layer_top", "layer_head"))

    def _column(self, name: str, run: str) -> float:
        row = self._runs[run]
        if name not in row:
            raise UnreadableError(f"the runs table has no column '{name}'; {suggest(name, _numeric(row))}")
        if not isinstance(row[name], int | float) or not math.isfinite(row[name]):
            raise UnreadableError(f"a run has no number for '{name}'")
        return float(row[name])

    def _own_curve(self, figure: Figure, source: Source, runs: Sequence[str]) -> pl.DataFrame:
        picking = {role: run for role, run in zip(source.roles, runs, strict=True) if role not in source.ignored}
        table = self._tables[source.table].drop_nulls(source.layer)
        rows = table.filter(pl.col(column).eq_missing(value) for column, value in (picking | source.where).items())
        rows = _of_split(figure, rows) if "split" in rows.columns and len(rows) else rows
        if rows.is_empty() or rows[source.layer].is_duplicated().any():
            found = "several rows for one layer" if len(rows) else "no rows"
            raise UnreadableError(f"a {'pair' if len(runs) > 1 else 'run'} has {found} in the {source.table} table")
        value = pl.col(str(figure.metric)).cast(pl.Float64)
        return rows.select(layer=source.layer, value=value, low=None, high=None).sort("layer")


def _numeric(row: Mapping[str, Any]) -> list[str]:
    return [name for name, value in row.items() if isinstance(value, int | float)]


def _layer_curve(figure: Figure, rows: pl.DataFrame) -> pl.DataFrame:
    if figure.metric not in (known := rows["metric"].unique(maintain_order=True).to_list()):
        raise UnreadableError(f"a run has no metric '{figure.metric}'; {suggest(figure.metric, known)}")
    return _of_split(figure, rows.filter(metric=figure.metric)).sort("layer")


def _of_split(figure: Figure, rows: pl.DataFrame) -> pl.DataFrame:
    splits = [figure.split] if figure.split else ["test", "validation", "train"]
    for split in splits:
        if len(own := rows.filter(split=split)):
            return own
    raise UnreadableError(f"a run has no '{figure.metric}' on the {splits[0]} split")


def _reduced(figure: Figure, curve: pl.DataFrame, layers: Sequence[int]) -> Reading:
    """`layers` are those that `first`, `middle` and `last` count among."""
    metric = figure.metric
    named = (figure.layers or ["first", "last"]) if figure.layer is None else [figure.layer] * 2
    low, high = (_number(name, layers) for name in named)
    present = set(curve["layer"])
    if absent := [at for at in (low, high, *(at for at in layers if low < at < high)) if at not in present]:
        # Whatever part of a range is there would pass for the whole of it.
        raise UnreadableError(f"a run has no '{metric}' at layer {absent[0]}")
    curve = curve.filter(pl.col("layer").is_between(low, high))
    if len(undefined := curve.filter(~pl.col("value").is_finite().fill_null(False))):
        raise UnreadableError(f"'{metric}' is undefined at layer {undefined['layer'][0]} of a run")
    if figure.over is None:
        return Reading(*curve.select("value", pl.coalesce("low", "value"), pl.coalesce("high", "value")).row(0))
    fewest, reduce = _REDUCTIONS[figure.over]
    if len(curve) < fewest:
        raise UnreadableError(f"'{figure.over}' needs {fewest} or more layers, and a run has {len(curve)} there")
    if not math.isfinite(value := float(reduce(curve))):
        raise UnreadableError(f"'{metric}' is the same at every layer of a run, so it has no trend")
    return Reading(value, value, value)


def _number(layer: int | str, layers: Sequence[int]) -> int:
    if isinstance(layer, int):
        return layer
    name, offset = re.findall(r"([a-z]+)(.*)", layer)[0]
    return layers[{"first": 0, "middle": (len(layers) - 1) // 2, "last": -1}[name]] + int(offset or 0)
