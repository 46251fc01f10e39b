"""Each metric against the layer."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from lamina.report.figures.canvas import BAND, Chart, line_charts, seed_lines
from lamina.report.groups import Layout
from lamina.report.tables import Tables


class Wording(NamedTuple):
    title: str
    axis: str
    caption: str


WORDING = {
    "accuracy": Wording(
        "Accuracy by layer",
        "Accuracy",
        "The last layer's classifier, applied to each layer. A curve that is high early means that later layers "
        "add little.",
    ),
    "loss": Wording("Loss by layer", "Loss", "The loss of the same classifier at each layer; lower is better."),
    "saturated_at": Wording(
        "Saturation",
        "Share settled by this layer",
        "The share of samples whose prediction equals the last layer's from this layer on, right or wrong.",
    ),
    "cosine_to_last": Wording(
        "Cosine to the last layer",
        "Mean cosine",
        "The cosine between a sample's centred features here and at the last layer, averaged over samples.",
    ),
    "cka_to_last": Wording(
        "CKA to the last layer",
        "Linear CKA",
        "How alike the samples' geometry is here and at the last layer, whatever the rotation or scale.",
    ),
}


def layer_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    by_metric = tables["layers"].partition_by("metric", "split", as_dict=True)
    rank = {metric: position for position, metric in enumerate(WORDING)}
    for metric, split in sorted(by_metric, key=lambda key: rank.get(key[0], len(rank))):
        rows = by_metric[metric, split]
        if metric == "saturated_at":
            rows = rows.sort("layer").with_columns(pl.col("value").cum_sum().over("run"))
        words = WORDING.get(metric, Wording(f"{metric} by layer", metric, ""))
        panels = seed_lines(rows, layout, "layer")
        caption = f"{words.caption} Measured on the {split} split. {BAND}"
        yield from line_charts(f"{metric}-{split}", words.title, caption, panels, "Layer", words.axis)
