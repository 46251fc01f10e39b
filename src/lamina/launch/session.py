"""All of lamina's launches in one Snakemake process, and the points at which they step into its run.

A module's `onstart` and `onsuccess` are never called, and an including Snakefile's own replace ours. So a few methods
of the workflow are wrapped instead. tests/launch/test_snakemake.py notices if a release of Snakemake changes them.
"""

import atexit
import contextlib
import functools
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from snakemake.io import get_flag_value
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from lamina.errors import InputError
from lamina.launch import cluster, memory, options
from lamina.launch.config import study_of
from lamina.launch.flow import Flow
from lamina.launch.folder import LAUNCHER, Launch, freeze, results_at
from lamina.launch.memory import OURS, PUBLISHED
from lamina.launch.outlook import print_caveats
from lamina.launch.terminal import print_error
from lamina.lifetime import end_with
from lamina.study.frozen import PLAN_VARIABLE
from lamina.study.machine import REMOTE_JOB, local_gpus

PLANS_VARIABLE = "LAMINA_PLANS"
"""For jobs, which read the Snakefile again and must not plan again: the plan of each reading of lamina's rules."""
_DEFAULT_RATE = (100, 1)
"""Snakemake's own limit, in jobs and seconds, which is meant for a cluster's queue."""


class Session:
    @classmethod
    def of(cls, workflow: Any) -> "Session":
        if not hasattr(workflow, "lamina"):
            workflow.lamina = cls(workflow)
        session: Session = workflow.lamina
        return session

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._folder = workflow, Path.cwd()
        self._flows: dict[Any, Flow] = {}
        self._plans: dict[str, str] = {}
        self._readings: Counter[str] = Counter()
        self._is_settled = self._has_started = self.is_executing = False
        self._held = contextlib.ExitStack()
        self._under_lamina_run = workflow.is_main_process and os.environ.get(LAUNCHER) == str(os.getppid())
        if workflow.remote_exec:
            os.environ[REMOTE_JOB] = "1"
        if self._under_lamina_run:
            # Jobs that are under way go on, and the next launch finds their results. No new ones start.
            end_with(os.getppid())
        if workflow.is_main_process:
            workflow.execute = functools.partial(self._execute, workflow.execute)
            workflow._build_dag = functools.partial(self._build_dag, workflow._build_dag)

    def flow(self) -> Flow:
        """That of the Snakefile or the module that is being read. Every `use rule` reads a module again."""
        module = self._workflow.modifier.namespace or ""
        self._readings[module] += 1
        reading = f"{module}#{self._readings[module]}"
        with _as_exit_status():
            if not self._workflow.is_main_process:
                if not (plan := json.loads(os.environ.get(PLANS_VARIABLE, "{}")).get(reading)):
                    raise InputError(f"{PLANS_VARIABLE} lacks this job's plan: let jobs inherit the environment")
                return self._inherited(plan)
            is_inherited = self._under_lamina_run and not module
            flow = self._inherited(os.environ[PLAN_VARIABLE]) if is_inherited else self._planned()
        self._plans[reading] = str(flow.launch.plan_file)
        os.environ.update(flow.launch.environment() | {PLANS_VARIABLE: json.dumps(self._plans)})
        return flow

    def _inherited(self, plan: str) -> Flow:
        if plan not in self._flows:
            self._flows[plan] = Flow(Launch.open(Path(plan)), is_own=False)
        return self._flows[plan]

    def _planned(self) -> Flow:
        workflow = self._workflow
        study, named = study_of(workflow)
        typed = str(Path(named or workflow.pathvars.apply("<results>")).expanduser())
        typed = os.path.normpath(workflow.modifier.path_modifier.replace_prefix(f"{typed}/"))
        results = results_at(Path(typed), to_write=not self._is_preview)
        if known := self._flows.get((results, study.file.name)):
            earlier = known.launch.frozen.plan.studies[0]
            if (earlier.file, earlier.overrides) == (study.document.path.absolute(), list(study.overrides)):
                return known
            problem = f"another study in {typed} is also named '{study.file.name}'"
            raise InputError(f"{study.document.path}: {problem}; give one another `name`, or its module a `prefix`")
        frozen = freeze([study], results, preview=self._is_preview)
        frozen = replace(frozen, origin=Path(workflow.rundir), results_as=typed)
        flow = Flow(Launch.create(frozen, Path(tempfile.gettempdir()) if self._is_preview else None), is_own=True)
        atexit.register(flow.close)
        print_caveats(frozen)
        return self._flows.setdefault((results, study.file.name), flow)

    @functools.cached_property
    def _is_preview(self) -> bool:
        """While the Snakefile is read, only the command line says whether anything will run."""
        is_command = "snakemake" in Path(sys.argv[0]).parts[-2:]
        return self._workflow.output_settings.dryrun or (is_command and options.is_preview(options.parse(sys.argv[1:])))

    def _execute(self, execute: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
        self.is_executing, succeeded = True, False
        try:
            result = execute(*arguments, **settings)
            succeeded = True
            return result
        finally:
            self.is_executing = False
            for flow in self._flows.values() if self._has_started else ():
                flow.finish(succeeded=succeeded)
            self._held.close()

    def _build_dag(self, build: Callable[[], None]) -> None:
        workflow, dag, flows = self._workflow, self._workflow.dag, list(self._flows.values())
        with _as_exit_status():
            if Path.cwd() != self._folder:
                raise InputError("`workdir:` comes after lamina's rules in the Snakefile; put it before them")
            for flow in flows:
                for files in ("targetfiles", "forcefiles", "untilfiles", "omitfiles"):
                    setattr(dag, files, set(map(flow.spelt_for_rules, getattr(dag, files))))
            forced = self._take_over_forcing(dag)
            if not self._is_settled:
                if not workflow.local_exec:
                    self._prepare_for_a_cluster(dag)
                self._settle(dag, forced)
        # Snakemake makes a missing marker only for a job that must run anyway, and an old table exists.
        for flow in flows:
            studies = flow.launch.frozen.plan.studies
            dag.forcefiles.update(flow.marker(one.report) for one in studies if not flow.launch.is_done(one.report))
        memory.answer_from_the_store(workflow.persistence, self._flow_of, with_times=not self.is_executing)
        dag.update_checkpoint_dependencies = functools.partial(
            self._after_checkpoints, dag.update_checkpoint_dependencies
        )
        build()
        if self.is_executing and not (workflow.dryrun or workflow.touch):
            memory.unlock_after_kills(workflow.persistence)
            for flow in flows:
                self._held.enter_context(memory.sign_of_life(flow.launch.folder))
            with _as_exit_status():
                self._start(dag)

    def _prepare_for_a_cluster(self, dag: Any) -> None:
        workflow, register = self._workflow, dag.register_running
        cluster.keep_small_steps_here(self._step_of)
        if cluster.LOCAL_CORES not in workflow.global_resources.keys():  # noqa: SIM118
            workflow.register_resource(cluster.LOCAL_CORES, workflow.resource_settings.local_cores or os.cpu_count())

        def before_the_first_job(jobs: Any) -> None:
            """There is no executor until then."""
            dag.register_running = register
            is_smoke_test = any(flow.launch.frozen.results.smoke for flow in self._flows.values())
            if isinstance(executor := workflow.scheduler._executor, RemoteExecutor):
                cluster.Dispatcher(executor, self._step_of, is_smoke_test=is_smoke_test)
            register(jobs)

        dag.register_running = before_the_first_job

    def _step_of(self, job: Any) -> tuple[Flow, str] | None:
        if job.is_group() or not (mark := _mark_of(job.rule)):
            return None
        flow, key = self._flow_of(mark[0]), f"{mark[1]}/{job.wildcards_dict.get('id')}"
        return (flow, key) if key in flow.launch.frozen.plan.steps else None

    def _flow_of(self, launch: str) -> Flow:
        return next(flow for flow in self._flows.values() if flow.launch.frozen.launch == launch)

    def _take_over_forcing(self, dag: Any) -> set[tuple[Path, str]]:
        """The steps that are forced, each with its store. To force a published file is to force its report."""
        forced: set[tuple[Path, str]] = set()
        for rule in self._workflow.rules:
            if not (mark := _mark_of(rule)):
                continue
            frozen, kind = self._flow_of(mark[0]).launch.frozen, mark[1]
            if kind == PUBLISHED:
                files = {file for file in dag.forcefiles if rule.is_producer(file)}
                names = {rule.get_wildcards(file)["study"] for file in files}
                keys = [one.report for one in frozen.plan.studies if rule in dag.forcerules or one.name in names]
                dag.forcefiles -= files
                dag.forcerules.discard(rule)
            elif rule in dag.forcerules:
                keys = [key for key, step in frozen.plan.steps.items() if step.kind == kind]
            else:
                continue
            forced |= {(frozen.results.root, key) for key in keys}
        return forced

    def _settle(self, dag: Any, forced: set[tuple[Path, str]]) -> None:
        """Only the launching process forces: a cluster's job is always started with `--force`, and so is a retry."""
        self._is_settled, flows = True, list(self._flows.values())
        for position, flow in enumerate(flows):
            results = flow.launch.frozen.results
            flow.force({key for root, key in forced if root == results.root})
            # These options name one module's rule, which must then have all of its study's jobs.
            for earlier in flows[:position] if not (dag.untilrules or dag.omitrules) else ():
                if earlier.launch.frozen.results == results:
                    flow.share_with(earlier)

    def _start(self, dag: Any) -> None:
        self._has_started = True
        jobs = [job for job in dag.bfs(dag.dependencies, *dag.targetjobs) if dag.needrun(job) and _mark_of(job.rule)]
        markers, gpus = {str(job.output[0]) for job in jobs}, False
        for flow in self._flows.values():
            frozen = flow.launch.frozen
            scheduled = {key for key in (*frozen.todo, "track") if flow.marker(key) in markers}
            if scheduled and flow.is_asked_for:
                flow.start(scheduled, is_local=self._workflow.local_exec)
            gpus |= any(frozen.plan.needs[key].gpus for key in frozen.todo)
        if gpus and self._workflow.local_exec and "gpu" not in self._workflow.global_resources:
            # With none, each job that asks for one must still start, in order to say so.
            self._workflow.register_resource("gpu", len(local_gpus()) or 1)
        # Under any limit on the rate of jobs, each one that ends adds a timer that schedules anew every second.
        settings = self._workflow.scheduling_settings
        limit = settings.max_jobs_per_timespan
        if self._workflow.local_exec and limit and (limit.max_jobs, limit.timespan) == _DEFAULT_RATE:
            settings.max_jobs_per_timespan = None

    async def _after_checkpoints(
        self, update: Callable[..., Awaitable[bool]], jobs: Iterable[Any] | None = None
    ) -> bool:
        """Have Snakemake decide afresh on all that follows a finished report, now that the files can be compared.

        It would otherwise run every such job, because at the outset their inputs were due to be updated.
        """
        dag = self._workflow.dag
        reports = [job for job in jobs or () if job.is_checkpoint and _mark_of(job.rule)]
        later = [job for job in dag.bfs(dag.depending, *reports) if not dag.finished(job)]
        for job in later:
            dag.reason(job).clear()
        updated = await update(jobs)
        # A user's checkpoint that is spared never finishes, and jobs still wait to learn their inputs from it.
        spared = [
            job
            for job in later
            if job.is_checkpoint and not dag.needrun(job) and all(Path(file).exists() for file in job.output)
        ]
        return bool(spared and await update(spared)) or updated


def _mark_of(rule: Any) -> tuple[str, str] | None:
    """Of one of lamina's rules, whatever its name is by now: its launch, and the kind of step."""
    return get_flag_value(rule.output[0], OURS) if rule.output else None


@contextlib.contextmanager
def _as_exit_status() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        print_error(str(error))
        sys.exit(2)
    except OSError as error:
        print_error(str(error))
        sys.exit(1)
