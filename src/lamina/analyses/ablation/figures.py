"""Each setting's gain at the first layer against its cost at the last."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lamina.analyses.ablation.blocks import Block, varying
from lamina.analyses.ablation.units import Unit
from lamina.report.canvas import Chart, add_legend, pages, panel_grid
from lamina.report.groups import Group, Layout
from lamina.report.style import GREY, PALETTE, Pen, pens_for


def trade_charts(name: str, blocks: Sequence[Block], unit: Unit, layout: Layout) -> Iterator[Chart]:
    bases = [block.baseline for block in blocks]
    across, points = varying(bases), [(block, own) for block in blocks if (own := _points(block))]
    drawn = [axis for axis in bases[0].levels if any(axis in varying(block.groups) for block in blocks)]
    pens, entries = _pens([group for _, own in points for group in own], drawn, layout)
    baselines = " or ".join(dict.fromkeys(layout.names.title(base.levels, drawn) for base in bases))
    caption = (
        f"Each point is a setting's {unit.words} against the baseline ({baselines}), where the dotted lines cross. "
        "Up and to the left is better. Bars are 95% intervals over seeds and held-out rows, and one that crosses a "
        "line is within the noise. Long ones run off the panel."
    )
    if len(set(pens.values())) < len({layout.names.title(g.levels, drawn) for _, own in points for g in own}):
        caption += f" Points that look alike differ in {' or '.join(map(layout.names.axis, drawn[2:]))}."
    suffix = " (points)" * unit.is_share
    for page_name, title, lot in pages(name, "Early gain against cost at the last layer", points):
        titles = [layout.names.title(block.baseline.levels, across) for block, _ in lot]
        figure, grid = panel_grid(titles, (3.3, 2.4), share_y=True, columns=4 if len(lot) > 6 else None)
        for axes, (block, own) in zip(grid, lot, strict=True):
            _draw(axes, [(pens[group.runs[0]], block.rows[group.runs[0]]) for group in own], unit)
            axes.set_xlabel(f"Cost at the last layer{suffix}")
            if (place := axes.get_subplotspec()) and place.is_first_col():
                axes.set_ylabel(f"Gain at the first\nlayer{suffix}")
        add_legend(figure, {label: Line2D([], [], **pen.points) for label, pen in entries.items()})
        yield Chart(page_name, title, caption, figure)


def _points(block: Block) -> list[Group]:
    def has(group: Group, layer: str) -> bool:
        return block.rows[group.runs[0]].get(layer, {}).get("delta") is not None

    return [group for group in block.groups if has(group, "first") and has(group, "last")]


def _draw(axes: Axes, points: Sequence[tuple[Pen, Mapping[str, Mapping[str, Any]]]], unit: Unit) -> None:
    bars: dict[str, Any] = {"linewidth": 0.9, "alpha": 0.7 if len(points) <= len(PALETTE) else 0.25}
    means = [(0.0, 0.0)]
    for pen, rows in points:
        gain, cost = (
            [row[end] * unit.scale * sign for end in ("delta", "low", "high") if row[end] is not None]
            for row, sign in ((rows["first"], unit.sign), (rows["last"], -unit.sign))
        )
        axes.plot(cost[0], gain[0], markersize=5, zorder=3, **pen.points)
        means.append((cost[0], gain[0]))
        if gain[1:]:
            axes.vlines(cost[0], gain[1], gain[2], color=pen.colour, **bars)
        if cost[1:]:
            axes.hlines(gain[0], cost[1], cost[2], color=pen.colour, **bars)
    # Two seeds give bars so long that all points would fall together. Panels share y, so only the data limits move.
    least, most = np.min(means, axis=0), np.max(means, axis=0)
    room = np.maximum(most - least, 1e-3 * unit.scale) * (1, 0.3)
    axes.dataLim.set_points(np.clip(axes.dataLim.get_points(), least - room, most + room))
    axes.update_datalim([(0, 0)])
    for line in (axes.axhline, axes.axvline):
        line(0, color=GREY, linewidth=0.7, linestyle=":")
    axes.autoscale()
    axes.xaxis.set_major_locator(MaxNLocator(nbins=5, steps=[1, 2, 5, 10]))


def _pens(groups: Sequence[Group], axes: Sequence[str], layout: Layout) -> tuple[dict[str, Pen], dict[str, Pen]]:
    """By each group's first run, and the legend's. Among many, the marker shows one axis and the colour another."""
    labels = {group.runs[0]: layout.names.title(group.levels, axes) for group in groups}
    if len(distinct := list(dict.fromkeys(labels.values()))) <= len(PALETTE) or len(axes) == 1:
        entries = dict(zip(distinct, pens_for(len(distinct)), strict=True))
        if all(group.label == labels[group.runs[0]] for group in groups):
            entries = {group.label: group.pen for group in groups}
        return {run: entries[label] for run, label in labels.items()}, entries
    shapes, colours = (
        dict(zip(words, pens_for(len(words)), strict=True))
        for words in (list(dict.fromkeys(group.words[axis] for group in groups)) for axis in axes[:2])
    )
    pens = {g.runs[0]: Pen(colours[g.words[axes[1]]].colour, shapes[g.words[axes[0]]].marker) for g in groups}
    entries = {label: Pen(GREY, pen.marker) for label, pen in shapes.items()}
    idle = f"{layout.names.axis(axes[1])} has no effect"
    return pens, entries | {label or idle: Pen(pen.colour, "h") for label, pen in colours.items()}
