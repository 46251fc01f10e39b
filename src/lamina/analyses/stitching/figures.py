"""The stitching penalty at each cut beside its controls, the distance and CKA; and as a map of all layer pairs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lamina.analyses.stitching.cases import IS_PAIR, Case, experiments_of, name_of, pairs_of
from lamina.analyses.stitching.freezing import freezing_charts
from lamina.report.canvas import Chart, Line, draw_lines, wrapped
from lamina.report.curves import of_runs, pool
from lamina.report.groups import Layout
from lamina.report.maps import Map, Scale, map_charts
from lamina.report.style import GREY, Pen, new_figure, pens_for
from lamina.report.tables import Tables
from lamina.report.words import range_of

MOST_TOPS = 8
"""Of one experiment, in figures."""

_CONTROLS = {"self": ("self (control)", ":"), "random": ("random bottom (control)", "--")}
_CURVES = (
    "The bottom up to each layer feeds the rest of the top, through a map fitted on {rows} training rows. Above: the "
    "stitched error minus the top's own ({error}) on held-out rows, for each fit. Under the thin line, which is the "
    "tolerance, the bottom can stand in for the top's own layers; below the self control, it does better than they do. "
    "Below: how far the stitched activations lie from the top's own, where 1 is as far as their mean. A low penalty at "
    "a large distance means that the stitcher found other inputs that work. Lines are means over pairs, and shading "
    "spans the lowest to the highest. A control in colour belongs to the line of that colour. CKA is the table's "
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
            yield Chart(name, title, _caption(case) + cut_short, _curves(case, layout))
            if not case.rows["matched"].all():
                maps, labels = list(_maps(case)), ("Layer of the top", "Layer of the bottom")
                yield from map_charts(f"{name}-map", f"{title}, all layers", _MAPS, maps, _scale(case, layout), labels)
    yield from freezing_charts(tables)


def _caption(case: Case) -> str:
    error = np.mean(case.rows.unique(["top", "top_error"])["top_error"].to_numpy())
    rows = range_of(case.rows, "fit_rows", ",")
    return _CURVES.format(rows=rows, error=f"{error:.1f}%" if case.unit == "points" else f"{error:.3f} nats")


def _curves(case: Case, layout: Layout) -> Figure:
    fits, pens = case.fits, _pens(case)
    figure = new_figure(2.9 * (len(fits) + 1) + 0.5, 2.2, 2)
    grid = figure.subplots(2, len(fits) + 1, sharex=True, squeeze=False, height_ratios=(3, 2))
    legend: dict[str, Line2D] = {}
    for column, fit in enumerate(fits):
        for row, value in enumerate(("penalty", "distance")):
            legend |= draw_lines(grid[row, column], _lines(case, case.curves.filter(fit=fit), value, pens))
            if column:
                grid[row, column].sharey(grid[row, 0])
        grid[0, column].set_title(fit)
        grid[0, column].axhline(case.rows["tolerance"][0], color="black", linewidth=0.5)
        grid[1, column].set_xlabel("Cut after the top's layer")
    # CKA does not depend on the stitcher, and is 1 for the self control.
    unfitted = case.curves.filter(pl.col("control").ne_missing("self"), fit=fits[0])
    smallest = unfitted.filter(pl.col("kernel").eq_missing(pl.col("kernel").min()))
    draw_lines(grid[0, -1], _lines(case, smallest, "cka_debiased", pens))
    grid[0, -1].set(title="before the stitcher", ylabel="Debiased CKA", ylim=(min(0, grid[0, -1].dataLim.y0), 1.02))
    grid[0, -1].tick_params(labelbottom=True)
    grid[0, 0].xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
    grid[0, 0].set(ylabel=layout.words(f"Penalty ({case.unit})", "penalty"), ylim=layout.limits("penalty"))
    grid[1, 0].set_ylabel(layout.words("Distance from\nthe top's own", "distance"))
    grid[1, 0].autoscale_view()
    grid[1, 0].set_ylim(0, max(grid[1, 0].get_ylim()[1], 0.1))
    grid[1, 0].set_ylim(*layout.limits("distance"))
    grid[1, -1].set_axis_off()
    for label in legend.keys() & {label for label, _ in _CONTROLS.values()}:
        legend[label] = Line2D([], [], color=GREY, linestyle=legend[label].get_linestyle())
    labels = sorted(legend, key=lambda label: label.endswith("(control)"))
    texts = [wrapped(label, 0.7 * figure.get_figwidth() / (len(fits) + 1), 2) for label in labels]
    grid[1, -1].legend([legend[label] for label in labels], texts, loc="upper right", fontsize="small", handlelength=2)
    return figure


def _pens(case: Case) -> dict[tuple[int, int | None], Pen]:
    """For each bottom, by its place, and each kernel. A setting keeps its own pen if that tells it apart.

    Dashes are kept for the controls.
    """
    kernels = sorted(set(case.rows["kernel"].drop_nulls())) or [None]
    keys = [(place, kernel) for place in range(len(case.bottoms)) for kernel in kernels]
    own = [case.bottoms[place].pen for place, _ in keys]
    pens = own if len({pen.marker for pen in own}) == len(own) else pens_for(len(keys))
    return {key: replace(pen, dashes="-") for key, pen in zip(keys, pens, strict=True)}


def _lines(case: Case, rows: pl.DataFrame, y: str, pens: dict[tuple[int, int | None], Pen]) -> Iterator[Line]:
    """A control is grey if all lines share it, and otherwise has the colour and marker of its line."""
    first, several = next(iter(pens))[1], len({kernel for _, kernel in pens}) > 1
    controls: dict[str, dict[bytes, Line]] = {control: {} for control in _CONTROLS}
    for (place, kernel), pen in pens.items():
        bottom, own = case.bottoms[place], rows.filter(pl.col("kernel").fill_null(first or 0) == (kernel or 0))
        if curve := pool(pairs_of(own, bottom), "layer_top", y):
            yield Line(f"bottom: {name_of(bottom, case.top)}{f', {kernel} × {kernel}' * several}", pen, curve)
        for control, among in (("self", own), ("random", of_runs(own, bottom.runs, "bottom"))):
            if curve := pool(among.filter(control=control), "layer_top", y):
                label, dashes = _CONTROLS[control]
                line = Line(label, replace(pen, dashes=dashes), curve)
                controls[control].setdefault(curve.mean.round(9).tobytes(), line)
    for lines in controls.values():
        for line in lines.values():
            yield line if len(lines) > 1 else replace(line, pen=Pen(GREY, ".", line.pen.dashes))


def _maps(case: Case) -> Iterator[Map]:
    """A row for each fit, and a column for each bottom and control."""
    several = case.rows["kernel"].n_unique() > 1
    for fit in case.fits:
        for (kernel,), rows in case.rows.filter(fit=fit).sort("kernel").partition_by("kernel", as_dict=True).items():
            parts = {name_of(bottom, case.top): pairs_of(rows, bottom) for bottom in case.bottoms}
            for (control,), own in rows.filter(~IS_PAIR).partition_by("control", as_dict=True).items():
                # Untrained bottoms of several depths make no one map.
                depth = pl.col("layer_bottom").max().over("bottom")
                parts[_CONTROLS[str(control)][0]] = own.filter(depth == depth.max())
            for column, own in ((column, own) for column, own in parts.items() if len(own)):
                squares = own.select(x="layer_top", y="layer_bottom", value="penalty")
                dots = sorted(set(own.filter("matched").select("layer_top", "layer_bottom").rows()))
                yield Map(f"{fit}, {kernel} × {kernel}" if several else fit, column, squares, dots)


def _scale(case: Case, layout: Layout) -> Scale:
    """Finest within the tolerance, so that an untrained bottom does not leave all real ones white."""
    tolerance = max(case.rows["tolerance"][0], 1e-3)
    ends = [abs(end) for end in layout.limits("penalty") if end]
    reach = max(ends or [np.abs(case.rows["penalty"].to_numpy()).max(), tolerance])
    return Scale(layout.words(f"Penalty ({case.unit})", "penalty"), -reach, reach, 0, tolerance, "RdBu_r")
