"""Each layer score against the probe, and each tuning strategy's score against its cost."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator

from lamina.analyses.selection.strategies import Strategy, rival_strategies, skipped_runs
from lamina.registry import CHOOSING_SCORES
from lamina.report.canvas import Chart, add_legend, pages, panel_grid
from lamina.report.curves import of_runs
from lamina.report.groups import Group, Layout
from lamina.report.tables import Tables
from lamina.report.words import capitalised

_COSTS = {
    "layers_tuned": ("layers tuned", "Layers tuned", 1.0),
    "trainable_parameters": ("trainable parameters", "Trainable parameters (millions)", 1e6),
    "step_seconds": ("step time", "Seconds a step", 1.0),
    "peak_memory_mb": ("peak memory", "Peak memory (MB)", 1.0),
}
"""For each column of `runs`: its words, its axis, and the unit of that axis."""
_MARKERS = "osD^vP<X>*"
_MOST_NUMBERED = 26
"""In a panel with more points, only the first setting's carry their layers' numbers."""


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    for score in (name for name in CHOOSING_SCORES.entries if name in layout.metrics):
        yield from _against_probe(score, tables, layout)
    panels = [
        (title, drawn)
        for title, strategies in rival_strategies(tables, layout)
        if len(drawn := [one for one in strategies if one.reported]) > 1
    ]
    groups = layout.by_run()
    skipped = list(dict.fromkeys(groups[run].title for run in skipped_runs(tables["runs"])))
    note = f" Skipped, as they fall outside the model: {'; '.join(skipped)}." if skipped else ""
    for cost in _COSTS:
        yield from _against_cost(cost, panels, note)


def _against_probe(score: str, tables: Tables, layout: Layout) -> Iterator[Chart]:
    layers = tables["layers"].filter(pl.col("value").is_not_nan())
    # As in the correlation, the probe is that of each run's most held-out split.
    order = pl.col("split").replace_strict({"test": 0, "validation": 1, "train": 2}, default=3, return_dtype=pl.Int64)
    probes = layers.filter(metric="probe").filter(order == order.min().over("run"))
    pairs = layers.filter(metric=score).join(probes.select("run", "layer", probe="value"), on=["run", "layer"])
    panels = [
        (panel.title, own)
        for panel in layout.panels
        if (own := [(g, rows) for g in panel.groups if len(rows := of_runs(pairs, g.runs))])
    ]
    words = layout.metrics[score]
    caption = (
        "Each point is a layer, with its number, as the mean over any seeds. Where the points lie along a line, the "
        "score ranks layers as the probe does, without fitting one. Pearson's correlations are in the table above."
    )
    for name, title, lot in pages(f"{score}-against-probe", f"{words.axis} against the probe", panels):
        figure, grid = _grid([title for title, _ in lot])
        legend: dict[str, Any] = {}
        for axes, (_, groups) in zip(grid, lot, strict=True):
            crowded = sum(rows["layer"].n_unique() for _, rows in groups) > _MOST_NUMBERED
            for place, (group, rows) in enumerate(groups):
                legend[group.label] = _layers_as_points(axes, group, rows, numbered=not (crowded and place))
            axes.set(xlabel=words.axis, ylabel=layout.metrics["probe"].axis)
            axes.set(xlim=layout.limits(score), ylim=layout.limits("probe"))
        add_legend(figure, legend)
        yield Chart(name, title, caption, figure)


def _layers_as_points(axes: Axes, group: Group, rows: pl.DataFrame, *, numbered: bool) -> Any:
    points = rows.group_by("layer").agg(pl.mean("value", "probe")).sort("layer")
    for layer, x, y in points.rows() if numbered else ():
        axes.annotate(
            str(layer), (x, y), (3, 3), textcoords="offset points", fontsize="x-small", color=group.pen.colour
        )
    axes.margins(0.08)
    return axes.plot(points["value"], points["probe"], **group.pen.points)[0]


def _against_cost(cost: str, panels: Sequence[tuple[str, Sequence[Strategy]]], note: str) -> Iterator[Chart]:
    words, axis, unit = _COSTS[cost]
    labels = dict.fromkeys(one.label for _, strategies in panels for one in strategies)
    markers = dict(zip(labels, itertools.cycle(_MARKERS)))
    caption = "Each point is a strategy, at its head: the mean over seeds, with bars of one standard error."
    if cost == "layers_tuned":
        caption += " Strategies that tune as many layers are set slightly apart."
    known = [(title, own) for title, strategies in panels if (own := [one for one in strategies if one.costs[cost]])]
    for name, title, lot in pages(f"tuning-{cost}", f"The task's score against {words}", known):
        figure, grid = _grid([title for title, _ in lot])
        legend: dict[str, Any] = {}
        for axes, (_, strategies) in zip(grid, lot, strict=True):
            shifts = _shifts(strategies) if cost == "layers_tuned" else [0.0] * len(strategies)
            for one, shift in zip(strategies, shifts, strict=True):
                x, y, group = one.costs[cost], one.reported, one.group
                assert x
                assert y
                style: dict[str, Any] = {"fmt": markers[one.label], "color": group.pen.colour, "markersize": 5}
                bars = axes.errorbar(x.mean / unit + shift, y.value.mean, y.value.error, x.error / unit, **style)
                legend[one.label] = bars.lines[0]
                axes.set(xlabel=axis, ylabel=capitalised(y.words))
            axes.set_xlim(left=0)
            if cost == "layers_tuned":
                axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        add_legend(figure, legend)
        yield Chart(name, title, caption + note, figure)


def _shifts(strategies: Sequence[Strategy]) -> list[float]:
    """Those with one number of layers are spread over less than one layer."""
    counts = [count.mean if (count := one.costs["layers_tuned"]) else 0 for one in strategies]
    return [
        (counts[:place].count(count) - (counts.count(count) - 1) / 2) * min(0.2, 0.8 / counts.count(count))
        for place, count in enumerate(counts)
    ]


def _grid(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Panels share no axis, since each may be of another task."""
    figure, grid = panel_grid(titles, (3.3 if len(titles) > 1 else 5.0, 2.7), share_y=False)
    for axes in grid:
        axes.xaxis.set_major_locator(AutoLocator())
        axes.locator_params(axis="x", nbins=5)
        axes.grid(axis="y")
    return figure, grid
