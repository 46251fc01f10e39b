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
    "f1": Wording("F1 by layer", "F1", "Of the second of two classes, or the mean over more, by the same classifier."),
    "matthews": Wording(
        "Matthews correlation by layer",
        "Matthews correlation",
        "Of the same classifier: 0 is chance, and 1 is perfect.",
    ),
    "pearson": Wording(
        "Pearson correlation by layer",
        "Pearson correlation",
        "Between the labels and the last layer's head at each layer.",
    ),
    "spearman": Wording("Spearman correlation by layer", "Spearman correlation", "The same, between their ranks."),
    "ap50": Wording(
        "AP50 by layer",
        "AP50",
        "Average precision of each decoder layer's boxes, where an overlap of one half is right.",
    ),
    "ap": Wording("AP by layer", "AP", "COCO's average precision, over overlaps from 0.5 to 0.95."),
    "retrieval": Wording(
        "Retrieval by layer",
        "Recall at 1",
        "How often this layer of one tower finds its own image or caption first, among the other tower's outputs.",
    ),
    "probe": Wording(
        "Linear probe by layer",
        "Probe's score",
        "A ridge probe fitted to each layer on other rows: its accuracy or, for regression, its correlation.",
    ),
    "variability": Wording(
        "Variability by layer",
        "Variability ν",
        "The spread within classes against the spread between them. The lowest layer sets the classes apart best.",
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
