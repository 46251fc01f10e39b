"""Each metric against the layer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from lamina.measures.selection import preferred
from lamina.registry import CHOOSING_SCORES
from lamina.report.figures.canvas import BAND, Chart, Line, line_charts, seed_lines
from lamina.report.groups import Layout
from lamina.report.shown import about_source, file_name, shown_layers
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
    "f1": Wording(
        "F1 by layer", "F1", "Of the positive of two classes, or the mean over more, by the same classifier."
    ),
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
    "cca": Wording(
        "CCA score by layer",
        "CCA score",
        "The held-out correlation between a layer's features and the one-hot labels. The highest layer is the best.",
    ),
    "rank": Wording(
        "Rank score by layer",
        "Rank score",
        "About how many directions the features of one class use. The lowest layer is the best.",
    ),
    "nc1": Wording(
        "Neural collapse 1: spread within classes",
        "NC1",
        "As variability, with classes weighted by their size. At 0, each class has collapsed to its mean.",
    ),
    "nc2": Wording(
        "Neural collapse 2: class means against a simplex",
        "NC2",
        "At 0, the centred class means have equal lengths and equal angles.",
    ),
    "nc3": Wording(
        "Neural collapse 3: classifier against class means",
        "NC3",
        "At 0, the classifier's rows are the class means of its input, up to one scale. At 2, they are unrelated.",
    ),
    "nc4": Wording(
        "Neural collapse 4: nearest class mean",
        "NC4",
        "The share of rows on which the classifier picks the class with the nearest mean. Collapse raises it to 1.",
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
    "cka_debiased_to_last": Wording(
        "Debiased CKA to the last layer",
        "Debiased linear CKA",
        "How alike the samples' geometry is here and at the last layer, whatever the rotation or scale. Unrelated "
        "layers score about 0. For a language model, the first position of each window is left out.",
    ),
    "block_influence": Wording(
        "Block influence", "1 − cosine to the input", "How far each block turns its input. Near 0, it does little."
    ),
    "angular_distance": Wording(
        "Angular distance", "Angle / π", "The angle between each block's input and its output."
    ),
    "update_size": Wording(
        "Size of each update", "Update / input", "The norm of each block's change, over its input's."
    ),
    "line_distance": Wording(
        "Distance from the straight line",
        "Distance / length",
        "How far features stray from the line between the embedding and the last layer, as a share of its length.",
    ),
    "matrix_entropy": Wording("Matrix entropy", "Nats", "High where the variance is spread over many directions."),
    "effective_rank": Wording("Effective rank", "Directions", "About how many directions the features use."),
}
_RATIOS = ("variability", "nc1")
"""Drawn on a logarithmic axis where they differ widely."""


def _wording(metric: str) -> Wording:
    if (whole := metric.removesuffix("_if_skipped")) != metric:
        axis = _wording(whole).axis
        return Wording(f"{axis} without each block", axis, "At the last layer, when this block alone is left out.")
    return WORDING.get(metric, Wording(f"{metric} by layer", metric, ""))


def layer_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    names = set(tables["layers"]["metric"])
    by_metric = shown_layers(tables["layers"]).partition_by("metric", "split", as_dict=True)
    rank = {metric: position for position, metric in enumerate(WORDING)}
    for metric, split in sorted(by_metric, key=lambda key: rank.get(key[0], len(rank))):
        rows = by_metric[metric, split]
        if metric == "saturated_at":
            rows = rows.sort("layer").with_columns(pl.col("value").cum_sum().over("run"))
        words = _wording(metric)
        panels = seed_lines(rows, layout, "layer")
        sizes = {len(group.runs) for group in layout.groups}
        bands = [BAND] if max(sizes) > 1 else []
        if 1 in sizes and rows["low"].is_not_null().any():
            bands.append("The band of a single run is a 95% bootstrap interval over samples.")
        caption = " ".join([words.caption, f"Measured on the {split} split.", *about_source(rows), *bands])
        if metric in CHOOSING_SCORES.entries and split == "train":
            panels = [(title, [_with_best(line, metric) for line in lines]) for title, lines in panels]
            caption += " A diamond marks the best layer."
        name = f"{file_name(metric, names)}-{split}"
        for chart in line_charts(name, words.title, caption, panels, "Layer", words.axis):
            if metric in _RATIOS and _spans_decades(rows["value"]):
                chart.figure.axes[0].set_yscale("log")
            yield chart


def _with_best(line: Line, score: str) -> Line:
    values = dict(zip(line.curve.x.tolist(), line.curve.mean.tolist(), strict=True))
    best = preferred(score, values, values.values()) if len(values) == max(values) else None
    return replace(line, marks=[(best, values[best])] if best else [])


def _spans_decades(values: pl.Series) -> bool:
    known = values.drop_nans().to_list()
    return bool(known) and 0 < 20 * min(known) < max(known)
