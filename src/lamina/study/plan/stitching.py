"""The `stitch` steps: one for each pair and fit, and one for each control, which pairs with the same top share."""

from collections.abc import Iterator, Sequence

from lamina.study.document import KeyPath
from lamina.study.load import Study
from lamina.study.plan.pairs import find_pairs
from lamina.study.plan.parts import Part
from lamina.study.plan.runs import PlannedRun
from lamina.study.plan.subjects import Subject
from lamina.study.schema.analyses import Stitching, StitchOptions
from lamina.study.schema.run import SEED_LIMIT
from lamina.study.step import Step, make_step

RANDOM_BOTTOM_SEED = SEED_LIMIT
"""Beyond any seed that a study can give, so the control never shares its first weights with a trained run."""


def plan_stitching(study: Study, runs: Sequence[PlannedRun]) -> Iterator[Part]:
    for position, experiment in enumerate(study.file.analyses.stitching):
        where = ("analyses", "stitching", position)
        for bottom, top in find_pairs(study, runs, experiment, where):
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
