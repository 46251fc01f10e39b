"""Putting the stages of one or more studies together."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lamina.errors import InputError
from lamina.store.layout import Results
from lamina.store.outlines import Outlines
from lamina.store.records import digest_of
from lamina.study.analyses import Installed
from lamina.study.document import Override
from lamina.study.dotted import flatten
from lamina.study.git import source_of
from lamina.study.load import Study
from lamina.study.plan.baselines import find_baselines
from lamina.study.plan.claims import find_controls, plan_claims
from lamina.study.plan.code import StepCode, find_code
from lamina.study.plan.corpora import plan_corpora
from lamina.study.plan.look import plan_look
from lamina.study.plan.parts import Part, Planning, run_part
from lamina.study.plan.requests import Need, check_overrides, need_of
from lamina.study.plan.runs import PlannedRun, plan_runs
from lamina.study.plan.smoke import cut_down, representatives
from lamina.study.plugins import Code, importable
from lamina.study.report_specs import AxisRow, PartRow, ReportSpec, RunRow, TablesSpec
from lamina.study.sources import Sources
from lamina.study.step import KINDS, TABLES, Kind, Step, make_step
from lamina.study.titles import title_of

_Working = dict[str, list[Installed]]
"""For each step, the analyses whose code runs in it."""


@dataclass(frozen=True)
class RunPlan:
    """A run as the tracker sees it."""

    id: str
    title: str
    params: dict[str, Any]
    steps: list[str]
    own_steps: list[str]
    """Those of its steps that are about it alone, so that their metrics are the run's."""
    levels: dict[str, Any]
    """Its value on each axis, and None where the axis has no effect on it."""
    dataset: str
    model: str
    splits: dict[str, tuple[str, str]]
    """For each split that it reads, the data set's name and the step that prepares it."""
    training: str | None
    snapshot: int | None
    metric: str
    higher_is_better: bool


@dataclass(frozen=True)
class StudyPlan:
    name: str
    runs: list[RunPlan]
    shared_steps: list[str]
    """Steps that belong to no one run."""
    report: str
    file: Path
    overrides: list[Override]
    only: list[str]
    """Both as on the command line."""
    corpora: list[str] = field(default_factory=list)
    """Its `tokenise` steps, which may never have to run."""
    source: dict[str, str] = field(default_factory=dict)
    """The `name` of its file and, under git, its `commit`, `branch`, and whether it is `dirty`."""

    @property
    def steps(self) -> list[str]:
        return [*self.shared_steps, *self.corpora, *(key for run in self.runs for key in run.steps)]


@dataclass
class Plan:
    """Plain data, so that it can be frozen in a file for jobs to read."""

    studies: list[StudyPlan] = field(default_factory=list)
    steps: dict[str, Step] = field(default_factory=dict)
    """By key, each after its inputs."""
    kinds: dict[str, Kind] = field(default_factory=lambda: dict(KINDS))
    """Also those that no step has. A plug-in's `entry` is empty: a job finds it in the record."""
    code: dict[str, StepCode] = field(default_factory=dict)
    needs: dict[str, Need] = field(default_factory=dict)
    locations: dict[str, list[list[str]]] = field(default_factory=dict)
    """Each place where the files with a digest were found."""
    plugins: dict[str, Code] = field(default_factory=dict)
    """By digest."""
    after: dict[str, list[str]] = field(default_factory=dict)
    """What a step waits for beside its inputs, and so outside its id and its manifest: the tokens of its text, and
    for a training all rows of its run, since any may be refused."""
    hub_models: dict[str, str] = field(default_factory=dict)
    """The repository of each commit."""
    notices: list[str] = field(default_factory=list)

    def tables_of(self, study: StudyPlan) -> str:
        """The key of its `tables` step."""
        return self.steps[study.report].inputs["tables"]

    def add(self, step: Step, need: Need) -> None:
        self.steps.setdefault(step.key, step)
        self.needs[step.key] = need.covering(self.needs.get(step.key, need))


def make_plan(studies: Sequence[Study], results: Results, *, preview: bool = False) -> Plan:
    """With `preview`, a source that is absent gets a provisional id, where a real run refuses it."""
    sources = Sources(results, provisional=preview)
    plan = Plan(locations=sources.locations, hub_models=sources.hub_models)
    working: _Working = {}
    for study in studies:
        if any(other.name == study.file.name for other in plan.studies):
            raise InputError(f"{study.document.path}: another study is also named '{study.file.name}'; rename one")
        with importable([one.code for one in study.analyses if one.code]):
            added = _add_study(plan, study, plan_runs(study, sources), sources, working)
        plan.studies.append(added if preview else replace(added, source=source_of(added.file)))
    plan.notices = list(dict.fromkeys(sources.notices))
    outlines = Outlines(results)
    plan.code = find_code(plan.steps, working, plan.plugins, outlines)
    plan.kinds |= {last: plan.kinds.pop(last) for last in ("tables", "report")}
    if results.smoke:
        plan.steps = cut_down(plan.steps)
    if not preview:
        sources.digests.save()
        outlines.save()
    return plan


def _add_study(plan: Plan, study: Study, runs: list[PlannedRun], sources: Sources, working: _Working) -> StudyPlan:
    check_overrides(study)
    plan.plugins |= {plugin.code.digest: plugin.code for plugin in study.plugins}
    plannings = [planning for one in study.analyses if (planning := Planning(study, runs, sources, one)).is_active]
    parts = [part for run in runs for part in _first_steps(run)]
    parts += [part for run in runs if (part := _shared_part(run, plannings, working))]
    parts += [part for planning in plannings for part in planning.analysis.record.plan(planning)]
    parts = list(_with_inputs(_distinct(parts), set()))
    for planning in plannings:
        _add_kinds(plan, planning, parts, working)

    def need(part: Part) -> Need:
        return need_of(study, part.owner, plan.kinds[part.step.kind].asks_as or part.step.kind, part.step)

    if sources.results.smoke:
        runs, parts = representatives(runs, parts, need)
    owned: dict[str, list[Part]] = {run.id: [] for run in runs}
    corpora: dict[str, list[str]] = {}
    for part in parts:
        read = plan_corpora(part, plan.steps) if plan.kinds[part.step.kind].runs_model else []
        for step in (*read, part.step):
            plan.add(step, need(replace(part, step=step)))
        corpora |= {part.step.key: [step.key for step in read]} if read else {}
        owned[part.owner.id].append(part)
    _add_waits(plan, owned.values(), corpora)
    tables, report = _last_steps(study, runs, parts, plannings)
    for step in (tables, report):
        plan.add(step, Need())
        working[step.key] = [planning.analysis for planning in plannings]
    prepared = [part.step.key for part in parts if part.step.kind == "prepare"]
    return StudyPlan(
        study.file.name,
        [_run_plan(study, run, owned[run.id]) for run in runs],
        [*dict.fromkeys(prepared), tables.key, report.key],
        report.key,
        study.document.path.absolute(),
        list(study.overrides),
        list(study.only),
        sorted({key for read in corpora.values() for key in read}),
    )


def _add_kinds(plan: Plan, planning: Planning, parts: Sequence[Part], working: _Working) -> None:
    """Those that an analysis brings. It alone works in their steps."""
    one, kinds = planning.analysis, planning.analysis.record.steps
    plan.kinds |= {name: kind if one.is_built_in else replace(kind, entry="") for name, kind in kinds.items()}
    for step in (part.step for part in parts if part.step.kind in kinds):
        if not one.is_built_in and "analysis" not in step.settings:
            raise planning.error("must make its steps with `planning.step`, so that an edit to its code reruns them")
        working[step.key] = [one]


def _add_waits(plan: Plan, owned: Iterable[Sequence[Part]], corpora: Mapping[str, list[str]]) -> None:
    """See `Plan.after`. `owned` holds the parts of each run, and `corpora` the `tokenise` steps of each step."""
    for keys in ([part.step.key for part in own] for own in owned):
        rows = [key for key in keys if key.startswith("prepare/")]
        plan.after |= {key: rows for key in keys if key.startswith("train/") and key not in plan.after}
    plan.after |= {key: list(dict.fromkeys([*plan.after.get(key, ()), *read])) for key, read in corpora.items()}


def _shared_part(run: PlannedRun, plannings: Sequence[Planning], working: _Working) -> Part | None:
    """One job does all the small analyses of a run. Its inputs are the run's caches, by split, and what they add."""
    shares = [(p.analysis, share) for p in plannings if (share := p.analysis.record.share(p, run))]
    if not run.scores_layers:
        keys = (key for one, _ in shares for key in one.record.keys(one.name))
        if asked := next((key for key in keys if plannings[0].asked(key) is not None), None):
            raise plannings[0].error("reads the layers, and `run.cache.layers` is empty; remove one of the two", asked)
        return None
    further: dict[str, Step] = {}
    for one, share in shares:
        if taken := share.inputs.keys() & {*further, *run.splits}:
            problem = (
                f"cannot call its input '{min(taken)}', since a split or another analysis has that name; rename it"
            )
            raise plannings[0].error(problem, one.name)
        further |= share.inputs
    specs = [share.spec for one, share in shares if one.is_built_in]
    plugins = {one.reference: share.spec.identity() for one, share in shares if not one.is_built_in}
    step = make_step("analyse", run.subject.words, specs, run.caches | further, **plugins)
    working[step.key] = [one for one, _ in shares]
    read = {key for cache in further.values() for key in cache.inputs.values()}
    return run_part(step, run, [*(split for split in run.splits.values() if split.key in read), *further.values()])


def _last_steps(
    study: Study, runs: Sequence[PlannedRun], parts: Sequence[Part], plannings: Sequence[Planning]
) -> tuple[Step, Step]:
    """The tables and the report, whose ids hold the study's labels."""
    columns = TABLES | {name: own for p in plannings for name, own in p.analysis.record.tables.items()}
    metrics = {name: metric for p in plannings for name, metric in p.analysis.record.metrics(p).items()}
    controls = find_controls(study, runs)
    spec = TablesSpec(
        plugins={plugin.name: plugin.label for plugin in study.plugins},
        analyses=[planning.analysis.reference for planning in plannings],
        columns={name: {key: kind.__name__ for key, kind in own.items()} for name, own in columns.items() if own},
        runs=[_describe(run, is_control=run.id in controls) for run in runs],
        parts=[PartRow(step=part.step.key, owner=part.owner.id, labels=part.labels) for part in parts],
        baselines=list(find_baselines(study).items()),
        claims=[] if plannings[0].sources.results.smoke else plan_claims(plannings, parts, metrics),
    )
    tables = make_step("tables", "tables", spec, {part.step.key: part.step for part in parts})
    axes = [AxisRow(name=axis.name, sets=sorted(axis.keys)) for axis in study.axes]
    look = plan_look(study, metrics, plannings[0].sources)
    shown = ReportSpec(name=study.file.name, axes=axes, only=list(study.only), metrics=list(metrics.items()), look=look)
    return tables, make_step("report", "report", shown, {"tables": tables})


def _first_steps(run: PlannedRun) -> Iterable[Part]:
    """Only the splits that something reads are prepared."""
    steps = [*filter(None, [run.subject.training]), *(run.caches.values() if run.scores_layers else ())]
    read = {key for step in steps for key in step.inputs.values()}
    own = [run_part(step, run) for step in (*(s for s in run.splits.values() if s.key in read), *steps)]
    earlier = [Part(step, run, {}) for step in run.subject.earlier]
    return sorted([*earlier, *own], key=lambda part: part.step.kind != "prepare")


def _distinct(parts: Iterable[Part]) -> list[Part]:
    """Each part after what it needs, and once."""
    complete = (one for part in parts for one in (*(run_part(step, part.owner) for step in part.needs), part))
    return list({digest_of([part.step.key, part.labels]): part for part in complete}.values())


def _with_inputs(parts: Iterable[Part], planned: set[str]) -> Iterator[Part]:
    """Each part after its inputs. Those that are no part yet are run, and add nothing to the tables."""
    for part in parts:
        missing = (Part(step, part.owner, {}) for step in part.step.sources if step.key not in planned)
        yield from _with_inputs(missing, planned)
        planned.add(part.step.key)
        yield part


def _describe(run: PlannedRun, *, is_control: bool) -> RunRow:
    names = {"dataset": run.config.dataset_name, "model": run.config.model_name}
    return RunRow(
        run=run.id,
        levels={key: names.get(key) if level is None else level for key, level in run.levels.items()},
        settings=_params(run),
        dataset=run.config.dataset_name,
        splits=sorted(step.key for name, step in run.splits.items() if name != "shifted"),
        shifted=[run.config.shifted.dataset_name, run.splits["shifted"].key] if run.config.shifted else [],
        metric=run.config.dataset.traits.main_metric,
        higher_is_better=run.config.dataset.traits.higher_is_better,
        control=is_control,
    )


def _params(run: PlannedRun) -> dict[str, Any]:
    """All resolved settings. Files go by their ids, since a path may change while the content stays the same."""
    resolved = run.config.resolved()
    resolved["data"] = {key: value for key, value in resolved["data"].items() if key != "files"}
    pinned = run.config.model.resolved() | run.subject.spec.model.identity() | {"commit": run.subject.model.commit}
    model = {f"model.{key}": v for key, v in flatten(pinned).items() if v is not None and key.split(".")[0] != "args"}
    splits = {f"data.rows.{name}": step.id for name, step in run.splits.items()}
    return {key: value for key, value in flatten(resolved | model | splits).items() if value != {}}


def _run_plan(study: Study, run: PlannedRun, parts: list[Part]) -> RunPlan:
    config, levels = run.config, {axis.name: run.levels[axis.name] for axis in study.axes}
    keys = dict.fromkeys(part.step.key for part in parts)
    names = {"shifted": config.shifted.dataset_name} if config.shifted else {}
    return RunPlan(
        id=run.id,
        title=title_of(levels, levels) or config.model_name,
        params=_params(run),
        steps=[key for key in keys if not key.startswith("prepare/")],
        own_steps=[part.step.key for part in parts if "run" in part.labels and part.step.kind != "prepare"],
        levels=levels,
        dataset=config.dataset_name,
        model=config.model_name,
        splits={
            name: (names.get(name, config.dataset_name), step.key)
            for name, step in run.splits.items()
            if step.key in keys
        },
        training=run.subject.training.key if run.subject.training else None,
        snapshot=config.run.snapshot,
        metric=config.dataset.traits.main_metric,
        higher_is_better=config.dataset.traits.higher_is_better,
    )
