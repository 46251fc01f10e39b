"""The report's opening: a sentence for each axis, the table of settings, the plot, and every difference."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from lamina.analyses.ablation.blocks import Block, blocks_of, varying
from lamina.analyses.ablation.figures import trade_charts
from lamina.analyses.ablation.sentences import sentences
from lamina.analyses.ablation.units import Unit, is_noise
from lamina.report.canvas import Chart
from lamina.report.claims.ablation import LAYERS
from lamina.report.findings import Overview
from lamina.report.groups import Layout
from lamina.report.tables import Tables
from lamina.report.words import capitalised
from lamina.study.schema.run import Run

_NOISE = "†"


def opening(tables: Tables, layout: Layout) -> Iterator[str | Overview | Chart]:
    if tables["ablation"].is_empty():
        return
    yield from sentences(tables["ablation_best"], layout)
    for name, part, unit in _by_metric("ablation", tables["ablation_settings"], layout):
        blocks = blocks_of(part, layout)
        yield _settings(name, blocks, unit, layout)
        yield from trade_charts(name, blocks, unit, layout)


def findings(tables: Tables, layout: Layout) -> Iterator[Overview]:
    for name, part, unit in _by_metric("ablation-differences", tables["ablation"], layout):
        yield _differences(name, part, unit, layout)


def _by_metric(name: str, table: pl.DataFrame, layout: Layout) -> Iterator[tuple[str, pl.DataFrame, Unit]]:
    for number, part in enumerate(table.partition_by("metric", "split"), start=1):
        yield name + f"-{number}" * (number > 1), part, Unit.of(part.row(0, named=True), layout)


def _settings(name: str, blocks: Sequence[Block], unit: Unit, layout: Layout) -> Overview:
    groups = [group for block in blocks for group in block.groups]
    cells = [row for block in blocks for own in block.rows.values() for row in own.values()]
    outer, every = varying([block.baseline for block in blocks]), varying(groups) or list(groups[0].levels)
    axes = sorted(every, key=lambda axis: axis not in outer)
    layers = [layer for layer in LAYERS if any(row["layer"] == layer for row in cells)]
    ends = [layer for layer in ("first", "last") if layer in layers]
    seeds = sorted({row["seeds"] for row in cells})
    rows, bold, rules = list[list[str]](), list[tuple[int, int]](), []
    for block in blocks:
        rules.append(len(rows))
        for group in block.groups:
            own = block.rows[group.runs[0]]
            bold += [(len(rows), len(axes) + at) for at, layer in enumerate(layers) if own.get(layer, {}).get("best")]
            rows.append(
                [
                    *("–" if group.levels[a] is None else layout.names.value(a, group.levels[a]) for a in axes),
                    *(_level(own[layer], unit) if layer in own else "" for layer in layers),
                    *(_change(own[layer], unit) if layer in own else "" for layer in ends),
                    *[str(min(row["seeds"] for row in own.values()) or "–")] * (len(seeds) > 1),
                ]
            )
    header = [*(_heading(axis, layout) for axis in axes), *map(capitalised, layers)]
    header += [*(f"Δ {layer}" for layer in ends), *["Seeds"] * (len(seeds) > 1)]
    count = f"{seeds[0]} seeds" if len(seeds) == 1 else "seeds"
    notes = [f"Mean ± standard deviation over {count}."] * (seeds[-1] > 1)
    notes.append(f"Δ is the change from the baseline{' of its group' * (len(blocks) > 1)}, the row with no Δ.")
    if any(row["delta"] is not None and row["low"] is None for row in cells):
        notes.append("A Δ in brackets has no interval, as with one seed.")
    if any(row["low"] is not None for row in cells):
        notes.append(f"{_NOISE} is within the noise: its 95% interval, over seeds and held-out rows, includes 0.")
        notes.append(
            "Bold is clearly the best of its group." if bold else "No setting is clearly the best, so none is bold."
        )
    if seeds == [2] and any(map(is_noise, cells)):
        notes.append("A third seed would make intervals over seeds about a quarter as wide.")
    return Overview(
        f"{capitalised(unit.words)}{' (%)' * unit.is_share} by setting and layer",
        header,
        rows,
        " ".join(notes),
        name=name,
        keys=len(axes),
        bold=bold,
        rules=rules[1:],
        minor=[len(axes) + at for at, layer in enumerate(layers) if layer not in ends],
    )


def _heading(axis: str, layout: Layout) -> str:
    """A setting's key becomes words. A name that the user chose stays as it is."""
    is_key = axis.partition(".")[0] in Run.model_fields
    return layout.words(capitalised(layout.names.axis(axis).replace("_", " ")) if is_key else axis, axis)


def _level(row: Mapping[str, Any], unit: Unit) -> str:
    return unit.text(row["mean"]) + ("" if row["sd"] is None else f" ± {unit.text(row['sd'])}")


def _change(row: Mapping[str, Any], unit: Unit) -> str:
    if row["delta"] is None:
        return ""
    text = unit.text(row["delta"], "+")
    return f"({text})" if row["low"] is None else text + _NOISE * is_noise(row)


def _differences(name: str, table: pl.DataFrame, unit: Unit, layout: Layout) -> Overview:
    groups, rows, rules = layout.by_run(), list[list[str]](), []
    place = {run: number for number, group in enumerate(layout.groups) for run in group.runs}
    layers = [layer for layer in LAYERS if layer in table["layer"]]
    for (axis,), part in table.partition_by("axis", as_dict=True).items():
        rules.append(len(rows))
        pairs = part.partition_by("run", "baseline_run", as_dict=True)
        for run, base_run in sorted(pairs, key=lambda pair: (place[pair[0]], place[pair[1]])):
            group, base = groups[run], groups[base_run]
            held = {a: base.levels[a] if level is None else level for a, level in group.levels.items() if a != axis}
            against = base.apart_from(group) if base.levels[axis] is None else layout.value(axis, base, [group])
            own = {row["layer"]: _with_interval(row, unit) for row in pairs[run, base_run].iter_rows(named=True)}
            words = [layout.names.axis(axis), layout.value(axis, group, [base]), against]
            rows.append([*words, layout.names.title(held, held), *(own.get(layer, "") for layer in layers)])
    return Overview(
        f"Each value against its baseline: the change in {unit.words}{' (points)' * unit.is_share}",
        ["Axis", "Value", "Against", "Held", *map(capitalised, layers)],
        rows,
        f"± is the 95% interval over seeds and held-out rows. {_NOISE} is within the noise. Brackets mean no interval.",
        name=name,
        keys=4,
        rules=rules[1:],
        folded=True,
    )


def _with_interval(row: Mapping[str, Any], unit: Unit) -> str:
    if row["low"] is None:
        return _change(row, unit)
    half = max(row["high"] - row["delta"], row["delta"] - row["low"])
    return f"{unit.text(row['delta'], '+')} ± {unit.text(half)}{_NOISE * is_noise(row)}"
