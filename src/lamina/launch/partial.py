"""After a failure, the report of the steps that did finish."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lamina.steps.runner import run_step
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.build import StudyPlan
from lamina.study.plan.requests import Need
from lamina.study.step import make_step


def report_the_rest(frozen: FrozenPlan, study: StudyPlan, missing: Collection[str], failed: Mapping[str, str]) -> bool:
    """Whether one was made. `failed` describes those of the `missing` steps that were tried.

    Its steps have ids of their own, so the whole report stays to do, and one that was stored earlier stays whole.
    """
    steps = frozen.plan.steps
    report = steps[study.report]
    tables = steps[report.inputs["tables"]]
    parts = [part for part in tables.settings["parts"] if part["step"] not in missing]
    # With no figure to show, the earlier report is of more use.
    if len(parts) == len(tables.settings["parts"]) or not any(
        (frozen.results.step(part["step"]).path / "layers.parquet").exists() for part in parts
    ):
        return False
    causes = {key: failed.get(key) for key in missing}
    for key in (key for key in steps if key in missing):
        before = (*steps[key].inputs.values(), *frozen.plan.after.get(key, ()))
        causes[key] = causes[key] or next(filter(None, map(causes.get, before)), None)
    lacking = {
        run.id: causes[key] or "it did not finish" for run in study.runs for key in run.own_steps if key in missing
    }
    runs = [run | ({"failed": lacking[run["run"]]} if run["run"] in lacking else {}) for run in tables.settings["runs"]]
    tables = make_step(
        "tables",
        "partial",
        tables.settings | {"parts": parts, "runs": runs},
        {part["step"]: steps[part["step"]] for part in parts},
    )
    unfinished = [failed[key] for key in dict.fromkeys(study.steps) if key in failed] or ["some did not start"]
    report = make_step("report", "partial", report.settings | {"unfinished": unfinished}, {"tables": tables})
    added = {step.key: step for step in (tables, report)}
    needs = frozen.plan.needs | dict.fromkeys(added, Need())
    plan = replace(frozen.plan, studies=[replace(study, report=report.key)], steps=steps | added, needs=needs)
    return not any(run_step(replace(frozen, plan=plan), key) for key in added)
