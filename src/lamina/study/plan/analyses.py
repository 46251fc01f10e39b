"""The `analyse` steps: one job does all the small analyses of a run.

Its inputs are the run's caches, each under its split's name, and the further caches that some analyses need.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lamina.registry import NEED_CLASSIFIER
from lamina.study.load import Study
from lamina.study.plan.comparisons import confounder
from lamina.study.plan.parts import Part, run_part
from lamina.study.plan.runs import PlannedRun, on_whole_splits, plan_cache
from lamina.study.schema.analyses import Probe
from lamina.study.schema.run import CLASSIFIER_INPUT
from lamina.study.step import Step, make_step

CLASSIFICATION = ("image-classification", "text-classification")
PROBED = (*CLASSIFICATION, "regression")


def plan_analyses(study: Study, runs: Sequence[PlannedRun]) -> Iterator[Part]:
    analyses = study.file.analyses
    if analyses.probe and not study.only and not any(run.config.dataset.task in PROBED for run in runs):
        raise study.document.error(("analyses", "probe"), f"needs a label for each row, as in {', '.join(PROBED)}")
    for run in runs:
        settings: dict[str, Any] = {"depth": analyses.depth.identity()}
        if analyses.similarity:
            settings["similarity"] = analyses.similarity.options()
        if analyses.profile:
            settings["profile"] = analyses.profile.identity()
        if analyses.selection:
            settings["selection"] = analyses.selection.identity()
        if rows := run.config.run.selection.identity():
            settings["scored_rows"] = rows
        if run.config.dataset.metrics:
            settings["metrics"] = run.config.dataset.metrics
        if run.config.dataset.positive:
            settings["positive"] = run.config.dataset.positive
        if _is_probed(study, run):
            settings["probe"] = (analyses.probe or Probe()).identity()
        further = _selection_caches(study, run)
        further |= _probe_cache(study, run, further.get("selection")) | _tower_caches(run)
        for split in run.caches:
            further |= confounder(run, split, analyses.similarity, f"inputs_{split}")
        read = {key for cache in further.values() for key in cache.inputs.values()}
        needs = [*(split for split in run.splits.values() if split.key in read), *further.values()]
        yield run_part(make_step("analyse", run.subject.words, settings, run.caches | further), run, needs)


def _selection_caches(study: Study, run: PlannedRun) -> dict[str, Step]:
    """The pooled features and, for the scores that need it, what the classifier reads: after any norm or pooler."""
    config, where = run.config, ("analyses", "selection")
    if (selection := study.file.analyses.selection) is None:
        if config.run.selection.identity():
            problem = "picks the rows that `analyses.selection` scores, and the study has none; add it, or remove this"
            raise config.document.error(config.place("selection"), problem)
        return {}
    if config.dataset.task not in CLASSIFICATION:
        problem = f"needs a class for each row, and '{config.dataset_name}' is {config.dataset.task}"
        raise study.document.error(where, f"{problem}; remove one of the two")
    if selection.split not in run.splits:
        problem = f"the data set '{config.dataset_name}' has no {selection.split} split"
        raise study.document.error((*where, "split"), f"{problem}; choose from: {', '.join(run.splits)}")
    poolings: dict[str, str] = {}
    if set(selection.scores) - set(NEED_CLASSIFIER):
        poolings["selection"] = selection.pooling or config.run.cache.pooling
    if set(selection.scores) & set(NEED_CLASSIFIER) and run.subject.has_trained_head is not False:
        poolings["classifier"] = CLASSIFIER_INPUT
    return {role: _cache(run, selection.split, pooling, selection.max_rows) for role, pooling in poolings.items()}


def _cache(run: PlannedRun, split: str, pooling: str, max_rows: int | None) -> Step:
    """The changes go through the settings, so that a value at its default stays out of the id."""
    config = run.config
    rows = min(filter(None, [max_rows, config.run.cache.max_rows]), default=None)
    cache = config.run.cache.model_copy(update={"max_rows": rows, "pooling": "readout"})
    config = replace(config, run=config.run.model_copy(update={"cache": cache}))
    return plan_cache(config, run.subject, run.splits[split], **({} if pooling == "readout" else {"pooling": pooling}))


def _is_probed(study: Study, run: PlannedRun) -> bool:
    family = run.subject.model.family
    needed = run.subject.has_trained_head is False or (family is not None and not family.shared_readout)
    analyses = study.file.analyses
    asked = analyses.probe is not None or (analyses.selection is not None and analyses.selection.probe)
    return run.config.dataset.task in PROBED and (needed or asked)


def _probe_cache(study: Study, run: PlannedRun, scored: Step | None) -> dict[str, Step]:
    """The training rows that a probe is fitted on: the same, and truly labelled, whichever the run saw."""
    may_lack_head = run.subject.has_trained_head is None and run.config.dataset.task in PROBED
    if not (_is_probed(study, run) or may_lack_head) or "train" not in run.splits:
        return {}
    whole = on_whole_splits(run)
    if "train" in run.caches and run.caches == whole.caches:
        return {"probe": run.caches["train"]}
    pooling, rows = run.config.run.cache.pooling, (study.file.analyses.probe or Probe()).max_rows
    most = study.file.analyses.selection.max_rows if study.file.analyses.selection else None
    if scored and (most or rows) >= rows and scored == _cache(whole, "train", pooling, most):
        return {"probe": scored}
    return {"probe": _cache(whole, "train", pooling, rows)}


def _tower_caches(run: PlannedRun) -> dict[str, Step]:
    """Each tower's layers in the space that the two share, on the most held-out of the reported splits."""
    family = run.subject.model.family
    if run.config.dataset.task != "image-text" or family is None:
        return {}
    split = run.splits[next(name for name in ("test", "validation", "train") if name in run.caches)]
    return {
        role: plan_cache(run.config, run.subject.with_args(tower=tower), split, pooling="projected", layers=None)
        for role, tower in (("image_tower", None), ("text_tower", "text"))
    }
