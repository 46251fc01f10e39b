"""The `analyse` steps: one job does all the small analyses of a run."""

from collections.abc import Iterator, Sequence

from lamina.study.load import Study
from lamina.study.plan.parts import Part, run_part
from lamina.study.plan.runs import PlannedRun
from lamina.study.step import make_step


def plan_analyses(study: Study, runs: Sequence[PlannedRun]) -> Iterator[Part]:
    analyses = study.file.analyses
    settings = {"depth": analyses.depth.identity()}
    if analyses.similarity:
        settings["similarity"] = analyses.similarity.identity()
    for run in runs:
        yield run_part(make_step("analyse", run.subject.words, settings, run.caches), run)
