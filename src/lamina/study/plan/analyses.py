"""The `analyse` steps: one job does all the small analyses of a run.

Its inputs are the run's caches, each under its split's name, and the further caches that some analyses need.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from lamina.study.load import Study
from lamina.study.plan.comparisons import confounder
from lamina.study.plan.parts import Part, run_part
from lamina.study.plan.runs import PlannedRun, plan_cache
from lamina.study.schema.analyses import Probe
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
        if run.config.dataset.metrics:
            settings["metrics"] = run.config.dataset.metrics
        if run.config.dataset.positive:
            settings["positive"] = run.config.dataset.positive
        if _is_probed(study, run):
            settings["probe"] = (analyses.probe or Probe()).identity()
        further = _selection_cache(study, run) | _probe_cache(study, run) | _tower_caches(run)
        for split in run.caches:
            further |= confounder(run, split, analyses.similarity, f"inputs_{split}")
        read = {key for cache in further.values() for key in cache.inputs.values()}
        needs = [*(split for split in run.splits.values() if split.key in read), *further.values()]
        yield run_part(make_step("analyse", run.subject.words, settings, run.caches | further), run, needs)


def _selection_cache(study: Study, run: PlannedRun) -> dict[str, Step]:
    if (selection := study.file.analyses.selection) is None:
        return {}
    config, where = run.config, ("analyses", "selection")
    if config.dataset.task not in CLASSIFICATION:
        problem = f"needs a class for each row, and '{config.dataset_name}' is {config.dataset.task}"
        raise study.document.error(where, f"{problem}; remove one of the two")
    if selection.split not in run.splits:
        problem = f"the data set '{config.dataset_name}' has no {selection.split} split"
        raise study.document.error((*where, "split"), f"{problem}; choose from: {', '.join(run.splits)}")
    return {"selection": plan_cache(config, run.subject, run.splits[selection.split])}


def _is_probed(study: Study, run: PlannedRun) -> bool:
    family = run.subject.model.family
    needed = run.subject.has_trained_head is False or (family is not None and not family.shared_readout)
    return run.config.dataset.task in PROBED and (needed or study.file.analyses.probe is not None)


def _probe_cache(study: Study, run: PlannedRun) -> dict[str, Step]:
    """The training rows that a probe is fitted on. Without any, it is cross-validated."""
    may_lack_head = run.subject.has_trained_head is None and run.config.dataset.task in PROBED
    if not (_is_probed(study, run) or may_lack_head) or "train" not in run.splits:
        return {}
    if "train" in run.caches:
        return {"probe": run.caches["train"]}
    rows = min(filter(None, [(study.file.analyses.probe or Probe()).max_rows, run.config.run.cache.max_rows]))
    return {"probe": plan_cache(run.config, run.subject, run.splits["train"], max_rows=rows)}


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
