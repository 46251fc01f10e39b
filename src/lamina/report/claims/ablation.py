"""The `ablation` table: each value of each axis against its baseline, with the other axes held."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress
from statistics import fmean, stdev
from typing import Any

import numpy as np
import polars as pl

from lamina.report.claims.intervals import Effect, Estimate, Sample, seeds_of, why_no_interval
from lamina.report.claims.reading import Reader, UnreadableError
from lamina.study.report_specs import RunRow
from lamina.study.schema.claims import Figure
from lamina.study.titles import title_of

COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("axis", "value", "baseline", "setting", "metric", "layer"), pl.String),
    **dict.fromkeys(("mean", "delta", "low", "high"), pl.Float64),
    "seeds": pl.Int64,
    "split": pl.String,
    **dict.fromkeys(("sd", "baseline_mean", "baseline_sd"), pl.Float64),
    **dict.fromkeys(("better", "note", "run", "baseline_run"), pl.String),
}
LAYERS: dict[str, dict[str, Any]] = {name: {"layer": name} for name in ("first", "middle", "last")}
LAYERS["mean"] = {"over": "mean"}

_Cell = tuple[Any, ...]
"""A value for each axis, and None where it has no effect."""


def ablation_table(
    runs: Sequence[RunRow], baselines: Mapping[str, Any], reader: Reader, instead: Mapping[str, str] | None = None
) -> pl.DataFrame:
    """`baselines` has a value for every axis but the seed. `instead` is as `Analysis.compared`."""
    axes, cells = list(baselines), cells_of(runs, baselines)
    sample = functools.cache(lambda cell, metric, split, layer: sample_of(cells[cell], metric, split, layer, reader))
    rows = []
    for at, cell, base, label in _comparisons(list(cells), baselines):
        if (measured := measured_on(cells[cell], cells[base], reader)) is None:
            continue
        (main, split), first = measured, cells[cell][0]
        if (metric := instead.get(main) if instead else main) is None:
            continue
        held = {axis: base[n] if cell[n] is None else cell[n] for n, axis in enumerate(axes) if n != at}
        about = {"axis": axes[at], "value": _text(cell[at]), "baseline": label, "setting": title_of(held, held)}
        about |= {"metric": metric, "split": split, "run": first.run, "baseline_run": cells[base][0].run}
        about["better"] = better_end(main, first)
        both = [run.run for run in (*cells[cell], *cells[base])]
        states = [reader.runs[run]["state"] for run in both]
        lost = [f"{states.count(state)} of {len(states)} runs {state}" for state in sorted(set(states) - {"done"})]
        idle = [f"{count} of {len(both)} runs did not learn"] if (count := len(reader.at_chance & set(both))) else []
        for layer in LAYERS:
            sides = [sample(own, metric, split, layer) for own in (cell, base)]
            if all(sides) or (lost and any(sides)):
                row = compared(sides)
                rows.append(about | row | {"layer": layer, "note": "; ".join([*lost, *idle, *row["note"]]) or None})
    return pl.DataFrame(rows, schema=COLUMNS)


def cells_of(runs: Sequence[RunRow], axes: Collection[str]) -> dict[_Cell, list[RunRow]]:
    """The seeds of each setting."""
    cells: dict[_Cell, list[RunRow]] = {}
    for run in runs:
        cells.setdefault(tuple(run.levels[axis] for axis in axes), []).append(run)
    return cells


def better_end(metric: str, run: RunRow) -> str:
    return "lower" if metric == run.metric and not run.higher_is_better else "higher"


def sample_of(runs: Sequence[RunRow], metric: str, split: str, layer: str, reader: Reader) -> Sample:
    """Of the seeds that have the figure."""
    figure = Figure.model_validate({"metric": metric, "split": split, **LAYERS[layer]})
    found: dict[tuple[int, ...], Estimate] = {}
    for run in runs:
        with contextlib.suppress(UnreadableError):
            seeds = () if run.levels["seed"] is None else (run.levels["seed"],)
            found[seeds] = reader.read(figure, None, [run.run])
    return found


def _comparisons(cells: Sequence[_Cell], baselines: Mapping[str, Any]) -> Iterator[tuple[int, _Cell, _Cell, str]]:
    """The axis's place, a cell, the one that it is set against, and that one's name."""
    axes, wanted = list(baselines), list(baselines.values())
    # A value's number on its axis: 0 for no effect, and 1 for the baseline.
    numbers: list[dict[Any, int]] = [{None: 0, value: 1} for value in wanted]
    coded = np.array([[own.setdefault(v, len(own)) for own, v in zip(numbers, cell, strict=True)] for cell in cells])
    for at, axis in enumerate(coded.T):
        bases = np.flatnonzero(axis <= 1)
        others = coded[bases]
        for place in np.flatnonzero(axis).tolist():
            differing = (others != coded[place]) & (others > 0) & (coded[place] > 0)
            counts = differing.sum(axis=1)
            for base in bases[differing[:, at] & (counts == 1)]:
                yield at, cells[place], cells[base], _text(wanted[at])
            # The nearest runs on which the axis has no effect, because others are at their baseline.
            plain = (others[:, at] == 0) & (counts > 0) & ~(differing & (others > 1)).any(axis=1)
            for row in np.flatnonzero(plain & (counts == counts[plain].min(initial=len(axes)))):
                name = title_of(dict(zip(axes, cells[bases[row]], strict=True)), compress(axes, differing[row]))
                yield at, cells[place], cells[bases[row]], name


def measured_on(own: Sequence[RunRow], base: Sequence[RunRow], reader: Reader) -> tuple[str, str] | None:
    """The task's main metric, or else accuracy or the probe's score, on the most held-out split of both sides."""
    curves = [[reader.curves[run.run] for run in side if run.run in reader.curves] for side in (own, base)]
    for metric in (own[0].metric, "accuracy", "probe_f1", "probe") if own[0].metric == base[0].metric else ():
        for split in ("test", "validation", "train"):
            if any(curves) and all(any(split in one.get(metric, ()) for one in side) for side in curves if side):
                return metric, split
    return None


def compared(sides: Sequence[Sample]) -> dict[str, Any]:
    counts = [len(seeds_of(side)) for side in sides if seeds_of(side) or not side]
    row: dict[str, Any] = {"seeds": min(counts, default=0), "note": []}
    for prefix, side in zip(("", "baseline_"), sides, strict=True):
        if values := [one.values[0].item() for one in side.values()]:
            row |= {f"{prefix}mean": fmean(values), f"{prefix}sd": stdev(values) if len(values) > 1 else None}
    if not all(sides):
        return row
    effect = Effect.of([[side] for side in sides])
    interval, why = effect.interval(), why_no_interval(sides)
    if why or interval.low == interval.high:
        return row | {"delta": effect.value, "note": [why or "neither the seeds nor the rows move it"]}
    return row | {"delta": effect.value} | interval._asdict()


def _text(level: Any) -> str:
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)
