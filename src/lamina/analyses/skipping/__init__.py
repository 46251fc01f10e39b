"""What leaving out each block costs: a `skip` step for each run and reported split."""

from collections.abc import Iterator

from lamina.analyses.skipping.settings import Skipping, SkipSpec
from lamina.study.analysis import Analysis, Metric
from lamina.study.metrics import TASK_METRICS
from lamina.study.plan.parts import Part, Planning, run_part
from lamina.study.plan.runs import trained_on
from lamina.study.specs import CacheOptions
from lamina.study.step import Kind

_CAPTION = "At the last layer, when this block alone is left out."


def _plan(planning: Planning) -> Iterator[Part]:
    able = [run for run in planning.runs if run.subject.has_trained_head is not False]
    if planning.settings and not able and not planning.study.only:
        raise planning.error("needs a trained head, and no run has one; remove it")
    for run in able if planning.settings else ():
        rows = CacheOptions(
            **run.config.run.cache.model_dump(include={"max_rows", "skip_first"}, exclude_defaults=True)
        )
        for split in run.caches:
            seen = trained_on(run.config, run.splits[split])
            spec = SkipSpec(subject=run.subject.spec, cache=rows, trained_on=seen, **dict(run.scoring))
            inputs = {"rows": run.splits[split], **run.subject.inputs("subject")}
            yield run_part(planning.step("skip", f"{run.subject.words} {split}", spec, inputs), run)


def _metrics(planning: Planning) -> dict[str, Metric]:
    axes = {name: metric.axis for name, metric in TASK_METRICS.items() if planning.settings}
    return {f"{name}_if_skipped": Metric(f"{axis} without each block", axis, _CAPTION) for name, axis in axes.items()}


_SKIP = Kind(
    "Run one network with each block left out in turn.",
    "lamina.analyses.skipping.run:run",
    runs_model=True,
    costly=True,
    asks_as="cache",
)
ANALYSIS = Analysis(settings=Skipping, plan=_plan, steps={"skip": _SKIP}, metrics=_metrics)
