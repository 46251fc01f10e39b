"""Each metric of the `layers` table against the layer, whichever analysis adds it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from lamina.report.canvas import BAND, Chart, Line, line_charts, seed_lines
from lamina.report.groups import Layout
from lamina.report.shown import about_source, file_name, shown_layers
from lamina.report.tables import Tables
from lamina.study.analysis import Metric


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    names = set(tables["layers"]["metric"])
    by_metric = shown_layers(tables["layers"]).partition_by("metric", "split", as_dict=True)
    rank = {metric: position for position, metric in enumerate(layout.metrics)}
    for metric, split in sorted(by_metric, key=lambda key: rank.get(key[0], len(rank))):
        rows, words = by_metric[metric, split], layout.metrics.get(metric) or Metric(f"{metric} by layer", metric)
        if words.cumulative:
            rows = rows.sort("layer").with_columns(pl.col("value").cum_sum().over("run"))
        panels = seed_lines(rows, layout, "layer")
        sizes = {len(group.runs) for group in layout.groups}
        bands = [BAND] if max(sizes) > 1 else []
        if 1 in sizes and rows["low"].is_not_null().any():
            bands.append("The band of a single run is a 95% bootstrap interval over samples.")
        caption = " ".join([words.caption, f"Measured on the {split} split.", *about_source(rows), *bands])
        if words.best and split == "train":
            panels = [(title, [_with_best(line, words.best) for line in lines]) for title, lines in panels]
            caption += " A diamond marks the best layer."
        name = f"{file_name(metric, names)}-{split}"
        for chart in line_charts(name, words.title, caption, panels, "Layer", words.axis):
            if words.is_ratio and _spans_decades(rows["value"]):
                chart.figure.axes[0].set_yscale("log")
            yield chart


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
