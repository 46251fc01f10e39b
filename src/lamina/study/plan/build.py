"""Putting the stages of one or more studies together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamina.errors import InputError
from lamina.store.layout import Results
from lamina.store.records import digest_of
from lamina.study.dotted import flatten
from lamina.study.load import Study
from lamina.study.plan.analyses import plan_analyses
from lamina.study.plan.claims import find_controls, plan_claims
from lamina.study.plan.comparisons import plan_comparisons
from lamina.study.plan.exits import plan_exits
from lamina.study.plan.parts import Part, run_part
from lamina.study.plan.requests import Need, check_overrides, need_of
from lamina.study.plan.runs import PlannedRun, plan_runs
from lamina.study.plan.skipping import plan_skipping
from lamina.study.plan.stitching import plan_stitching
from lamina.study.plugins import Code
from lamina.study.sources import Sources
from lamina.study.step import Step, make_step
from lamina.study.titles import title_of

ANALYSES = (plan_analyses, plan_comparisons, plan_skipping)


@dataclass(frozen=True)
class RunPlan:
    """A run as the tracker sees it."""

    id: str
    title: str
    params: dict[str, Any]
    steps: list[str]
    own_steps: list[str]
    """Those of its steps that are about it alone, so that their metrics are the run's."""


@dataclass(frozen=True)
class StudyPlan:
    name: str
    runs: list[RunPlan]
    shared_steps: list[str]
    """Steps that belong to no one run."""
    report: str
    file: Path
    overrides: list[str]
    only: list[str]
    """Both as on the command line."""

    @property
    def steps(self) -> list[str]:
        return [*self.shared_steps, *(key for run in self.runs for key in run.steps)]


@dataclass
class Plan:
    """Plain data, so that it can be frozen in a file for jobs to read."""

    studies: list[StudyPlan] = field(default_factory=list)
    steps: dict[str, Step] = field(default_factory=dict)
    """By key, each after its inputs."""
    needs: dict[str, Need] = field(default_factory=dict)
    locations: dict[str, list[list[str]]] = field(default_factory=dict)
    """Each place where the files with a digest were found."""
    plugins: dict[str, Code] = field(default_factory=dict)
    """By digest."""
    after: dict[str, list[str]] = field(default_factory=dict)
    """What a step waits for beside its inputs: a training, for all rows of its run, since any may be refused."""
    hub_models: dict[str, str] = field(default_factory=dict)
    """The repository of each commit."""
    notices: list[str] = field(default_factory=list)

    def add(self, step: Step, need: Need) -> None:
        self.steps.setdefault(step.key, step)
        self.needs[step.key] = need.covering(self.needs.get(step.key, need))


def make_plan(studies: Sequence[Study], results: Results, *, preview: bool = False) -> Plan:
    """With `preview`, a source that is absent gets a provisional id, where a real run refuses it."""
    sources = Sources(results, provisional=preview)
    plan = Plan(locations=sources.locations, hub_models=sources.hub_models, notices=sources.notices)
    for study in studies:
        if any(other.name == study.file.name for other in plan.studies):
            raise InputError(f"{study.document.path}: another study is also named '{study.file.name}'; rename one")
        plan.studies.append(_add_study(plan, study, plan_runs(study, sources), sources))
    if not preview:
        sources.digests.save()
    return plan


def _add_study(plan: Plan, study: Study, runs: list[PlannedRun], sources: Sources) -> StudyPlan:
    check_overrides(study)
    plan.plugins |= {plugin.code.digest: plugin.code for plugin in study.plugins}
    parts = _distinct(
        [
            *(part for run in runs for part in _first_steps(run)),
            *(p for stage in ANALYSES for p in stage(study, runs)),
            *plan_stitching(study, runs, sources),
            *plan_exits(study, runs, sources),
        ]
    )
    controls = find_controls(study, runs)
    owned: dict[str, list[Part]] = {run.id: [] for run in runs}
    for part in parts:
        plan.add(part.step, need_of(study, part.owner, part.step.kind))
        owned[part.owner.id].append(part)
    for keys in ([part.step.key for part in own] for own in owned.values()):
        rows = [key for key in keys if key.startswith("prepare/")]
        plan.after |= {key: rows for key in keys if key.startswith("train/") and key not in plan.after}
    tables = make_step(
        "tables",
        "tables",
        {
            "plugins": {plugin.name: plugin.label for plugin in study.plugins},
            "runs": [_describe(run) | ({"control": True} if run.id in controls else {}) for run in runs],
            "parts": [{"step": part.step.key, "owner": part.owner.id, "labels": part.labels} for part in parts],
            **({"claims": plan_claims(study, runs, parts)} if study.file.claims else {}),
        },
        {part.step.key: part.step for part in parts},
    )
    axes = [{"name": axis.name, "sets": sorted(axis.keys)} for axis in study.axes]
    report = make_step(
        "report", "report", {"name": study.file.name, "axes": axes, "only": list(study.only)}, {"tables": tables}
    )
    plan.add(tables, Need())
    plan.add(report, Need())
    prepared = [part.step.key for part in parts if part.step.kind == "prepare"]
    return StudyPlan(
        study.file.name,
        [_run_plan(study, run, owned[run.id]) for run in runs],
        [*dict.fromkeys(prepared), tables.key, report.key],
        report.key,
        study.document.path.absolute(),
        list(study.overrides),
        list(study.only),
    )


def _first_steps(run: PlannedRun) -> Iterable[Part]:
    """Only the splits that something reads are prepared."""
    steps = [*filter(None, [run.subject.training]), *run.caches.values()]
    read = {key for step in steps for key in step.inputs.values()}
    own = [run_part(step, run) for step in (*(s for s in run.splits.values() if s.key in read), *steps)]
    earlier = [Part(step, run, {}) for step in run.subject.earlier]
    return sorted([*earlier, *own], key=lambda part: part.step.kind != "prepare")


def _distinct(parts: Iterable[Part]) -> list[Part]:
    """Each part after what it needs, and once."""
    complete = (one for part in parts for one in (*(run_part(step, part.owner) for step in part.needs), part))
    return list({digest_of([part.step.key, part.labels]): part for part in complete}.values())


def _describe(run: PlannedRun) -> dict[str, Any]:
    names = {"dataset": run.config.dataset_name, "model": run.config.model_name}
    levels = {key: names.get(key) if level is None else level for key, level in run.levels.items()}
    data: dict[str, Any] = {
        "dataset": run.config.dataset_name,
        "splits": sorted(s.key for n, s in run.splits.items() if n != "shifted"),
    }
    if run.config.shifted:
        data["shifted"] = [run.config.shifted.dataset_name, run.splits["shifted"].key]
    return {"run": run.id, "levels": levels, "settings": _params(run), **data}


def _params(run: PlannedRun) -> dict[str, Any]:
    """All resolved settings. Files go by their ids, since a path may change while the content stays the same."""
    resolved = run.config.resolved()
    resolved["data"] = {key: value for key, value in resolved["data"].items() if key != "files"}
    pinned = run.config.model.resolved() | run.subject.settings["model"] | {"commit": run.subject.model.commit}
    model = {f"model.{key}": v for key, v in flatten(pinned).items() if v is not None and key.split(".")[0] != "args"}
    splits = {f"data.rows.{name}": step.id for name, step in run.splits.items()}
    return {key: value for key, value in flatten(resolved | model | splits).items() if value != {}}


def _run_plan(study: Study, run: PlannedRun, parts: list[Part]) -> RunPlan:
    levels = {axis.name: level for axis in study.axes if (level := run.levels[axis.name]) is not None}
    labels = {axis.name: levels[axis.name] for axis in study.axes if axis.named and axis.name in levels}
    parts = [part for part in parts if part.step.kind != "prepare"]
    return RunPlan(
        run.id,
        title_of(levels, levels) or run.config.model_name,
        _params(run) | labels,
        list(dict.fromkeys(part.step.key for part in parts)),
        [part.step.key for part in parts if "run" in part.labels],
    )
