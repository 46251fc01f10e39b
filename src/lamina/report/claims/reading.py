"""A figure for one run, or one pair of runs, read from the tables."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from lamina.errors import suggest
from lamina.measures.resampling import SPREAD, Resampled, Spread, of_peak, of_rank_correlation
from lamina.report.claims.intervals import Estimate, stacked
from lamina.report.tables import Tables
from lamina.study.analysis import Source
from lamina.study.grid import RUN_FIGURES
from lamina.study.schema.claims import Figure

Curve = dict[int, tuple[float | None, str | None]]
"""By layer, a value and its stored spread."""

EXTREMES = {"max": True, "min": False, "smallest-rise": False}
"""Whether each is the highest of its figures."""
_FEWEST = {"smallest-rise": 2, "trend": 3}


class UnreadableError(Exception):
    """Why a run has no figure, in words for the `claims` table."""


class Reader:
    def __init__(self, tables: Tables, controls: Collection[str] = ()) -> None:
        self.runs = {row["run"]: row for row in tables["runs"].to_dicts()}
        self.at_chance = {run for run, row in self.runs.items() if row["learned"] is False and run not in controls}
        self.curves: dict[str, dict[str, dict[str, Curve]]] = {}
        """The `layers` table, by run, metric and split."""
        layers = tables["layers"]
        cells = layers.select("run", "metric", "split", "layer", "value", _spreads(layers, "value"))
        for run, metric, split, layer, value, spread in cells.iter_rows():
            self.curves.setdefault(run, {}).setdefault(metric, {}).setdefault(split, {})[layer] = value, spread
        self.tables, self.metrics = tables, set(layers["metric"])

    def read(self, figure: Figure, source: Source | None, runs: Sequence[str]) -> Estimate:
        """It has one axis: one figure, or for an extreme all those that it is among."""
        for run in runs:
            if (state := self.runs[run]["state"]) != "done":
                raise UnreadableError(f"a run {'was ' * (state == 'skipped')}{state}: {self.runs[run]['reason']}")
        if figure.column:
            return stacked([self._column(figure.column, runs[0])])
        return _reduced(figure, *self.by_layer(figure, source, runs))

    def by_layer(self, figure: Figure, source: Source | None, runs: Sequence[str]) -> tuple[Estimate, list[int]]:
        """The metric at the layers that the figure is about, and their numbers."""
        if source:
            curve = self._own_curve(figure, source, runs)
            return _within(figure, curve, sorted(curve))
        if (metrics := self.curves.get(runs[0])) is None:
            raise UnreadableError("a run has no figures by layer")
        if figure.metric not in metrics:
            raise UnreadableError(f"a run has no metric '{figure.metric}'; {suggest(figure.metric, metrics)}")
        depth = max(max(curve) for splits in metrics.values() for curve in splits.values())
        splits = metrics[str(figure.metric)]
        return _within(figure, splits[_split(figure, splits)], range(1, depth + 1))

    def strategy(self, run: str) -> tuple[Any, ...]:
        return tuple(self.runs[run].get(key) for key in ("tuning", "layer_bottom", "layer_top", "layer_head"))

    def _column(self, name: str, run: str) -> Estimate:
        row = self.runs[run]
        if name not in row:
            numeric = [name for name, value in row.items() if isinstance(value, int | float)]
            raise UnreadableError(f"the runs table has no column '{name}'; {suggest(name, numeric)}")
        if not isinstance(value := row[name], int | float) or not math.isfinite(value):
            raise UnreadableError(f"a run has no number for '{name}'")
        of_training = Spread(step=isinstance(value, int))
        return Estimate.of(value, of_training if name in RUN_FIGURES else _parsed(row.get(name + SPREAD)))

    def _own_curve(self, figure: Figure, source: Source, runs: Sequence[str]) -> Curve:
        picking = {role: run for role, run in zip(source.roles, runs, strict=True) if role not in source.ignored}
        table, metric = self.tables[source.table], str(figure.metric)
        wanted = (pl.col(column).eq_missing(value) for column, value in (picking | source.where).items())
        rows = table.filter(pl.col(source.layer).is_not_null(), *wanted)
        if "split" in rows.columns and len(rows):
            rows = rows.filter(split=_split(figure, set(rows["split"])))
        if rows.is_empty() or rows[source.layer].is_duplicated().any():
            found = "several rows for one layer" if len(rows) else "no rows"
            raise UnreadableError(f"a {'pair' if len(runs) > 1 else 'run'} has {found} in the {source.table} table")
        cells = rows.select(source.layer, metric, _spreads(rows, metric)).iter_rows()
        return {layer: (value, spread) for layer, value, spread in cells}


def without_spreads(table: pl.DataFrame) -> pl.DataFrame:
    return table.drop(name for name in table.columns if name.endswith(SPREAD))


def _spreads(table: pl.DataFrame, column: str) -> pl.Expr:
    return pl.col(column + SPREAD) if column + SPREAD in table.columns else pl.lit(None).alias(SPREAD)


def _parsed(stored: str | None) -> Spread | None:
    return Spread(**json.loads(stored)) if stored else None


def _split(figure: Figure, present: Collection[str]) -> str:
    splits: list[str] = [figure.split] if figure.split else ["test", "validation", "train"]
    if (found := next((split for split in splits if split in present), None)) is None:
        raise UnreadableError(f"a run has no '{figure.metric}' on the {splits[0]} split")
    return found


def _within(figure: Figure, curve: Mapping[int, Any], layers: Sequence[int]) -> tuple[Estimate, list[int]]:
    """`layers` are those that `first`, `middle` and `last` count among."""
    named = (figure.layers or ["first", "last"]) if figure.layer is None else [figure.layer] * 2
    low, high = (_number(name, layers) for name in named)
    if absent := [at for at in (low, high, *(at for at in layers if low < at < high)) if at not in curve]:
        # Whatever part of a range is there would pass for the whole of it.
        raise UnreadableError(f"a run has no '{figure.metric}' at layer {absent[0]}")
    chosen = sorted(at for at in curve if low <= at <= high)
    if undefined := [at for at in chosen if curve[at][0] is None or not math.isfinite(curve[at][0])]:
        raise UnreadableError(f"'{figure.metric}' is undefined at layer {undefined[0]} of a run")
    if len(chosen) < (fewest := _FEWEST.get(figure.over or "", 1)):
        raise UnreadableError(f"'{figure.over}' needs {fewest} or more layers, and a run has {len(chosen)} there")
    return stacked([Estimate.of(curve[at][0], _parsed(curve[at][1])) for at in chosen]), chosen


def _reduced(figure: Figure, curve: Estimate, layers: Sequence[int]) -> Estimate:
    values, resampled = curve.values[0], Resampled(curve.values[0], curve.deviations, curve.grain)
    match figure.over:
        case "mean" | "sum":
            return curve.mapped(lambda array: getattr(array, str(figure.over))(axis=0, keepdims=True))
        case "smallest-rise":
            return curve.mapped(lambda array: np.diff(array, axis=0))
        case "argmin" | "argmax":
            sign = 1 if figure.over == "argmax" else -1
            value: float = layers[int(np.argmax(sign * values))]
            spread = of_peak(Resampled(sign * values, curve.deviations, curve.grain), layers)
        case "trend":
            if not np.ptp(values):
                raise UnreadableError(f"'{figure.metric}' is the same at every layer of a run, so it has no trend")
            value = float(np.corrcoef(np.arange(len(values)), pl.Series(values).rank())[0, 1])
            spread = of_rank_correlation(resampled, Resampled(np.array(layers), np.zeros((len(layers), 0))))
        case _:
            return curve
    return stacked([Estimate.of(value, None if curve.lacks_spread else spread)])


def _number(layer: int | str, layers: Sequence[int]) -> int:
    if isinstance(layer, int):
        return layer
    name, offset = re.findall(r"([a-z]+)(.*)", layer)[0]
    return layers[{"first": 0, "middle": (len(layers) - 1) // 2, "last": -1}[name]] + int(offset or 0)
