"""The `stitch` steps: one for each pair and fit, and one for each control, which pairs with the same top share."""

from collections.abc import Iterator, Sequence

from lamina.study.document import KeyPath
from lamina.study.load import Study
from lamina.study.plan.pairs import find_pairs
from lamina.study.plan.parts import Part
from lamina.study.plan.runs import PlannedRun
from lamina.study.plan.subjects import Subject
from lamina.study.schema.run import SEED_LIMIT
from lamina.study.schema.stitching import Stitching, StitchOptions
from lamina.study.step import Step, make_step

STITCHABLE = ("image-classification", "text-classification", "language-modelling")

RANDOM_BOTTOM_SEED = SEED_LIMIT
"""Beyond any seed that a study can give, so the control never shares its first weights with a trained run."""


def plan_stitching(study: Study, runs: Sequence[PlannedRun]) -> Iterator[Part]:
    for position, experiment in enumerate(study.file.analyses.stitching):
        where = ("analyses", "stitching", position)
        for bottom, top in find_pairs(study, runs, experiment, where):
            _check_pair(study, where, bottom, top)
            rows = _rows(study, where, top)
            cases: dict[str | None, tuple[PlannedRun, Subject]] = {
                None: (bottom, bottom.subject),
                "self": (top, top.subject),
                "random": (bottom, bottom.subject.untrained(RANDOM_BOTTOM_SEED)),
            }
            for control in (None, *experiment.controls):
                run, subject = cases[control]
                labels = {"experiment": experiment.name, "bottom": run.id, "top": top.id, "control": control}
                for fit in experiment.fit:
                    yield Part(_step(experiment, fit, subject, top.subject, rows), top, labels, list(rows.values()))


def _check_pair(study: Study, where: KeyPath, bottom: PlannedRun, top: PlannedRun) -> None:
    tasks = {run.config.dataset.task for run in (bottom, top)}
    if len(tasks) > 1:
        raise study.document.error(where, f"runs on {' and on '.join(sorted(tasks))} cannot be stitched")
    if not tasks <= set(STITCHABLE):
        raise study.document.error(
            where, f"stitching has no penalty for {min(tasks)}; it has for {', '.join(STITCHABLE)}"
        )
    if top.subject.has_trained_head is False:
        problem = f"the top of a stitched pair needs a trained head, and '{top.config.model_name}' has none"
        raise study.document.error(where, f"{problem}; choose trained runs with `top`")


def _rows(study: Study, where: KeyPath, top: PlannedRun) -> dict[str, Step]:
    held_out = top.splits.get("test") or top.splits.get("validation")
    if held_out is None or "train" not in top.splits:
        problem = f"stitching needs training rows and held-out rows, and '{top.config.dataset_name}' lacks one of them"
        raise study.document.error(where, f"{problem}; add the file, or cut it with `split`")
    return {"fit_rows": top.splits["train"], "test_rows": held_out}


def _step(experiment: Stitching, fit: str, bottom: Subject, top: Subject, rows: dict[str, Step]) -> Step:
    options = {key: value for key, value in experiment.identity().items() if key in StitchOptions.model_fields}
    settings = {"bottom": bottom.settings, "top": top.settings, "fit": fit, "options": options}
    return make_step("stitch", f"{fit} {bottom.words}", settings, rows | bottom.inputs("bottom") | top.inputs("top"))
