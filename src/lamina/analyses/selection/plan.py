"""The further caches that a run's layer scores and probes read."""

from dataclasses import replace

from lamina.analyses.selection.settings import Probe, Selection, SelectionSpec
from lamina.registry import NEED_CLASSIFIER, tasks_with
from lamina.study.analysis import Share
from lamina.study.plan.parts import Part, Planning
from lamina.study.plan.runs import PlannedRun, on_whole_splits, plan_cache
from lamina.study.schema.run import AlsoCached
from lamina.study.step import Step


def plan(planning: Planning) -> list[Part]:
    """It has no step of its own."""
    labelled = any(run.config.dataset.traits.has_labelled_features for run in planning.runs)
    if planning.asked("probe") and not labelled and not planning.study.only:
        able = ", ".join(tasks_with(has_labelled_features=True))
        raise planning.error(f"needs a label for each row or word, as in {able}", "probe")
    return []


def share(planning: Planning, run: PlannedRun) -> Share | None:
    selection: Selection | None = planning.settings
    probe: Probe = planning.asked("probe") or Probe()
    family, has_head = run.subject.model.family, run.subject.has_trained_head
    needed = has_head is False or (family is not None and not family.shared_readout)
    labelled = run.config.dataset.traits.has_labelled_features
    probed = labelled and bool(needed or planning.asked("probe") or (selection and selection.probe))
    may_be_probed = probed or (labelled and has_head is None)
    inputs = _selection_caches(planning, run)
    if may_be_probed and "train" in run.splits:
        inputs["probe"] = _probe_cache(run, probe, selection, inputs.get("selection"))
    if also := run.config.run.cache.also:
        if not (selection and "selection" in inputs and _is_scored(also, selection, run)):
            scored = "`analyses.selection` scores a cached split with this `pooling` and `max_rows`"
            problem = f"has no effect unless {scored}; match them, or remove it"
            raise run.config.document.error(run.config.place("cache", "also"), problem)
        inputs["selection"] = run.caches[selection.split]
    rows = run.config.run.selection
    spec = SelectionSpec(selection=selection, scored_rows=rows, probe=probe if probed else None, scores_also=bool(also))
    return Share(spec, inputs) if selection or may_be_probed else None


def _is_scored(also: AlsoCached, selection: Selection, run: PlannedRun) -> bool:
    pooling = selection.pooling or run.config.run.cache.pooling
    return selection.split in run.caches and also == AlsoCached(pooling=pooling, max_rows=selection.max_rows)


def _selection_caches(planning: Planning, run: PlannedRun) -> dict[str, Step]:
    """The pooled features and, for the scores that need it, what the classifier reads: after any norm or pooler."""
    config, selection = run.config, planning.settings
    if selection is None:
        if config.run.selection.identity():
            problem = "picks the rows that `analyses.selection` scores, and the study has none; add it, or remove this"
            raise config.document.error(config.place("selection"), problem)
        return {}
    if not config.dataset.traits.has_classed_features:
        problem = f"needs a class for each row or word, and '{config.dataset_name}' is {config.dataset.task}"
        raise planning.error(f"{problem}; remove one of the two")
    if config.dataset.traits.has_tags and selection.pooling not in (None, "readout"):
        raise planning.error("does not apply to words, which are read at their first piece", "selection", "pooling")
    if selection.split not in run.splits:
        problem = f"the data set '{config.dataset_name}' has no {selection.split} split"
        raise planning.error(f"{problem}; choose from: {', '.join(run.splits)}", "selection", "split")
    poolings: dict[str, str] = {}
    if set(selection.scores) - set(NEED_CLASSIFIER):
        poolings["selection"] = selection.pooling or config.run.cache.pooling
    if set(selection.scores) & set(NEED_CLASSIFIER) and run.subject.has_trained_head is not False:
        poolings["classifier"] = "classifier"
    return {role: _cache(run, selection.split, pooling, selection.max_rows) for role, pooling in poolings.items()}


def _cache(run: PlannedRun, split: str, pooling: str, max_rows: int | None) -> Step:
    """The changes go through the settings, so that a value at its default stays out of the id."""
    config = run.config
    rows = min(filter(None, [max_rows, config.run.cache.max_rows]), default=None)
    cache = config.run.cache.model_copy(update={"max_rows": rows, "pooling": "readout", "also": None})
    config = replace(config, run=config.run.model_copy(update={"cache": cache}))
    return plan_cache(config, run.subject, run.splits[split], **({} if pooling == "readout" else {"pooling": pooling}))


def _probe_cache(run: PlannedRun, probe: Probe, selection: Selection | None, scored: Step | None) -> Step:
    """The training rows that a probe is fitted on: the same, and truly labelled, whichever the run saw."""
    whole, pooling, most = on_whole_splits(run), run.config.run.cache.pooling, selection.max_rows if selection else None
    if "train" in run.caches and run.caches == whole.caches:
        return run.caches["train"]
    if scored and (most or probe.max_rows) >= probe.max_rows and scored == _cache(whole, "train", pooling, most):
        return scored
    return _cache(whole, "train", pooling, probe.max_rows)
