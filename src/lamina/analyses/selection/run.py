"""A linear probe on each layer, and then the layer scores, which are set against it."""

from collections.abc import Callable

import numpy as np

from lamina.activations.about import about_cache
from lamina.activations.parquet import FeatureCache
from lamina.analyses.selection.scores import score_run
from lamina.analyses.selection.settings import Probe, SelectionSpec
from lamina.data.cuts import stratified_order, whole_rows
from lamina.errors import notify
from lamina.measures.classes import deal_folds
from lamina.measures.probe import FOLDS, cross_validated_probe, probe, probe_scores
from lamina.measures.resampling import jackknife
from lamina.measures.summary import Array
from lamina.steps.analyse import CacheReader, Output, as_curves
from lamina.steps.geometry import kept_together
from lamina.steps.job import Job
from lamina.steps.spreads import folds_of
from lamina.tasks.entities import entity_codes, entity_f1


class Reader(CacheReader):
    def finish(self) -> None:
        spec, out = self.job.spec(SelectionSpec), self.out
        for split, curves in out.curves.items():
            # Only loading a model may have shown that it has no head.
            if spec.probe or "loss" not in curves:
                _probe(self.job, out, split, spec.probe or Probe())
        if spec.selection:
            score_run(self.job, out, spec.selection, spec.scored_rows, also=spec.scores_also)


def _probe(job: Job, out: Output, split: str, settings: Probe) -> None:
    """Fitted on the training rows. On those themselves, and where there are none, it is cross-validated."""
    reported = FeatureCache(job.input(split)).blocks()
    apart = split != "train" and job.has("probe")
    fit = FeatureCache(job.input("probe")).blocks() if apart else reported
    if apart and about_cache(job.input("probe"))["classes"] != about_cache(job.input(split))["classes"]:
        notify(f"the {split} rows get no probe, since their classes are not the training rows'")
        return
    labels = fit.column("label")
    classes = np.zeros(len(labels)) if labels.dtype.kind == "f" else labels
    kept = np.isin(np.arange(len(labels)), stratified_order(classes)[: settings.max_rows])
    if "row" in fit.columns:
        rows, sizes = np.unique(fit.column("row"), return_counts=True)
        kept = np.isin(fit.column("row"), rows[whole_rows(sizes, settings.max_rows)])
    fit, labels, classes = fit.where(kept), labels[kept], classes[kept]
    if apart:
        predictions = probe(fit, labels, reported)
    else:
        noun = "words" if "row" in fit.columns else "rows"
        notify(f"the probe on {split} is cross-validated in {FOLDS} folds of {len(labels):,} of its {noun}")
        folds = deal_folds(classes, kept_together(job, split, fit), FOLDS, stratified_order)
        reported, predictions = fit, cross_validated_probe(fit, labels, folds)
    truth = reported.column("label")
    measures = {"probe": lambda kept: probe_scores(predictions[:, kept], truth[kept])}
    if "tag" in reported.columns and predictions.dtype.kind != "f":
        measures["probe_f1"] = _by_entity(predictions, reported, about_cache(job.input(split))["classes"])

    def measure(kept: Array) -> dict[str, Array]:
        return {name: one(kept) for name, one in measures.items()}

    out.curves[split] |= as_curves(measure(np.ones(len(truth), bool)), reported.layers)
    drawn = np.unique(reported.column("row")) if "row" in reported.columns else truth
    out.add_deviations(split, jackknife(measure, folds_of(reported)), drawn)


def _by_entity(predictions: Array, words: FeatureCache, classes: list[str]) -> Callable[[Array], Array]:
    """From a mask of whole sentences to the F1 of each layer."""
    predicted, true = np.asarray(entity_codes(classes, classes))[predictions], words.column("tag")
    opens = np.diff(words.column("row"), prepend=-1) > 0
    return lambda kept: np.array([entity_f1(own[kept], true[kept], opens[kept]) for own in predicted])
