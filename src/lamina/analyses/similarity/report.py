"""Maps of the similarity between all pairs of layers, within a run and between two."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lamina.report.canvas import Chart, pages, panel_grid
from lamina.report.groups import Layout
from lamina.report.shown import about_source, file_name, shown_similarity
from lamina.report.tables import Tables

MOST_MAPS = 24


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    number = {run: position for position, group in enumerate(layout.groups) for run in group.runs}
    names = set(tables["similarity"]["measure"])
    table = shown_similarity(tables["similarity"]).with_columns(
        group_a=pl.col("run_a").replace_strict(number, return_dtype=pl.Int64),
        group_b=pl.col("run_b").replace_strict(number, return_dtype=pl.Int64),
    )
    experiments = table["experiment"].drop_nulls().unique(maintain_order=True).to_list()
    for (experiment, measure, split), rows in table.partition_by(
        "experiment", "measure", "split", as_dict=True
    ).items():
        maps = [
            (" against ".join(layout.groups[at].title for at in dict.fromkeys(pair)), own)
            for pair, own in rows.sort("group_a", "group_b").partition_by("group_a", "group_b", as_dict=True).items()
        ]
        stem = f"{file_name(measure, names)}-{split}"
        name, title, labels = f"similarity-{stem}", f"All pairs of layers: {measure}", ("Layer", "Layer")
        caption = (
            f"Each square compares two layers of one network on the {split} split, averaged over seeds. "
            "A block of one colour is a stretch of layers that changes little; a blank square is undefined."
        )
        if experiment is not None:
            name, title = (
                f"between-{experiments.index(experiment) + 1}-{stem}",
                f"{experiment}: {measure} between runs",
            )
            labels = ("Layer of the second run", "Layer of the first run")
            caption = (
                f"Each square compares a layer of one run with a layer of another on the {split} split, averaged over "
                "pairs. A bright diagonal means that the two build alike features at alike depths."
            )
        elif measure.endswith("_across_towers"):
            labels = ("Text layer", "Image layer")
            caption = f"Each square compares a layer of each tower, through their projections, on the {split} split."
        caption = " ".join([caption, *about_source(rows)])
        if len(chance := rows["baseline"].drop_nulls().drop_nans().to_numpy()):
            caption += f" With the samples paired at random, values reach {chance.max():.2f}."
        if len(maps) > MOST_MAPS:
            caption += f" These are the first {MOST_MAPS} of {len(maps)} settings; the similarity table has them all."
        defined = rows["value"].drop_nans().to_numpy()
        scale = Normalize(defined.min(initial=0), defined.max(initial=1))
        for page_name, page_title, lot in pages(name, title, maps[:MOST_MAPS]):
            yield Chart(page_name, page_title, caption, _maps(lot, scale, measure, labels))


def _maps(maps: Sequence[tuple[str, pl.DataFrame]], scale: Normalize, measure: str, labels: tuple[str, str]) -> Figure:
    figure, grid = panel_grid([title for title, _ in maps], (2.9, 2.5), share_y=False)
    for axes, (_, own) in zip(grid, maps, strict=True):
        mean = own.group_by("layer_a", "layer_b").agg(pl.col("value").mean()).sort("layer_a", "layer_b")
        ys, xs = (np.unique(mean[column].to_numpy()) for column in ("layer_a", "layer_b"))
        mesh = axes.pcolormesh(xs, ys, mean["value"].to_numpy().reshape(len(ys), len(xs)), norm=scale)
        axes.set(xlabel=labels[0], ylabel=labels[1], box_aspect=1)
        axes.yaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
    figure.colorbar(mesh, ax=grid, label=measure, shrink=0.8, aspect=30)
    return figure
