"""Heat maps of pairs of layers, in rows and columns by the study's axes, on one scale."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import NDArray

from lamina.report.canvas import Chart, panel_grid, wrapped
from lamina.report.style import chosen_width, new_figure, text_scale

_MOST_ROWS, _MOST_COLUMNS, _MOST_WRAPPED, _MOST_FIGURES = 4, 6, 16, 6
_SIDE = 1.9


@dataclass(frozen=True)
class Map:
    row: str
    column: str
    squares: pl.DataFrame
    """`x`, `y` and `value`. The values of one square are averaged."""
    dots: Sequence[tuple[int, int]] = ()

    @property
    def means(self) -> pl.DataFrame:
        return self.squares.group_by("y", "x").agg(pl.mean("value")).sort("y", "x")


@dataclass(frozen=True)
class Scale:
    label: str
    low: float
    high: float
    finest: float = 0.0
    """The value near which colours change fastest, if there is a `width`."""
    width: float | None = None
    """How far from `finest` the scale is about linear. Beyond that it is logarithmic."""
    colours: str | None = None

    def norm(self) -> Normalize:
        centre, width = self.finest, self.width
        if width is None:
            return Normalize(self.low, self.high)
        there_and_back = (lambda v: np.arcsinh((v - centre) / width), lambda v: np.sinh(v) * width + centre)
        return FuncNorm(there_and_back, self.low, self.high)

    def ticks(self) -> list[float]:
        """About evenly spaced, each rounded as finely as the scale is there."""
        marks = np.asarray(self.norm().inverse(np.linspace(0, 1, 7)))
        digits = (-math.floor(math.log10(gap / 1.5)) for gap in np.gradient(marks))
        slack = 1e-4 * (self.high - self.low)
        inside = (tick for tick in map(round, marks, digits) if self.low - slack <= tick <= self.high + slack)
        # Adding 0 turns -0.0 into 0.0.
        return sorted({float(np.clip(tick, self.low, self.high)) + 0.0 for tick in inside})


def scale_for(label: str, maps: Sequence[Map], limits: Sequence[float | None]) -> Scale:
    """From the least to the greatest value. If some map's values crowd at one end, that end is stretched."""
    means = [one.means.filter(pl.col("value").is_finite()) for one in maps]
    values: NDArray[np.float64] = pl.concat(means)["value"].to_numpy()
    least, greatest = (round(float(end(values)), 6) for end in (np.min, np.max)) if len(values) else (0.0, 1.0)
    low, high = (found if limit is None else limit for found, limit in zip((least, greatest), limits, strict=True))
    if high - low < 1e-4:
        return Scale(label, *((low, low + 0.01) if limits[0] is not None else (high - 0.01, high)))
    # A layer against itself says nothing of where the differences lie.
    apart = (one.filter(pl.col("x") != pl.col("y"))["value"].to_numpy() for one in means)
    middles = [float(np.median(own)) for own in apart if len(own)]
    gap, end = min(((abs(middle - end), end) for middle in middles for end in (low, high)), default=(math.inf, high))
    if gap > (high - low) / 4 or any(limit is not None for limit in limits):
        return Scale(label, low, high)
    return Scale(label, low, high, end, max(gap / 2, (high - low) / 200))


def map_charts(
    name: str, title: str, caption: str, maps: Sequence[Map], scale: Scale, labels: tuple[str, str]
) -> Iterator[Chart]:
    """`labels` are those of x and y."""
    rows, columns = (list(dict.fromkeys(getattr(one, side) for one in maps)) for side in ("row", "column"))
    lots: list[tuple[Sequence[Map], Callable[[], Figure]]] = []
    if len(rows) == 1 or len(columns) == 1 or 2 * len(maps) < len(rows) * len(columns):
        for at in range(0, len(maps), _MOST_WRAPPED):
            lot = maps[at : at + _MOST_WRAPPED]
            lots.append((lot, partial(_wrapped_grid, lot, scale, labels)))
    else:
        for down, along in product(_even(rows, _MOST_ROWS), _even(columns, _MOST_COLUMNS)):
            if lot := [one for one in maps if one.row in down and one.column in along]:
                lots.append((lot, partial(_matrix, lot, down, along, scale, labels)))
    lots = lots[:_MOST_FIGURES]
    caption += " All maps share one scale" + (f", which is finest near {scale.finest:.3g}." if scale.width else ".")
    if (shown := sum(len(lot) for lot, _ in lots)) < len(maps):
        caption += f" {shown} of {len(maps)} maps are drawn; the table has all, and `--only` picks others."
    for page, (_, draw) in enumerate(lots, start=1):
        names = (f"{name}-{page}", f"{title} ({page} of {len(lots)})") if len(lots) > 1 else (name, title)
        yield Chart(*names, caption, draw())


def _even(items: list[str], most: int) -> list[list[str]]:
    size = math.ceil(len(items) / math.ceil(len(items) / most))
    return [items[at : at + size] for at in range(0, len(items), size)]


def _wrapped_grid(maps: Sequence[Map], scale: Scale, labels: tuple[str, str]) -> Figure:
    titles = [", ".join(filter(None, [one.row, one.column])) for one in maps]
    size = (2.5, 2.7) if maps[1:] else (3.3, 2.8)
    figure, grid = panel_grid(titles, size, share_y=False, columns=4 if len(maps) > 6 else None)
    _fill(figure, list(zip(grid, maps, strict=True)), scale, labels)
    return figure


def _matrix(maps: Sequence[Map], rows: list[str], columns: list[str], scale: Scale, labels: tuple[str, str]) -> Figure:
    places = {(one.row, one.column): one for one in maps}
    margin = 1.4 * text_scale()
    width = chosen_width() or _SIDE * len(columns) + margin
    side = max(width - margin, 1) / len(columns)
    figure = new_figure(width, side + 0.1 + 0.3 / len(rows), len(rows))
    grid, drawn = figure.subplots(len(rows), len(columns), squeeze=False), []
    for (down, along), axes in np.ndenumerate(grid):
        if one := places.get((rows[down], columns[along])):
            drawn.append((axes, one))
        else:
            axes.set(xticks=[], yticks=[], frame_on=False, box_aspect=1)
        axes.set_title(wrapped(columns[along], side, 3) if down == 0 else "")
        axes.set_ylabel(wrapped(rows[down], side, 3) if along == 0 else "")
    _fill(figure, drawn, scale, labels)
    return figure


def _fill(figure: Figure, drawn: Sequence[tuple[Axes, Map]], scale: Scale, labels: tuple[str, str]) -> None:
    norm, beyond = scale.norm(), set()
    for axes, one in drawn:
        ys, xs, values = (column.to_numpy() for column in one.means)
        (ys, down), (xs, along) = np.unique(ys, return_inverse=True), np.unique(xs, return_inverse=True)
        squares = np.full((len(ys), len(xs)), np.nan)
        squares[down, along] = values
        outside = {"min": values < scale.low - 1e-6, "max": values > scale.high + 1e-6}
        beyond |= {end for end, out in outside.items() if out.any()}
        mesh = axes.pcolormesh(_edges(xs), _edges(ys), squares, norm=norm, cmap=scale.colours)
        if one.dots:
            axes.plot(*zip(*one.dots, strict=True), ".", color="black", markersize=2)
        axes.set_box_aspect(1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(nbins=4, integer=True, min_n_ticks=1))
    figure.supxlabel(labels[0], fontsize="medium")
    figure.supylabel(labels[1], fontsize="medium")
    extend = "both" if len(beyond) > 1 else next(iter(beyond), "neither")
    bar = figure.colorbar(mesh, ax=figure.axes, label=scale.label, shrink=0.85, aspect=30, pad=0.02, extend=extend)
    if scale.width:
        bar.set_ticks(ticks := scale.ticks(), labels=[f"{tick:.4g}".replace("-", "−") for tick in ticks])
        bar.ax.yaxis.set_minor_locator(NullLocator())


def _edges(layers: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.concatenate([[layers[0] - 0.5], (layers[1:] + layers[:-1]) / 2, [layers[-1] + 0.5]])
