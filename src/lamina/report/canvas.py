"""What all figures share: their style, a grid of panels, and line charts with seed bands."""

import math
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lamina.report.curves import Curve, of_runs, pool
from lamina.report.groups import Layout

T = TypeVar("T")

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A label with dollar signs is text.
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}
PANELS_PER_FIGURE = 12
BAND = "Lines are means over seeds, and bands span the lowest to the highest seed."


@dataclass(frozen=True)
class Chart:
    name: str
    """Its file name, which never holds a user's label."""
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    curve: Curve
    dashes: str = "-"
    marks: Sequence[tuple[float, float]] = ()
    """Points to single out."""


def seed_lines(rows: pl.DataFrame, layout: Layout, x: str) -> list[tuple[str, list[Line]]]:
    """For each panel, a line for each group that has rows."""
    curves = {id(group): pool(of_runs(rows, group.runs), x) for group in layout.groups}
    return [
        (panel.title, [Line(g.label, g.colour, curve) for g in panel.groups if (curve := curves[id(g)])])
        for panel in layout.panels
    ]


def pages(name: str, title: str, panels: Sequence[T]) -> Iterator[tuple[str, str, Sequence[T]]]:
    """Panels in figure-sized lots, each with a file name and a title."""
    count = math.ceil(len(panels) / PANELS_PER_FIGURE)
    for page in range(count):
        lot = panels[page * PANELS_PER_FIGURE :][:PANELS_PER_FIGURE]
        yield (f"{name}-{page + 1}", f"{title} ({page + 1} of {count})", lot) if count > 1 else (name, title, lot)


def panel_grid(titles: Sequence[str], size: tuple[float, float], *, share_y: bool) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    width = max(size[0] * columns, 5.0 if share_y else 0)
    figure = Figure(figsize=(width + 0.5, size[1] * rows + 0.5), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat)
    for spare in grid[len(titles) :]:
        spare.remove()
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(_wrapped(title, 36, 3))
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
    return figure, grid[: len(titles)]


def line_charts(
    name: str, title: str, caption: str, panels: Sequence[tuple[str, Sequence[Line]]], x_label: str, y_label: str
) -> Iterator[Chart]:
    for page_name, page_title, lot in pages(name, title, [panel for panel in panels if panel[1]]):
        figure, grid = panel_grid([panel_title for panel_title, _ in lot], (3.3, 2.5), share_y=True)
        legend: dict[str, Line2D] = {}
        for axes, (_, lines) in zip(grid, lot, strict=True):
            for line in lines:
                curve = line.curve
                axes.fill_between(curve.x, curve.low, curve.high, color=line.colour, alpha=0.18, linewidth=0)
                marker = "o" if len(curve.x) <= 16 else None
                (legend[line.label],) = axes.plot(
                    curve.x, curve.mean, color=line.colour, linestyle=line.dashes, marker=marker, markersize=3
                )
                for x, y in line.marks:
                    axes.plot(x, y, "D", color=line.colour, markersize=6, markeredgecolor="white", zorder=3)
            axes.set_xlabel(x_label)
            axes.grid(axis="y")
            if (place := axes.get_subplotspec()) and place.is_first_col():
                axes.set_ylabel(y_label)
        add_legend(figure, legend)
        yield Chart(page_name, page_title, caption, figure)


def add_legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    """Above the panels, in as many columns as fit. The figure grows by the further rows."""
    labels = [_wrapped(label, 48, 2) for label in handles]
    columns = max(1, int(figure.get_figwidth() / (0.075 * min(48, max(map(_width, labels))) + 0.6)))
    figure.set_figheight(figure.get_figheight() + 0.2 * (math.ceil(len(labels) / columns) - 1))
    figure.legend(list(handles.values()), labels, loc="outside upper center", ncols=columns)


def _wrapped(text: str, width: int, lines: int) -> str:
    return textwrap.fill(text, width * len(text) // _width(text) if text else width, max_lines=lines, placeholder="…")


def _width(text: str) -> int:
    """In Latin letters. One of Chinese, Japanese or Korean is as wide as two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in ("W", "F")) for letter in text)
