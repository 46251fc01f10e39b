"""What all figures share: a grid of panels, a legend, and line charts with their bands."""

import math
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from lamina.report.curves import Curve, of_runs, pool
from lamina.report.groups import Layout
from lamina.report.style import GREY, Pen, chosen_width, new_figure, text_scale

T = TypeVar("T")

PANELS_PER_FIGURE = 12
_SHADE = 0.18
_BANDS = {
    "seeds": "Lines are means over seeds, and shading spans the lowest to the highest seed.",
    "samples": "Whiskers on a single run are 95% bootstrap intervals over samples.",
}
_STRIP = "Beside each panel, the last layer is shown again on a finer scale."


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
    pen: Pen
    curve: Curve
    marks: Sequence[tuple[float, float]] = ()
    """Points to single out."""


def seed_lines(rows: pl.DataFrame, layout: Layout, x: str) -> list[tuple[str, list[Line]]]:
    """For each panel, a line for each group that has rows."""
    curves = {id(group): pool(of_runs(rows, group.runs), x) for group in layout.groups}
    return [
        (panel.title, [Line(g.label, g.pen, curve) for g in panel.groups if (curve := curves[id(g)])])
        for panel in layout.panels
    ]


def pages(name: str, title: str, panels: Sequence[T], columns: int = 1) -> Iterator[tuple[str, str, Sequence[T]]]:
    """Panels in figure-sized lots of whole rows, each with a file name and a title."""
    size = max(PANELS_PER_FIGURE // columns, 1) * columns
    count = math.ceil(len(panels) / size)
    for page in range(count):
        lot = panels[page * size :][:size]
        yield (f"{name}-{page + 1}", f"{title} ({page + 1} of {count})", lot) if count > 1 else (name, title, lot)


def panel_grid(
    titles: Sequence[str], size: tuple[float, float], *, share_y: bool, columns: int | None = None
) -> tuple[Figure, list[Axes]]:
    """`size` is that of one panel, in inches."""
    columns = min(len(titles), columns or (2 if len(titles) == 4 else 3))
    if width := chosen_width():
        columns = max(1, min(columns, int(width / (0.55 * size[0] * text_scale()))))
    rows = math.ceil(len(titles) / columns)
    figure = new_figure(min(max(size[0] * columns, 5.0 if share_y else 0) + 0.5, 12), size[1], rows)
    grid = list(figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat)
    for spare in grid[len(titles) :]:
        spare.remove()
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(wrapped(title, 0.8 * figure.get_figwidth() / columns, 3))
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
    return figure, grid[: len(titles)]


def line_charts(
    name: str,
    title: str,
    caption: str,
    panels: Sequence[tuple[str, Sequence[Line]]],
    x_label: str,
    y_label: str,
    *,
    limits: Sequence[float | None] = (None, None),
    columns: int | None = None,
    log: bool = False,
    last_layer: bool = False,
) -> Iterator[Chart]:
    """The caption gains words on the bands. With `last_layer`, a gap there that is too small to read is enlarged."""
    filled = [panel for panel in panels if panel[1]]
    columns = columns if columns and columns <= 5 and len(filled) == len(panels) else None
    for page_name, page_title, lot in pages(name, title, filled, columns or 1):
        strips = last_layer and not log and _hides_gap([lines for _, lines in lot])
        size = (3.3 + 0.6 * strips, 2.5)
        figure, grid = panel_grid([panel_title for panel_title, _ in lot], size, share_y=True, columns=columns)
        legend: dict[str, Any] = {}
        for axes, (_, lines) in zip(grid, lot, strict=True):
            legend |= draw_lines(axes, lines)
            axes.set_xlabel(x_label)
            if (place := axes.get_subplotspec()) and place.is_first_col():
                axes.set_ylabel(y_label)
            if strips:
                _last_layer(axes, lines)
        if strips:
            figure.set_layout_engine("constrained", wspace=0.05, w_pad=0.08)
        if log:
            _log_scale(grid[0])
        grid[0].set_ylim(*limits)
        bands = [band for band in _BANDS if any(line.curve.band == band for _, lines in lot for line in lines)]
        if len(bands) > 1:
            legend["range over seeds"] = Patch(color=GREY, alpha=_SHADE, linewidth=0)
            legend["95% interval over samples"] = Line2D([], [], color=GREY, marker="|", markersize=9, linestyle="none")
        add_legend(figure, legend)
        notes = [_BANDS[band] for band in bands] + ([_STRIP] if strips else [])
        yield Chart(page_name, page_title, " ".join([caption, *notes]), figure)


def _log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    # matplotlib's own labels are formulas, and no text here is read as one.
    axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    decades = np.ptp(np.log10(axes.get_ylim()))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if decades < 3 else (1,)))


def draw_lines(axes: Axes, lines: Iterable[Line]) -> dict[str, Line2D]:
    """A range over seeds is shaded, and an interval over samples has whiskers. Returns the legend's entries."""
    drawn = {}
    for line in lines:
        curve, colour = line.curve, line.pen.colour
        if curve.band == "seeds":
            axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=_SHADE, linewidth=0)
        elif curve.band:
            axes.vlines(curve.x, curve.low, curve.high, color=colour, linewidth=0.8)
        # Markers count back from the last point, which is the one that readers look for.
        every = list(range(len(curve.x)))[:: -math.ceil(len(curve.x) / 16)]
        (drawn[line.label],) = axes.plot(curve.x, curve.mean, markevery=every, **line.pen.line)
        for x, y in line.marks:
            axes.plot(x, y, "D", color=colour, markersize=6, markeredgecolor="white", zorder=3)
    axes.grid(axis="y")
    return drawn


def _hides_gap(panels: Sequence[Sequence[Line]]) -> bool:
    means = np.concatenate([line.curve.mean for lines in panels for line in lines])
    whole = np.ptp(known) if len(known := means[np.isfinite(means)]) else 0
    return any(1e-4 < np.ptp([line.curve.mean[-1] for line in lines]) < 0.2 * whole for lines in panels)


def _last_layer(axes: Axes, lines: Sequence[Line]) -> None:
    strip = axes.inset_axes((1.04, 0, min(0.08 + 0.04 * len(lines), 0.3), 1), xticks=[], xlim=(-0.7, len(lines) - 0.3))
    for place, line in enumerate(lines):
        curve = line.curve
        if curve.band == "seeds":
            ends = (curve.low[-1], curve.high[-1])
            strip.fill_between((place - 0.4, place + 0.4), *ends, color=line.pen.colour, alpha=_SHADE, linewidth=0)
        last = Curve(np.array([place]), curve.mean[-1:], curve.low[-1:], curve.high[-1:], curve.band)
        draw_lines(strip, [replace(line, curve=replace(last, band=None) if curve.band == "seeds" else last, marks=())])
    # Or the strip's numbers would pass for those of the next panel.
    axes.tick_params(labelleft=True)
    strip.spines[["left", "right"]].set_visible(False)
    strip.set(xlabel="last", facecolor="#80808010")
    strip.tick_params(left=False, labelleft=False, labelright=True, labelsize="small", pad=0)
    strip.yaxis.set_major_locator(MaxNLocator(nbins=4, steps=[1, 2, 5, 10]))
    strip.ticklabel_format(axis="y", useOffset=False)


def add_legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    """Above the panels, in as many columns as fit. The figure grows by the further rows."""
    if not (handles := {label: handle for label, handle in handles.items() if label}):
        return
    width, letter = figure.get_figwidth(), _letter()
    labels = [wrapped(label, min(48 * letter, width - 9 * letter), 2) for label in handles]
    longest = max(_width(row) for label in labels for row in label.splitlines())
    rows = math.ceil(len(labels) / max(1, int(width / (letter * (longest + 8)))))
    figure.set_figheight(figure.get_figheight() + 0.2 * text_scale() * (rows - 1))
    columns = math.ceil(len(labels) / rows)
    figure.legend(list(handles.values()), labels, loc="outside upper center", ncols=columns, columnspacing=1.2)


def wrapped(text: str, inches: float, lines: int) -> str:
    letters = max(8, int(inches / _letter() * len(text) / max(_width(text), 1)))
    return textwrap.fill(text, letters, max_lines=lines, placeholder="…")


def _letter() -> float:
    """The width of a Latin letter, in inches."""
    return 0.07 * text_scale()


def _width(text: str) -> int:
    """In Latin letters. One of Chinese, Japanese or Korean is as wide as two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in ("W", "F")) for letter in text)
