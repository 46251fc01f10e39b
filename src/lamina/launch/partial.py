"""After a failure, the report of the steps that did finish."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lamina.steps.runner import run_step
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.build import StudyPlan
from lamina.study.plan.requests import Need
from lamina.study.report_specs import ReportSpec, TablesSpec
from lamina.study.step import make_step


def report_the_rest(frozen: FrozenPlan, study: StudyPlan, missing: Collection[str], failed: Mapping[str, str]) -> bool:
    """Whether one was made. `failed` describes those of the `missing` steps that were tried.

    Its steps have ids of their own, so the whole report stays to do, and one that was stored earlier stays whole.
    """
    steps = frozen.plan.steps
    report, tables = steps[study.report], steps[frozen.plan.tables_of(study)]
    spec = tables.spec(TablesSpec)
    parts = [part for part in spec.parts if part.step not in missing]
    # With no figure to show, the earlier report is of more use.
    if parts == spec.parts or not any(
        (frozen.results.step(part.step).path / "layers.parquet").exists() for part in parts
    ):
        return False
    causes = {key: failed.get(key) for key in missing}
    for key in (key for key in steps if key in missing):
        before = (*steps[key].inputs.values(), *frozen.plan.after.get(key, ()))
        causes[key] = causes[key] or next(filter(None, map(causes.get, before)), None)
    lacking = {
        run.id: causes[key] or "it did not finish" for run in study.runs for key in run.own_steps if key in missing
    }
    runs = [run.model_copy(update={"failed": lacking.get(run.run)}) for run in spec.runs]
    inputs = {part.step: steps[part.step] for part in parts}
    gathered = make_step("tables", "partial", spec.model_copy(update={"parts": parts, "runs": runs}), inputs)
    unfinished = [failed[key] for key in dict.fromkeys(study.steps) if key in failed] or ["some did not start"]
    page = report.spec(ReportSpec).model_copy(update={"unfinished": unfinished})
    shown = make_step("report", "partial", page, {"tables": gathered})
    added = {step.key: step for step in (gathered, shown)}
    plan = replace(
        frozen.plan,
        studies=[replace(study, report=shown.key)],
        steps=steps | added,
        needs=frozen.plan.needs | dict.fromkeys(added, Need()),
        code=frozen.plan.code | {gathered.key: frozen.plan.code[tables.key], shown.key: frozen.plan.code[report.key]},
    )
    return not any(run_step(replace(frozen, plan=plan), key) for key in added)
