"""Each metric of the `layers` table against the layer, whichever analysis adds it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from lamina.report.canvas import Chart, Line, line_charts, seed_lines
from lamina.report.groups import Layout
from lamina.report.shown import about_source, names_of, shown_layers
from lamina.report.tables import Tables
from lamina.study.analysis import Metric

_SATURATED_BY = Metric(
    "Saturation up to each layer",
    "Share settled by this layer",
    "The running sum of saturated_at: the share of samples whose prediction equals the last layer's from this layer "
    "on, right or wrong.",
)


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    by_metric = shown_layers(tables["layers"]).partition_by("metric", "split", as_dict=True)
    rank = {metric: position for position, metric in enumerate(layout.metrics)}
    for metric, split in sorted(by_metric, key=lambda key: rank.get(key[0], len(rank))):
        rows, words = by_metric[metric, split], layout.metrics.get(metric) or Metric(f"{metric} by layer", metric)
        if metric == "saturated_at":
            sums = rows.sort("layer").with_columns(pl.col("value").cum_sum().over("run"))
            yield from _by_layer(["saturated_by"], _SATURATED_BY, split, sums, layout)
        yield from _by_layer(names_of(metric, rows), words, split, rows, layout)


def _by_layer(names: list[str], words: Metric, split: str, rows: pl.DataFrame, layout: Layout) -> Iterator[Chart]:
    panels = seed_lines(rows, layout, "layer")
    caption = " ".join([words.caption, f"Measured on the {split} split.", *about_source(rows)]).strip()
    if words.best and split == "train":
        panels = [(title, [_with_best(line, words.best) for line in lines]) for title, lines in panels]
        caption += " A diamond marks the best layer."
    return line_charts(
        f"{names[0]}-{split}",
        words.title,
        caption,
        panels,
        "Layer",
        layout.words(words.axis, *names),
        limits=layout.limits(*names),
        columns=layout.columns,
        log=words.is_ratio and _spans_decades(rows["value"]),
        last_layer=names[0] != "saturated_at",
    )


def _with_best(line: Line, end: str) -> Line:
    """Where layers are missing, the best may be among them."""
    x, y = line.curve.x, line.curve.mean
    if len(x) < x.max() or np.isnan(y).all():
        return line
    best = np.nanargmin(y) if end == "lowest" else np.nanargmax(y)
    return replace(line, marks=[(x[best], y[best])])


def _spans_decades(values: pl.Series) -> bool:
    known = values.drop_nans().to_list()
    return bool(known) and 0 < 20 * min(known) < max(known)
