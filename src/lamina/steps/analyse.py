"""All the small analyses of one run, from its caches alone."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.activations.about import about_cache
from lamina.activations.parquet import FeatureCache
from lamina.activations.scores import read_scores
from lamina.data.cuts import stratified_order
from lamina.errors import Notice
from lamina.measures import bootstrap_interval, compare, cosine_tracking, profile, survey
from lamina.measures.chance import has_learned
from lamina.measures.depth import effective_depth, relative_depth, saturation
from lamina.measures.probe import FOLDS, cross_validated_probe, probe
from lamina.registry import LAYER_MEASURES, TASKS
from lamina.steps.geometry import (
    Curves,
    Rows,
    all_pairs,
    as_curves,
    blocks_of,
    by_name,
    engine_options,
    in_view,
    kept_together,
    views_of,
    with_debiased,
)
from lamina.steps.job import Job
from lamina.steps.selection import score_run
from lamina.store.rows import write_rows
from lamina.study.figures import PAST_FIRST
from lamina.study.plan.analyses import PROBED
from lamina.study.schema.analyses import Analyses, Depth, Probe
from lamina.tasks.positive import positive_class

_DEBIASED = "cka_debiased_to_last"


def run(job: Job) -> None:
    settings = Analyses.model_validate({key: v for key, v in job.settings.items() if key in Analyses.model_fields})
    splits: list[str] = [split for split in ("test", "validation", "train", "shifted") if split in job.step.inputs]
    curves: dict[str, Curves] = {}
    bounds: dict[tuple[str, str, int], dict[str, float]] = {}
    similarity: Rows = []
    for split in splits:
        readout = _readout(job.input(split), job.settings.get("metrics", []), job.settings.get("positive"))
        curves[split] = dict(readout)
        for suffix, cache in views_of(FeatureCache(job.input(split))).items():
            geometry, pairs = _geometry(job, split, settings, cache, suffix)
            curves[split] |= geometry
            bounds |= {(split, *key): row for key, row in _intervals(job, split, curves[split], cache, suffix).items()}
            similarity += [{"split": split, **row} for row in pairs]
        if settings.probe or (not readout and about_cache(job.input(split))["task"] in PROBED):
            curves[split] |= _probe(job, split, settings.probe or Probe())
    summary = _summary(curves[splits[0]], settings.depth)
    if (stored := read_scores(job.input(splits[0]))) is not None:
        last = {name: curve[max(curve)] for name, curve in curves[splits[0]].items() if curve}
        summary |= {} if (learned := has_learned(last, stored[1])) is None else {"learned": learned}
    if settings.selection:
        scores, about_scores = score_run(job, settings.selection, curves[splits[0]].get("probe", {}))
        curves.setdefault(settings.selection.split, {}).update(scores)
        summary |= about_scores
    if "text_tower" in job.step.inputs:
        similarity += [{"split": splits[0], **row} for row in _across_towers(job)]
    if summary:
        job.journal.metrics(summary)
        write_rows(job.out, "runs", [summary])
    layers: Rows = []
    for split, metrics in curves.items():
        for layer in sorted({layer for curve in metrics.values() for layer in curve}):
            values = {name: curve[layer] for name, curve in metrics.items() if layer in curve}
            job.journal.metrics({f"layers/{split}/{name}": value for name, value in values.items()}, step=layer)
            layers += [
                {"split": split, "layer": layer, "metric": name, "value": v} | bounds.get((split, name, layer), {})
                for name, v in values.items()
            ]
    write_rows(job.out, "layers", layers)
    write_rows(job.out, "similarity", similarity)


def _readout(cache: Path, asked: Sequence[str], positive: str | None) -> Curves:
    if (stored := read_scores(cache)) is None:
        return {}
    (scores, labels), about = stored, about_cache(cache)
    task = TASKS.load(about["task"])
    classes = len(about["classes"]) if "classes" in about else int(labels.max()) + 1
    of = positive_class(about["task"], about.get("classes", []), positive)
    metrics = task.metrics(scores, labels) | task.further_metrics(scores, labels, classes, asked, of)
    scored = range(about["depth"] + 1 - len(metrics["loss"]), about["depth"] + 1)
    if "prediction" in scores and scored[0] == 1:
        metrics["saturated_at"] = saturation(scores["prediction"])
    for name, values in metrics.items():
        if undefined := [str(layer) for layer, value in zip(scored, values, strict=True) if np.isnan(value)]:
            cause = "the predictions or the labels are all alike"
            warnings.warn(f"{name} is undefined at layer {', '.join(undefined)}, where {cause}", Notice, 1)
    return as_curves(metrics, scored)


def _geometry(job: Job, split: str, settings: Analyses, cache: FeatureCache, suffix: str) -> tuple[Curves, Rows]:
    """One pass serves all that needs covariances. Measures of a block's step take another, with the embedding."""
    blocks = cache.select(layer for layer in cache.layers if layer)
    to_last = ["cosine", "cka"] if len(set(blocks.widths)) == 1 else ["cka"]
    to_last = in_view(with_debiased(to_last, blocks.samples), suffix)
    asked = by_name(in_view(settings.profile.measures if settings.profile else (), suffix), LAYER_MEASURES)
    of_steps = [
        name for name, measure in asked.items() if not callable(measure) and not LAYER_MEASURES.load(name).centred
    ]
    of_layers = {name: measure for name, measure in asked.items() if name not in of_steps}
    if settings.similarity:
        found, rows = all_pairs(job, blocks, blocks, settings.similarity, f"inputs_{split}", to_last, of_layers, suffix)
    else:
        found, rows = survey(blocks, blocks.select(blocks.layers[-1:]), to_last, of_layers, **engine_options(job)), []
    metrics = {f"{name}_to_last": found.pairs[name][:, -1] for name in to_last} | found.layers
    if of_steps:
        by_layer = profile(cache, of_steps, **engine_options(job))
        metrics |= {name: values[-len(blocks.layers) :] for name, values in by_layer.items()}
    # Debiased CKA to the last layer has one name, and the view without first positions comes last.
    named = {name if name == _DEBIASED else name + suffix: values for name, values in metrics.items()}
    return as_curves(named, blocks.layers), rows


def _intervals(
    job: Job, split: str, curves: Curves, cache: FeatureCache, suffix: str
) -> dict[tuple[str, int], dict[str, float]]:
    """95% bootstrap intervals over samples. Those of one window, image or group are drawn together."""
    blocks, by_sample = cache.select(layer for layer in cache.layers if layer), {}
    if blocks.samples < 2:
        return {}
    if "cosine_to_last" in curves:
        last = survey(blocks, blocks.select(blocks.layers[-1:]), ["cosine"], per_sample=True, **engine_options(job))
        by_sample[f"cosine_to_last{suffix}"] = last.per_sample["cosine"][:, :, 0]
    if "accuracy" in curves and not suffix and (stored := read_scores(job.input(split))):
        by_sample["accuracy"] = (stored[0]["prediction"] == stored[1]).T
    groups = next((blocks.column(name) for name in ("image", "group") if name in blocks.columns), None)
    if "position" in blocks.columns:
        groups = blocks.column("sample_id") - blocks.column("position")
    found = {name: bootstrap_interval(values, groups=groups) for name, values in by_sample.items()}
    return {
        (name, layer): {"low": low, "high": high}
        for name, interval in found.items()
        for layer, low, high in zip(curves[name], interval.low, interval.high, strict=True)
    }


def _summary(curves: Curves, settings: Depth) -> dict[str, float]:
    summary: dict[str, float] = {}
    if 1 in curves.get("accuracy", {}):
        accuracy = np.array(list(curves["accuracy"].values()))
        summary["effective_depth"] = effective_depth(accuracy, settings.epsilon)
        summary["effective_depth_relative"] = relative_depth(accuracy, settings.tolerance)
    # The last layer is left out of a rank correlation, which needs three.
    if len(layers := list(curves.get("cosine_to_last", {}))) > 3:
        names = [
            name for name in ("cosine_to_last", "cka_to_last", "accuracy") if curves.get(name, {}).keys() >= set(layers)
        ]
        tracking = cosine_tracking(*([curves[name][layer] for layer in layers] for name in names))
        summary |= {f"cosine_tracks_{name}": value for name, value in tracking.items()}
        if _DEBIASED in curves:
            cosine = curves.get(f"cosine_to_last{PAST_FIRST}", curves["cosine_to_last"])
            tracking = cosine_tracking(list(cosine.values()), list(curves[_DEBIASED].values()))
            summary["cosine_tracks_cka_debiased"] = tracking["cka"]
    return summary


def _across_towers(job: Job) -> Rows:
    """`layer_a` is of the image tower and `layer_b` of the text tower, both through their projections."""
    image, text = (blocks_of(job.input(role)) for role in ("image_tower", "text_tower"))
    found = compare(image, text, with_debiased(["cosine", "cka"], image.samples))
    return _pairs({f"{name}_across_towers": values for name, values in found.items()}, image, text)


def _probe(job: Job, split: str, settings: Probe) -> Curves:
    """Fitted on the training rows. On those themselves, and where there are none, it is cross-validated."""
    reported = blocks_of(job.input(split))
    apart = split != "train" and "probe" in job.step.inputs
    fit = blocks_of(job.input("probe")) if apart else reported
    if apart and about_cache(job.input("probe")).get("classes") != about_cache(job.input(split)).get("classes"):
        warnings.warn(f"the {split} rows get no probe, since their classes are not the training rows'", Notice, 1)
        return {}
    labels = fit.column("label")
    classes = np.zeros(len(labels)) if labels.dtype.kind == "f" else labels
    kept = np.isin(np.arange(len(labels)), stratified_order(classes)[: settings.max_rows])
    fit, labels, classes = fit.where(kept), labels[kept], classes[kept]
    if apart:
        return as_curves({"probe": probe(fit, labels, reported, reported.column("label"))}, reported.layers)
    warnings.warn(f"the probe on {split} is cross-validated in {FOLDS} folds of {len(labels):,} of its rows", Notice, 1)
    groups = kept_together(job, split, fit)
    return as_curves({"probe": cross_validated_probe(fit, labels, _folds(classes, groups))}, reported.layers)


def _folds(classes: NDArray[Any], groups: NDArray[Any]) -> NDArray[np.int64]:
    """Each row's fold. Groups are dealt out whole, class by class, each by the class of its first row."""
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    shuffled = stratified_order(classes[first])
    folds = np.empty(len(first), np.int64)
    folds[shuffled[np.argsort(classes[first][shuffled], kind="stable")]] = np.arange(len(first)) % FOLDS
    return folds[members]


def _pairs(matrices: Mapping[str, NDArray[np.float64]], a: FeatureCache, b: FeatureCache) -> Rows:
    return [
        {"layer_a": a.layers[row], "layer_b": b.layers[column], "measure": name, "value": value}
        for name, matrix in matrices.items()
        for (row, column), value in np.ndenumerate(matrix)
    ]
