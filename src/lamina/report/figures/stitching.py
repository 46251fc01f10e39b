"""The stitching penalty at each cut, beside its controls."""

from collections.abc import Iterator

import polars as pl

from lamina.report.curves import of_runs, pool
from lamina.report.figures.canvas import Chart, Line, line_charts
from lamina.report.groups import Group, Layout, colours_for
from lamina.report.tables import Tables

_CONTROLS = {"self": ("self (control)", "#666666", ":"), "random": ("random bottom (control)", "#666666", "--")}
_CAPTION = (
    "The bottom network up to this layer feeds the rest of the top network (the panel's title), through a map fitted "
    "on training rows. The penalty is the stitched error minus the top's own, on held-out rows: near zero, the bottom "
    "can stand in for the top's own layers; below zero, it does better. The self control shows what the map alone "
    "costs, and the random control what an untrained bottom gives. Bands span the lowest to the highest pair."
)


def in_points(stitching: pl.DataFrame) -> pl.DataFrame:
    """Shares become percentage points, and nats stay."""
    is_share = pl.col("unit") == "share"
    return stitching.with_columns(
        penalty=pl.col("penalty") * pl.when(is_share).then(100).otherwise(1),
        unit=pl.when(is_share).then(pl.lit("points")).otherwise("unit"),
    )


def stitching_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    experiments = in_points(tables["stitching"]).partition_by("experiment", "fit", "unit", as_dict=True)
    for number, ((experiment, fit, unit), rows) in enumerate(experiments.items(), start=1):
        bottoms = set(rows.filter(pl.col("control").is_null())["bottom"])
        others = [group.title for group in layout.groups if bottoms & set(group.runs)]
        spare = dict(zip(others, colours_for(len(others)), strict=True))
        panels = [(top.title, _lines(of_runs(rows, top.runs, "top"), top, layout, spare)) for top in layout.groups]
        title = f"Stitching: {experiment}, fitted by {fit}"
        yield from line_charts(f"stitching-{number}", title, _CAPTION, panels, "Cut after layer", f"Penalty ({unit})")


def _lines(rows: pl.DataFrame, top: Group, layout: Layout, spare: dict[str, str]) -> list[Line]:
    lines = []
    pairs = rows.filter(pl.col("control").is_null())
    for bottom in layout.groups if len(pairs) else ():
        if curve := pool(of_runs(pairs, bottom.runs, "bottom"), "layer_top", "penalty"):
            # Within a panel of the other figures, label and colour are the setting's own.
            alike = any(bottom in panel.groups and top in panel.groups for panel in layout.panels)
            label, colour = (bottom.label, bottom.colour) if alike else (bottom.title, spare[bottom.title])
            lines.append(Line(f"bottom: {label}", colour, curve))
    for control, (label, colour, dashes) in _CONTROLS.items():
        if curve := pool(rows.filter(pl.col("control") == control), "layer_top", "penalty"):
            lines.append(Line(label, colour, curve, dashes))
    return lines
