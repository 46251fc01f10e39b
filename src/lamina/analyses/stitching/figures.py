"""The stitching penalty at each cut beside its controls, the distance and CKA; and as a map of all layer pairs."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lamina.analyses.stitching.cases import IS_PAIR, Case, experiments_of, name_of, pairs_of
from lamina.analyses.stitching.freezing import freezing_charts
from lamina.report.canvas import Chart, Line, pages, panel_grid
from lamina.report.curves import of_runs, pool
from lamina.report.groups import PALETTE, Layout, colours_for
from lamina.report.tables import Tables

MOST_TOPS = 8
"""Of one experiment, in figures."""

_GREY = "#666666"
_CONTROLS = {"self": ("self (control)", ":"), "random": ("random bottom (control)", "--")}
_CURVES = (
    "The bottom up to each layer feeds the rest of the top, through a map fitted on {rows} training rows. Above: the "
    "stitched error minus the top's own ({error}) on held-out rows, for each fit. Under the thin line, which is the "
    "tolerance, the bottom can stand in for the top's own layers; below the self control, it does better than they do. "
    "Below: how far the stitched activations lie from the top's own, where 1 is as far as their mean. A low penalty at "
    "a large distance means that the stitcher found other inputs that work. Lines are means over pairs, and bands span "
    "the lowest to the highest. A control in colour belongs to the line of that colour. CKA is the table's "
    "cka_debiased, which leaves out the first position of a language model's window."
)
_MAPS = (
    "Each square is the penalty, averaged over pairs, when that layer of the bottom stands in for that layer of the "
    "top. White is no penalty, red a loss and blue a gain. Dots mark the layers at the same share of the depth. A fit "
    "that leaves distant layers white cannot tell them apart."
)


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    for number, cases in enumerate(experiments_of(tables, layout), start=1):
        cut_short = f" Only {MOST_TOPS} of {len(cases)} tops are drawn; the table has all." * (len(cases) > MOST_TOPS)
        for place, case in enumerate(cases[:MOST_TOPS], start=1):
            name, title = f"stitching-{number}-{place}", f"Stitching: {case.experiment}, into {case.top.title}"
            yield Chart(name, title, _caption(case) + cut_short, _curves(case))
            if not case.rows["matched"].all():
                for page_name, page_title, lot in pages(f"{name}-map", f"{title}, all layers", list(_matrices(case))):
                    yield Chart(page_name, page_title, _MAPS, _maps(lot, case))
    yield from freezing_charts(tables)


def _caption(case: Case) -> str:
    error = np.mean(case.rows.unique(["top", "top_error"])["top_error"].to_numpy())
    rows = " to ".join(f"{count:,}" for count in sorted(set(case.rows["fit_rows"].sort().gather([0, -1]))))
    return _CURVES.format(rows=rows, error=f"{error:.1f}%" if case.unit == "points" else f"{error:.3f} nats")


def _curves(case: Case) -> Figure:
    fits, colours = case.fits, _colours(case)
    figure = Figure(figsize=(2.9 * (len(fits) + 1) + 0.5, 4.7), layout="constrained")
    grid = figure.subplots(2, len(fits) + 1, sharex=True, squeeze=False, height_ratios=(3, 2))
    legend: dict[str, Line2D] = {}
    for column, fit in enumerate(fits):
        for row, value in enumerate(("penalty", "distance")):
            legend |= _draw(grid[row, column], _lines(case, case.curves.filter(fit=fit), value, colours))
            if column:
                grid[row, column].sharey(grid[row, 0])
        grid[0, column].set_title(fit)
        grid[0, column].axhline(case.rows["tolerance"][0], color="black", linewidth=0.5)
        grid[1, column].set_xlabel("Cut after the top's layer")
    # CKA does not depend on the stitcher, and is 1 for the self control.
    unfitted = case.curves.filter(pl.col("control").ne_missing("self"), fit=fits[0])
    smallest = unfitted.filter(pl.col("kernel").eq_missing(pl.col("kernel").min()))
    _draw(grid[0, -1], _lines(case, smallest, "cka_debiased", colours))
    grid[0, -1].set(title="before the stitcher", ylabel="Debiased CKA", ylim=(min(0, grid[0, -1].dataLim.y0), 1.02))
    grid[0, -1].tick_params(labelbottom=True)
    grid[0, 0].set_ylabel(f"Penalty ({case.unit})")
    grid[1, 0].set_ylabel("Distance from the top's own")
    grid[1, 0].autoscale_view()
    grid[1, 0].set_ylim(0, max(grid[1, 0].get_ylim()[1], 0.1))
    grid[1, -1].set_axis_off()
    for label in legend.keys() & {label for label, _ in _CONTROLS.values()}:
        legend[label] = Line2D([], [], color=_GREY, linestyle=legend[label].get_linestyle())
    labels = sorted(legend, key=lambda label: label.endswith("(control)"))
    texts = [textwrap.fill(label, 34, max_lines=2, placeholder="…") for label in labels]
    grid[1, -1].legend([legend[label] for label in labels], texts, loc="upper left", fontsize=8)
    return figure


def _colours(case: Case) -> dict[tuple[int, int | None], str]:
    """For each bottom, by its place, and each kernel. A setting keeps its own colour if that tells it apart."""
    kernels = sorted(set(case.rows["kernel"].drop_nulls())) or [None]
    keys = [(place, kernel) for place in range(len(case.bottoms)) for kernel in kernels]
    own = [case.bottoms[place].colour for place, _ in keys]
    usable = len(set(own)) == len(own) and set(own) <= set(PALETTE[:-1])
    return dict(zip(keys, own if usable else colours_for(len(keys)), strict=True))


def _lines(case: Case, rows: pl.DataFrame, y: str, colours: dict[tuple[int, int | None], str]) -> Iterator[Line]:
    """A control is grey if all lines share it, and otherwise in the colour of the line that it belongs to."""
    first, several = next(iter(colours))[1], len({kernel for _, kernel in colours}) > 1
    controls: dict[str, dict[bytes, Line]] = {control: {} for control in _CONTROLS}
    for (place, kernel), colour in colours.items():
        bottom, own = case.bottoms[place], rows.filter(pl.col("kernel").fill_null(first or 0) == (kernel or 0))
        if curve := pool(pairs_of(own, bottom), "layer_top", y):
            yield Line(f"bottom: {name_of(bottom, case.top)}{f', {kernel} × {kernel}' * several}", colour, curve)
        for control, among in (("self", own), ("random", of_runs(own, bottom.runs, "bottom"))):
            if curve := pool(among.filter(control=control), "layer_top", y):
                label, dashes = _CONTROLS[control]
                controls[control].setdefault(curve.mean.round(9).tobytes(), Line(label, colour, curve, dashes))
    for lines in controls.values():
        yield from (replace(line, colour=_GREY) if len(lines) == 1 else line for line in lines.values())


def _draw(axes: Axes, lines: Iterator[Line]) -> dict[str, Line2D]:
    drawn = {}
    for line in lines:
        curve, marker = line.curve, "o" if len(line.curve.x) <= 16 else None
        axes.fill_between(curve.x, curve.low, curve.high, color=line.colour, alpha=0.18, linewidth=0)
        style = {"color": line.colour, "linestyle": line.dashes, "marker": marker}
        (drawn[line.label],) = axes.plot(curve.x, curve.mean, markersize=3, **style)  # type: ignore[arg-type]
    axes.grid(axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(nbins=8, integer=True, min_n_ticks=1))
    return drawn


def _matrices(case: Case) -> Iterator[tuple[str, pl.DataFrame]]:
    several = case.rows["kernel"].n_unique() > 1
    for fit in case.fits:
        for (kernel,), rows in case.rows.filter(fit=fit).sort("kernel").partition_by("kernel", as_dict=True).items():
            how = f"{fit}, {kernel} × {kernel}" if several else fit
            for bottom in case.bottoms:
                yield f"{how}: {name_of(bottom, case.top)}", pairs_of(rows, bottom)
            for (control,), own in rows.filter(~IS_PAIR).partition_by("control", as_dict=True).items():
                # Untrained bottoms of several depths make no one map.
                depth = pl.col("layer_bottom").max().over("bottom")
                yield f"{how}: {_CONTROLS[str(control)][0]}", own.filter(depth == depth.max())


def _maps(maps: Sequence[tuple[str, pl.DataFrame]], case: Case) -> Figure:
    figure, grid = panel_grid([title for title, _ in maps], (2.9, 2.6), share_y=False)
    reach = max(np.abs(case.rows["penalty"].to_numpy()).max(), case.rows["tolerance"][0], 1e-3)
    for axes, (_, own) in zip(grid, maps, strict=True):
        cuts = ["layer_bottom", "layer_top"]
        mean = own.group_by(cuts).agg(pl.col("penalty").mean()).sort(cuts)
        ys, xs = (np.unique(mean[column].to_numpy()) for column in cuts)
        values = mean["penalty"].to_numpy().reshape(len(ys), len(xs))
        mesh = axes.pcolormesh(xs, ys, values, cmap="RdBu_r", norm=TwoSlopeNorm(0, -reach, reach), shading="nearest")
        axes.plot(*own.filter("matched").select(cuts[::-1]).unique(), ".", color="black", markersize=2)
        axes.set(xlabel="Layer of the top", ylabel="Layer of the bottom", box_aspect=1)
        axes.yaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
    figure.colorbar(mesh, ax=grid, label=f"Penalty ({case.unit})", shrink=0.8, aspect=30)
    return figure
