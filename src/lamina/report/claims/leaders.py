"""Who is best: the tables `ablation_settings` and `ablation_best`, with the intervals of the `ablation` table."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import polars as pl

from lamina.measures.resampling import ALPHA
from lamina.report.claims.ablation import LAYERS, better_end, cells_of, compared, measured_on, sample_of
from lamina.report.claims.intervals import Effect, Sample, averaged
from lamina.report.claims.reading import Reader
from lamina.report.tables import Tables
from lamina.study.report_specs import RunRow

_SHARED: dict[str, Any] = {
    **dict.fromkeys(("metric", "split", "better", "layer"), pl.String),
    **dict.fromkeys(("delta", "low", "high"), pl.Float64),
    "seeds": pl.Int64,
}
SETTINGS = {
    "run": pl.String,
    "baseline_run": pl.String,
    **_SHARED,
    "mean": pl.Float64,
    "sd": pl.Float64,
    "best": pl.Boolean,
}
BEST = {
    **dict.fromkeys(("axis", "run", "rival_run"), pl.String),
    **_SHARED,
    **dict.fromkeys(("settings", "left_out", "reversed"), pl.Int64),
}

_Read = Callable[[str, str], Sample]
"""Given a setting's first run and a layer."""


def leader_tables(
    runs: Sequence[RunRow], baselines: Mapping[str, Any], ablation: pl.DataFrame, reader: Reader
) -> Tables:
    cells = cells_of(runs, baselines) if len(ablation) else {}
    members = {cell[0].run: cell for cell in cells.values()}
    sample = functools.cache(lambda metric, split, run, layer: sample_of(members[run], metric, split, layer, reader))
    settings, best = [], []
    for block in _blocks([cell[0] for cell in cells.values()]):
        base = min(block, key=lambda run: sum(run.levels[axis] not in (None, v) for axis, v in baselines.items()))
        # Where the baseline has no trained head, as it comes, all settings are measured by the probe.
        found = {run.run: measured_on(members[run.run], members[base.run], reader) for run in block}
        kinds = Counter(kind for run, kind in found.items() if kind and (run != base.run or len(block) == 1))
        for metric, split in kinds:
            better = better_end(metric, base)
            own = [run for run, kind in found.items() if kind == (metric, split) or run == base.run]
            rows = _settings(own, base.run, functools.partial(sample, metric, split), better)
            settings += [row | {"metric": metric, "split": split, "better": better} for row in rows]
    levels = {run.run: run.levels for run in runs}
    parts = ablation.drop_nulls("delta").partition_by("axis", "metric", "split", "better", as_dict=True)
    for (axis, metric, split, better), part in parts.items():
        rows = _answer(part, {run: own[axis] for run, own in levels.items()}, functools.partial(sample, metric, split))
        best += [row | {"axis": axis, "metric": metric, "split": split, "better": better} for row in rows]
    return {"ablation_settings": pl.DataFrame(settings, SETTINGS), "ablation_best": pl.DataFrame(best, BEST)}


def _blocks(runs: Sequence[RunRow]) -> list[list[RunRow]]:
    """Settings are rivals if they share a model and a data set; or the data set, if that leaves none a rival."""
    for keys in (("dataset", "model"), ("dataset",), ()):
        blocks: dict[tuple[Any, ...], list[RunRow]] = {}
        for run in runs:
            blocks.setdefault((run.metric, *(run.levels[key] for key in keys)), []).append(run)
        if len(blocks) < len(runs):
            break
    return list(blocks.values())


def _settings(runs: Sequence[str], base: str, read: _Read, better: str) -> Iterator[dict[str, Any]]:
    """The leader is `best` if it clearly beats every rival. That all tests must pass makes a correction needless."""
    sign = 1 if better == "higher" else -1
    for layer in LAYERS:
        samples = {run: sample for run in runs if (sample := read(run, layer))}
        ranked = sorted(samples, key=lambda run: -sign * _mean(samples[run]))
        wins = len(ranked) > 1 and all(_side([samples[ranked[0]], samples[run]]) == sign for run in ranked[1:])
        for run, sample in samples.items():
            row = compared([sample, {} if run == base else read(base, layer)])
            seeds = len(sample) if () not in sample else 0
            is_best = wins and run == ranked[0]
            yield row | {"run": run, "baseline_run": base, "layer": layer, "seeds": seeds, "best": is_best}


def _answer(rows: pl.DataFrame, level: Mapping[str, Any], read: _Read) -> Iterator[dict[str, Any]]:
    """The value that leads at the first layer, against the best other one and the reference, there and at the last.

    The reference is the run on which the axis has no effect, if there is one, and otherwise the baseline value.
    """
    sign = 1 if rows["better"][0] == "higher" else -1
    found: dict[tuple[str, str], dict[Any, str]] = {}
    plain: dict[str, str] = {}
    for run, base, setting in rows.select("run", "baseline_run", "setting").unique(maintain_order=True).iter_rows():
        if level[base] is None:
            plain[run] = base
        else:
            found.setdefault((base, setting), {level[base]: base})[level[run]] = run
    # Each line has the runs that differ in this axis alone, the baseline first.
    every = list(found.values()) or [{level[run]: run} for run in plain]
    every = [line | {None: plain[run]} if (run := next(iter(line.values()))) in plain else line for line in every]
    has_first = any(all(read(run, "first") for run in line.values()) for line in every)
    layers = ["first", "last"] if has_first else ["last"]
    # A line's make is its values and their seeds. Means over lines of different makes could not be compared.
    makes = [tuple((value, *(tuple(read(run, at)) for at in layers)) for value, run in line.items()) for line in every]
    whole = Counter(make for make in makes if all(all(part[1:]) for part in make))
    if not whole:
        return
    chosen = max(whole, key=lambda make: (len(make), whole[make], sum(len(part[1]) for part in make)))
    lines = [line for line, make in zip(every, makes, strict=True) if make == chosen]

    def ranked(layer: str) -> list[Any]:
        values = [value for value in lines[0] if value is not None]
        return sorted(values, key=lambda value: -sign * fmean(_mean(read(line[value], layer)) for line in lines))

    leader, reference = ranked(layers[0])[0], None if None in lines[0] else next(iter(lines[0]))
    for layer in layers:
        rivals = [*[value for value in ranked(layer) if value != leader][:1], reference]
        for rival in dict.fromkeys(value for value in rivals if value != leader):
            sides = [[read(line[value], layer) for line in lines] for value in (leader, rival)]
            row = compared([{seeds: averaged([one[seeds] for one in side]) for seeds in side[0]} for side in sides])
            against = sum(_side(pair, len(lines)) * row["delta"] < 0 for pair in zip(*sides, strict=True))
            counts = {"settings": len(lines), "left_out": len(every) - len(lines), "reversed": against}
            yield row | counts | {"layer": layer, "run": lines[0][leader], "rival_run": lines[0][rival]}


def _mean(sample: Sample) -> float:
    return fmean(one.values[0].item() for one in sample.values())


def _side(pair: Sequence[Sample], among: int = 1) -> int:
    """1 if the difference is clearly above 0, and -1 if below. One of many is judged more strictly (Bonferroni)."""
    if "low" not in compared(pair):
        return 0
    low, high = Effect.of([[side] for side in pair]).interval(ALPHA / among)
    return int(low > 0) - int(high < 0)
