"""The `skip` steps: one for each run and reported split."""

from collections.abc import Iterator, Sequence

from lamina.study.load import Study
from lamina.study.plan.parts import Part, run_part
from lamina.study.plan.runs import PlannedRun, trained_on
from lamina.study.step import make_step


def plan_skipping(study: Study, runs: Sequence[PlannedRun]) -> Iterator[Part]:
    if study.file.analyses.skipping is None:
        return
    able = [run for run in runs if run.subject.has_trained_head is not False]
    if not able and not study.only:
        raise study.document.error(("analyses", "skipping"), "needs a trained head, and no run has one; remove it")
    for run in able:
        rows = {
            key: value for key, value in run.config.run.cache.identity().items() if key in ("max_rows", "skip_first")
        }
        scoring = run.config.dataset.model_dump(include={"metrics", "positive"}, exclude_defaults=True)
        for split in run.caches:
            inputs = {"rows": run.splits[split], **run.subject.inputs("subject")}
            settings = (
                {"subject": run.subject.settings, "cache": rows} | scoring | trained_on(run.config, run.splits[split])
            )
            yield run_part(make_step("skip", f"{run.subject.words} {split}", settings, inputs), run)
