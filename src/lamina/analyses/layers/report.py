"""What the `layers` table says, in sentences and in one short table."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from lamina.registry import tasks_with
from lamina.report.curves import Curve, of_runs, pool
from lamina.report.findings import Overview
from lamina.report.groups import Group, Layout
from lamina.report.shown import shown_layers
from lamina.report.tables import Tables
from lamina.report.words import capitalised, range_of

MOST_PANELS = 6
"""Up to this many panels get a sentence each. More share one, and the table beside it has every setting."""

_HEADLINES = {
    "f1": "F1 by entity",
    "accuracy": "accuracy",
    "pearson": "Pearson correlation",
    "spearman": "Spearman correlation",
    "ap50": "AP50",
    "retrieval": "recall at 1",
    "probe_f1": "probe F1 by entity",
    "probe": "probe score",
    "cosine_to_last": "cosine to the last layer",
    "cka_debiased_to_last": "debiased CKA to the last layer",
}
"""The first of these that the study has is the one that the findings are about."""
_HEADLESS = ("spearman", "probe_f1", "probe")
"""These are of models without a head, where the question is which layer to take."""

_DEPTHS = {"effective_depth": "Effective depth", "effective_depth_relative": "Relative effective depth"}
_ABOUT_DEPTHS = (
    "Effective depth is the first layer with an accuracy of 1 − analyses.depth.epsilon (0.9, unless the study sets "
    "it), or else the last. Relative effective depth is the first within analyses.depth.tolerance (one point) of the "
    "last layer's. Both are ranges over seeds. Where tags mark entities, F1 takes the place of accuracy."
)


def findings(tables: Tables, layout: Layout) -> Iterator[str | Overview]:
    """Each group is reported on the first headline metric that it has, on its most held-out split."""
    left, layers = list(layout.groups), shown_layers(tables["layers"])
    if "f1" in layers["metric"]:
        tasks = tables["settings"].filter(pl.col("value").is_in(tasks_with(has_tags=True)), setting="data.task")
        layers = layers.filter((pl.col("metric") != "f1") | pl.col("run").is_in(tasks["run"].to_list()))
    for metric, words in _HEADLINES.items():
        for split in ("test", "validation", "train"):
            rows = layers.filter(pl.col("metric") == metric, pl.col("split") == split)
            curves = [(group, curve) for group in left if (curve := pool(of_runs(rows, group.runs), "layer"))]
            # Where the readout fits the last layer alone, its one value is no curve.
            curves = [(group, curve) for group, curve in curves if len(curve.x) > 1 or curve.x[0] == 1]
            if curves:
                left = [group for group in left if all(group is not found for found, _ in curves)]
                subject = f"{split} {layout.words(words, metric)}"
                yield from _layer_sentences(subject, curves, layout)
                if metric in _HEADLESS and len(curves) <= MOST_PANELS:
                    yield from _peak_sentence(subject, curves)
                yield _overview(subject, curves, tables["runs"], rows["run"].to_list())
    yield from _tracking_sentences(tables["runs"])


def _overview(subject: str, curves: Sequence[tuple[Group, Curve]], runs: pl.DataFrame, measured: list[str]) -> Overview:
    measured_runs = of_runs(runs, measured)
    depths = [name for name in _DEPTHS if name in runs.columns and measured_runs[name].is_not_null().any()]
    rows = []
    for group, curve in curves:
        having = of_runs(measured_runs, group.runs)
        ranges = [range_of(having, name, ".0f") for name in depths]
        values = [_number(curve.mean[position]) for position in (0, curve.middle, -1)]
        rows.append([group.title, str(len(having)), str(curve.x[-1]), *values, *ranges])
    header = ["Setting", "Runs", "Layers", "First", "Middle", "Last", *(_DEPTHS[name] for name in depths)]
    title = f"{capitalised(subject)} by layer, mean over seeds"
    return Overview(title, header, rows, _ABOUT_DEPTHS * bool(depths), minor=[1, 2] if depths else [])


def _layer_sentences(subject: str, curves: Sequence[tuple[Group, Curve]], layout: Layout) -> Iterator[str]:
    panels = [(panel, [one for one in curves if any(one[0] is g for g in panel.groups)]) for panel in layout.panels]
    if len(filled := [own for _, own in panels if own]) > MOST_PANELS:
        first, last = (_across_panels(filled, position) for position in (0, -1))
        yield f"Over {len(filled)} panels, {subject} at the first layer {first}. At the last layer it {last}."
        return
    for panel, own in panels:
        lead = f"For {panel.title}, {subject}" if panel.title else capitalised(subject)
        if len(own) == 1:
            curve = own[0][1]
            first, last = _number(curve.mean[0]), _number(curve.mean[-1])
            yield f"{lead} goes from {first} at layer {curve.x[0]} to {last} at layer {curve.x[-1]}."
        elif own:
            yield f"{lead} at the first layer {_spread(own, 0)}; at the last layer it {_spread(own, -1)}."


def _peak_sentence(subject: str, curves: Sequence[tuple[Group, Curve]]) -> Iterator[str]:
    """Of layers that tie, the first."""
    peaks = [
        f"at layer {curve.x[np.nanargmax(curve.mean)]} ({_number(np.nanmax(curve.mean))})"
        + f" for {group.title}" * (len(curves) > 1)
        for group, curve in curves
        if np.isfinite(curve.mean).sum() > 1
    ]
    if peaks:
        yield f"{capitalised(subject)} is highest {'; '.join(peaks)}."


def _across_panels(panels: Sequence[Sequence[tuple[Group, Curve]]], position: int) -> str:
    ranked = [_ranked(own, position) for own in panels]
    spread = _spread([(replace(group, label=group.title), curve) for own in panels for group, curve in own], position)
    leaders = Counter(values[-1][1] for values in ranked if len(values) > 1 and values[-1][0] > values[-2][0])
    if not leaders:
        return spread
    return f"{spread}, and is highest for {' and '.join(f'{label} in {n}' for label, n in leaders.most_common(2))}"


def _ranked(curves: Sequence[tuple[Group, Curve]], position: int) -> list[tuple[float, str]]:
    return sorted(
        (curve.mean[position], g.label or g.title) for g, curve in curves if not math.isnan(curve.mean[position])
    )


def _spread(curves: Sequence[tuple[Group, Curve]], position: int) -> str:
    values = _ranked(curves, position)
    if not values:
        return "is undefined"
    (low, lowest), (high, highest) = values[0], values[-1]
    if _number(low) == _number(high):
        return f"is {_number(low)} in every setting"
    return f"ranges from {_number(low)} ({lowest}) to {_number(high)} ({highest})"


def _tracking_sentences(runs: pl.DataFrame) -> Iterator[str]:
    tracked = {"cosine_tracks_cka_debiased": "debiased CKA", "cosine_tracks_accuracy": "accuracy"}
    if parts := [f"{found} with {words}" for column, words in tracked.items() if (found := range_of(runs, column))]:
        yield f"Over the inner layers, cosine to the last layer has a rank correlation of {' and '.join(parts)}."


def _number(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.3f}"
