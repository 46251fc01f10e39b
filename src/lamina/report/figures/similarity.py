"""Maps of the similarity between all pairs of layers."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from lamina.report.curves import of_runs
from lamina.report.figures.canvas import Chart, pages, panel_grid
from lamina.report.groups import Layout
from lamina.report.tables import Tables

MOST_MAPS = 24


def similarity_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    within = tables["similarity"].filter(pl.col("run_a") == pl.col("run_b"))
    for (measure, split), rows in within.partition_by("measure", "split", as_dict=True).items():
        maps = [(group.title, own) for group in layout.groups if len(own := of_runs(rows, group.runs, "run_a"))]
        caption = (
            f"Each square compares two layers of one network on the {split} split, averaged over seeds. "
            "A block of one colour is a stretch of layers that changes little; a blank square is undefined."
        )
        towers = measure.endswith("_across_towers")
        if towers:
            caption = f"Each square compares a layer of each tower, through their projections, on the {split} split."
        x_label, y_label = ("Text layer", "Image layer") if towers else ("Layer", "Layer")
        if len(maps) > MOST_MAPS:
            caption += f" These are the first {MOST_MAPS} of {len(maps)} settings; the similarity table has them all."
        defined = rows["value"].drop_nans().to_numpy()
        scale = Normalize(defined.min(initial=0), defined.max(initial=1))
        for name, title, lot in pages(
            f"similarity-{measure}-{split}", f"All pairs of layers: {measure}", maps[:MOST_MAPS]
        ):
            figure, grid = panel_grid([panel_title for panel_title, _ in lot], (2.9, 2.5), share_y=False)
            for axes, (_, own) in zip(grid, lot, strict=True):
                mean = own.group_by("layer_a", "layer_b").agg(pl.col("value").mean()).sort("layer_a", "layer_b")
                ys, xs = (np.unique(mean[column].to_numpy()) for column in ("layer_a", "layer_b"))
                mesh = axes.pcolormesh(xs, ys, mean["value"].to_numpy().reshape(len(ys), len(xs)), norm=scale)
                axes.set(xlabel=x_label, ylabel=y_label, box_aspect=1)
                axes.yaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
            figure.colorbar(mesh, ax=grid, label=measure, shrink=0.8, aspect=30)
            yield Chart(name, title, caption, figure)
