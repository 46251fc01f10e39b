"""Quality against depth and against measured speed, for each way of shrinking."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl
from matplotlib.ticker import MaxNLocator

from lamina.report.canvas import Chart, Line, line_charts
from lamina.report.curves import of_runs, pool, seed_means
from lamina.report.findings import Overview
from lamina.report.groups import Layout
from lamina.report.style import Pen, pens_for
from lamina.report.tables import Tables
from lamina.study.metrics import TASK_METRICS

_WAY = ("choose", "repair")
_CAPTION = "A line is one way to choose blocks and one to repair the gaps, and {}. Neither saw these rows."


def _parts(tables: Tables, layout: Layout) -> Iterator[tuple[str, pl.DataFrame]]:
    """The rows of each group on each split, with a title. The full model's come first."""
    table = tables["shrinking"].sort(pl.col("choose").is_not_null(), *_WAY, -pl.col("keep"), maintain_order=True)
    for group in layout.groups:
        for (split,), rows in of_runs(table, group.runs).partition_by("split", as_dict=True).items():
            yield f"{group.title}, {split} rows", rows


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    ways = tables["shrinking"].select(_WAY).drop_nulls().unique().sort(_WAY).rows()
    pens, parts = dict(zip(ways, pens_for(len(ways)), strict=True)), list(_parts(tables, layout))
    for metric in dict.fromkeys(rows["metric"][0] for _, rows in parts):
        axis = layout.words(TASK_METRICS[metric].axis if metric in TASK_METRICS else metric.capitalize(), metric)
        for x, name, label, end in (
            ("keep", "depth", "Blocks kept", "ends on the right at the full model"),
            ("speedup_measured", "speed", "Measured speed-up", "starts on the left at the full model"),
        ):
            panels = [(title, _lines(rows, pens, x)) for title, rows in parts if rows["metric"][0] == metric]
            stem, title = f"shrinking-{metric}-{name}", f"Shrinking: {axis.lower()} against {name}"
            caption, limits = _CAPTION.format(end), layout.limits(metric)
            for chart in line_charts(stem, title, caption, panels, label, axis, limits=limits):
                for axes in chart.figure.axes if name == "speed" else ():
                    axes.xaxis.set(major_locator=MaxNLocator(nbins=5), major_formatter="{x:g}×")
                yield chart


def _lines(rows: pl.DataFrame, pens: Mapping[tuple[str, str], Pen], x: str) -> list[Line]:
    """One for each way that has rows. All go through the full model."""
    full, lines = rows.filter(pl.col("choose").is_null()), []
    for (choose, repair), pen in pens.items():
        own = rows.filter(choose=choose, repair=repair)
        both = pl.concat([full, own]).with_columns(pl.col(x).mean().over("keep"))
        if len(own) and (curve := pool(both, x)):
            lines.append(Line(f"{choose}, {repair}", pen, curve))
    return lines


def opening(tables: Tables, layout: Layout) -> Iterator[Overview]:
    for title, rows in _parts(tables, layout):
        metric, lone = rows["metric"][0], rows["run"].n_unique() == 1
        header = ["Choose", "Repair", "Blocks", metric.capitalize(), "Change", "Parameters", "Speed"]
        means = seed_means(rows.with_columns(pl.col("parameters").cast(float)), *_WAY, "blocks" if lone else "keep")
        cells = [
            [
                row["choose"] or "full model",
                row["repair"] or "",
                _ranges(row["blocks"]) if lone else str(row["keep"]),
                _figure(row, "value", "", "", lone),
                _figure(row, "change", "change_", "+", lone),
                f"{row['parameters']:,.0f}",
                f"{row['speedup_measured']:.2f}×",
            ]
            for row in means
        ]
        part = f" (from {100 * share:.2g}% of the data)" if (share := rows["share"][0]) < 0.99 else ""
        note = f"On {rows['samples'][0]:,} samples{part}, {'with 95% intervals' if lone else 'as means over seeds'}."
        note += f" Speed is measured on: {', '.join(rows['hardware'].drop_nulls().unique().sort())}."
        if metric == "loss":
            note += f" Perplexity, in the same order: {', '.join(_perplexity(row['value']) for row in means)}."
        yield Overview(f"Smaller models of {title}", header, cells, note, keys=3, minor=[4])


def _perplexity(loss: float) -> str:
    return f"{math.exp(min(loss, 700)):,.1f}"


def _figure(row: dict[str, Any], name: str, prefix: str, sign: str, with_interval: bool) -> str:
    value, low, high = (row[key] for key in (name, f"{prefix}low", f"{prefix}high"))
    interval = f" ({low:{sign}.3f} to {high:{sign}.3f})" if with_interval and low is not None and low < high else ""
    return "" if value is None else f"{value:{sign}.3f}{interval}"


def _ranges(blocks: str) -> str:
    """`1 2 3 5` as `1-3 5`."""
    kept = list(map(int, blocks.split()))
    starts, ends = ([block for block in kept if block + step not in kept] for step in (-1, 1))
    return " ".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))
