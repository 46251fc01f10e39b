"""How well each layer sets the classes apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lamina.activations.about import about_cache
from lamina.activations.classifier import Linear, read_classifiers
from lamina.activations.parquet import ALSO_NAME, FeatureCache
from lamina.analyses.selection.settings import Selection
from lamina.data.cuts import stratified_order
from lamina.errors import InputError, notify
from lamina.measures.resampling import Spread, of_function, of_peak
from lamina.measures.selection import correlation, preferred, roughness, score_layers
from lamina.measures.summary import Array
from lamina.registry import CHOOSING_SCORES, NEED_CLASSIFIER, SELECTION_SCORES
from lamina.steps.analyse import Curves, Output, as_curves
from lamina.steps.geometry import kept_together, without_lone_tags
from lamina.steps.job import Job
from lamina.steps.spreads import of_costly
from lamina.study.schema.run import ScoredRows

_MOST_RESAMPLED = 5000


def score_run(job: Job, out: Output, settings: Selection, rows: ScoredRows, *, also: bool) -> None:
    """Adds the scores by layer, and the columns of `runs` that sum them up."""
    curves = out.curves.setdefault(settings.split, {})
    for role, with_head in (("selection", False), ("classifier", True)):
        if not (scores := [name for name in settings.scores if (name in NEED_CLASSIFIER) == with_head]):
            continue
        cache = job.input(role) if job.has(role) else None
        classifiers = read_classifiers(cache, FeatureCache(cache).blocks().layers) if cache and with_head else None
        if cache is None or (with_head and classifiers is None):
            notify(f"the model has no trained linear classifier, so it gets no {' or '.join(scores)}")
            continue
        blocks = FeatureCache(cache / ALSO_NAME if also and not with_head else cache).blocks()
        blocks = without_lone_tags(blocks.where(scored_rows(blocks.column("label"), rows)))
        found, deviations = _scores(blocks, cache, scores, classifiers, kept_together(job, role, blocks))
        curves |= found
        out.add_deviations(settings.split, deviations, blocks.column("label"))
        out.summary["scored_rows"], out.spreads["scored_rows"] = blocks.samples, Spread(step=1)
    for name in CHOOSING_SCORES.entries:
        if name in curves and not np.isnan(list(curves[name].values())).all():
            _sum_up(out, name, settings.split)


def scored_rows(labels: Array, settings: ScoredRows) -> Array:
    """`[samples]` of bool."""
    order = stratified_order(labels)
    most = settings.rows or len(labels)
    if settings.minority is None:
        parts = [(order, min(most, len(order)))]
    else:
        names, counts = np.unique(labels, return_counts=True)
        is_rare, share = labels[order] == names[counts.argmin()], settings.minority
        rare, others = order[is_rare], order[~is_rare]
        total = min(most, round(len(rare) / share), round(len(others) / (1 - share)))
        taken = min(round(total * share), len(rare))
        if taken < 2 or total - taken < 2:
            raise InputError(
                f"`selection.minority` of {share} leaves {taken} of {total} rows to the rarest class, and both it and "
                "the others need two; cache more rows, or move it towards a half"
            )
        parts = [(rare, taken), (others, min(total - taken, len(others)))]
    if settings.rows and (total := sum(size for _, size in parts)) < settings.rows:
        notify(f"`selection.rows` asks for {settings.rows:,} rows, and the cache allows {total:,}")
    subset, kept = settings.subset if settings.rows else 0, np.zeros(len(labels), bool)
    if subset >= (subsets := min(len(rows) // size for rows, size in parts)):
        raise InputError(
            f"`selection.subset` is {subset}, and the {len(labels):,} cached rows hold only the disjoint subsets "
            f"0 to {subsets - 1}; lower it or `selection.rows`"
        )
    for rows, size in parts:
        kept[rows[subset * size :][:size]] = True
    return kept


def _scores(
    blocks: FeatureCache, cache: Path, scores: Sequence[str], classifiers: Mapping[int, Linear] | None, groups: Array
) -> tuple[Curves, dict[str, Array]]:
    """With their deviations."""
    labels, about = blocks.column("label"), about_cache(cache)
    names = about["classes"]
    if (present := len(np.unique(labels))) < len(names):
        covered = f"the {present} of {len(names)} classes that have {about['split']} rows"
        covered += ", and more than one word among them" if "row" in blocks.columns else ""
        notify(f"layer scores cover {covered}")
    found = score_layers(blocks, labels, scores, classifiers=classifiers, groups=groups, class_names=names)

    def of_kept(kept: Array) -> dict[str, Array]:
        return score_layers(blocks.where(kept), labels[kept], scores, classifiers=classifiers, groups=groups[kept])

    return as_curves(found, blocks.layers), of_costly(of_kept, blocks, _MOST_RESAMPLED)


def _sum_up(out: Output, name: str, split: str) -> None:
    """A layer is named as the best only from training rows, so that no figure is reported on the rows that chose it."""
    held_out, curve, chooses = next(iter(out.curves)), out.curves[split][name], split == "train"
    layers, values, probe = list(curve), list(curve.values()), out.curves[held_out].get("probe", {})
    summary, own, probed = out.summary, out.resampled.get((split, name)), out.resampled.get((held_out, "probe"))
    if chooses and len(layers) < layers[-1]:
        notify("no layer is named the best, since `cache.layers` leaves some out")
    elif chooses and (best := preferred(name, layers, values)):
        summary[f"{name}_best_layer"] = best
        if own and np.isfinite(own.deviations).all():
            sign = -1 if SELECTION_SCORES.load(name).lower_is_better else 1
            out.spreads[f"{name}_best_layer"] = of_peak(replace(own, values=sign * own.values), layers)
    if len(layers) >= 3 and layers[-1] - layers[0] == len(layers) - 1:
        summary[f"{name}_roughness"] = roughness(values, f"the roughness of {name}")
        if own:
            out.spreads[f"{name}_roughness"] = of_function(roughness, own)
    if len(shared := [layer for layer in layers if layer in probe]) >= 3:
        x, y = ([by_layer[layer] for layer in shared] for by_layer in (curve, probe))
        summary[f"{name}_tracks_probe"] = correlation(x, y, f"the correlation of {name} with the probe")
        if own and probed:
            curves = own[np.isin(layers, shared)], probed[np.isin(list(probe), shared)]
            out.spreads[f"{name}_tracks_probe"] = of_function(correlation, *curves)
