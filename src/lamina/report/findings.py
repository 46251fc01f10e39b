"""What the tables say, in sentences and in one short table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from lamina.report.curves import Curve, of_runs, pool
from lamina.report.exit_findings import exit_overviews, exit_sentences
from lamina.report.groups import Group, Layout
from lamina.report.selection_findings import selection_sentences
from lamina.report.stitching_findings import stitching_sentences
from lamina.report.tables import Tables

MOST_PANELS = 6
"""Sentences are written for this many panels; the table beside them has every setting."""

_HEADLINES = {
    "accuracy": "accuracy",
    "pearson": "Pearson correlation",
    "ap50": "AP50",
    "retrieval": "recall at 1",
    "probe": "probe score",
    "cosine_to_last": "cosine to the last layer",
    "cka_to_last": "CKA to the last layer",
}
"""The first of these that the study has is the one that the findings are about."""


@dataclass(frozen=True)
class Overview:
    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Findings:
    sentences: list[str]
    overviews: list[Overview]


def find(tables: Tables, layout: Layout) -> Findings:
    """Each group is reported on the first headline metric that it has, on its most held-out split."""
    sentences: list[str] = []
    overviews = []
    left = list(layout.groups)
    for metric, words in _HEADLINES.items():
        for split in ("test", "validation", "train"):
            rows = tables["layers"].filter(pl.col("metric") == metric, pl.col("split") == split)
            curves = [(group, curve) for group in left if (curve := pool(of_runs(rows, group.runs), "layer"))]
            # Where the readout fits the last layer alone, its one value is no curve.
            curves = [(group, curve) for group, curve in curves if len(curve.x) > 1 or curve.x[0] == 1]
            if curves:
                left = [group for group in left if all(group is not found for found, _ in curves)]
                sentences += _layer_sentences(f"{split} {words}", curves, layout)
                overviews.append(_overview(f"{split} {words}", curves, tables["runs"]))
    overviews += [Overview(*table) for table in exit_overviews(tables, layout)]
    sentences += exit_sentences(tables, layout)
    sentences += selection_sentences(tables, layout)
    return Findings([*sentences, *_tracking_sentences(tables["runs"]), *stitching_sentences(tables, layout)], overviews)


def _overview(subject: str, curves: Sequence[tuple[Group, Curve]], runs: pl.DataFrame) -> Overview:
    header = ["Setting", "Runs", "Layers", "First", "Middle", "Last", "Effective depth"]
    rows = []
    for group, curve in curves:
        depths = of_runs(runs, group.runs)["effective_depth_relative"].drop_nulls().to_list()
        depth = " to ".join(str(end) for end in sorted({min(depths), max(depths)})) if depths else ""
        values = [_number(curve.mean[position]) for position in (0, curve.middle, -1)]
        rows.append([group.title, str(len(group.runs)), str(curve.x[-1]), *values, depth])
    width = len(header) if any(row[-1] for row in rows) else -1
    return Overview(f"{_capitalised(subject)} by layer, mean over seeds", header[:width], [row[:width] for row in rows])


def _layer_sentences(subject: str, curves: Sequence[tuple[Group, Curve]], layout: Layout) -> Iterator[str]:
    for panel in layout.panels[:MOST_PANELS]:
        own = [(group, curve) for group, curve in curves if any(group is member for member in panel.groups)]
        lead = f"For {panel.title}, {subject}" if panel.title else _capitalised(subject)
        if len(own) == 1:
            curve = own[0][1]
            first, last = _number(curve.mean[0]), _number(curve.mean[-1])
            yield f"{lead} goes from {first} at layer {curve.x[0]} to {last} at layer {curve.x[-1]}."
        elif own:
            yield f"{lead} at the first layer {_spread(own, 0)}; at the last layer it {_spread(own, -1)}."


def _spread(curves: Sequence[tuple[Group, Curve]], position: int) -> str:
    values = sorted((curve.mean[position], g.label) for g, curve in curves if not math.isnan(curve.mean[position]))
    if not values:
        return "is undefined"
    (low, lowest), (high, highest) = values[0], values[-1]
    if _number(low) == _number(high):
        return f"is {_number(low)} in every setting"
    return f"ranges from {_number(low)} ({lowest}) to {_number(high)} ({highest})"


def _tracking_sentences(runs: pl.DataFrame) -> Iterator[str]:
    parts = []
    for column, words in (("cosine_tracks_cka", "CKA"), ("cosine_tracks_accuracy", "accuracy")):
        if column in runs.columns and (values := runs[column].drop_nulls().drop_nans().to_list()):
            parts.append(f"{' to '.join(dict.fromkeys(f'{end(values):.2f}' for end in (min, max)))} with {words}")
    if parts:
        yield f"Over the inner layers, cosine to the last layer has a rank correlation of {' and '.join(parts)}."


def _capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def _number(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.3f}"
