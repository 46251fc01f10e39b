"""A linear probe on each layer, and then the layer scores, which are set against it."""

import numpy as np

from lamina.activations.about import about_cache
from lamina.activations.parquet import FeatureCache
from lamina.analyses.selection.scores import score_run
from lamina.analyses.selection.settings import Probe, SelectionSpec
from lamina.data.cuts import stratified_order
from lamina.errors import notify
from lamina.measures.classes import deal_folds
from lamina.measures.probe import FOLDS, cross_validated_probe, probe, probe_scores
from lamina.measures.resampling import jackknife
from lamina.steps.analyse import CacheReader, Output, as_curves
from lamina.steps.geometry import kept_together
from lamina.steps.job import Job
from lamina.steps.spreads import folds_of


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
    fit, labels, classes = fit.where(kept), labels[kept], classes[kept]
    if apart:
        predictions = probe(fit, labels, reported)
    else:
        rows = f"{FOLDS} folds of {len(labels):,} of its rows"
        notify(f"the probe on {split} is cross-validated in {rows}")
        folds = deal_folds(classes, kept_together(job, split, fit), FOLDS, stratified_order)
        reported, predictions = fit, cross_validated_probe(fit, labels, folds)
    truth = reported.column("label")
    out.curves[split] |= as_curves({"probe": probe_scores(predictions, truth)}, reported.layers)
    deviations = jackknife(lambda kept: {"probe": probe_scores(predictions[:, kept], truth[kept])}, folds_of(reported))
    out.add_deviations(split, deviations, truth)
