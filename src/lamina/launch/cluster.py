"""Between Snakemake's scheduler and a cluster's executor: which steps stay here, which share a job, and which retry.

Snakemake's own groups would not do. They ask for the sum of their jobs' resources, and one failure blocks all that
follows any of them.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from lamina.launch.estimates import Estimates
from lamina.launch.flow import Flow
from lamina.launch.folder import job_log, sharers
from lamina.launch.slurm import States
from lamina.store.manifest import read_manifest
from lamina.study.plan.build import Plan
from lamina.study.plan.requests import Need

LOCAL_CORES = "local_cores"
"""The resource that bounds the work on the launching machine. Snakemake itself ignores `--local-cores`."""
SHARED_SECONDS = 900
"""The most work that is expected of a shared job."""
SMALL_SECONDS, SMALL_BYTES = 60, 2**28
"""What a small step is taken to last until a like one has finished, and the most data that it reads."""
GATHERING_SECONDS = 2
"""How long a small step waits for others that become ready with it."""

StepOf = Callable[[Any], tuple[Flow, str] | None]
"""The launch and the key of a job that runs a step."""


def stays_here(plan: Plan, key: str) -> bool:
    """A step that runs no model is not worth a wait in a cluster's queue, unless the study gives it resources."""
    return not plan.kinds[plan.steps[key].kind].runs_model and plan.needs[key] == Need()


def keep_small_steps_here(step_of: StepOf) -> None:
    """Snakemake knows local rules, but no local jobs."""
    from snakemake.jobs import Job

    by_rule = Job.is_local.fget

    def is_local(job: Any) -> bool:
        step = step_of(job) if job.rule.group is None else None
        return bool(by_rule(job) or (step and stays_here(step[0].launch.frozen.plan, step[1])))

    Job.is_local = property(is_local)


class Dispatcher:
    """A shared job asks for what each of its steps does. Whichever it leaves unfinished is submitted again, alone."""

    def __init__(self, executor: Any, step_of: StepOf, *, is_smoke_test: bool) -> None:
        self._executor, self._step_of = executor, step_of
        self._submit, self._succeed, self._fail = (
            executor.run_jobs,
            executor.report_job_success,
            executor.report_job_error,
        )
        executor.run_jobs, executor.report_job_success, executor.report_job_error = self.run, self.succeed, self.fail
        is_slurm = type(executor).__module__ == "snakemake_executor_plugin_slurm"
        self._states = States(executor, is_impatient=is_smoke_test) if is_slurm else None
        at_once = executor.workflow.remote_execution_settings.immediate_submit
        self._may_share = not at_once and not getattr(executor, "array_jobs", None)
        self._estimates: dict[Flow, Estimates] = {}
        self._lock = threading.Lock()
        self._waiting: dict[Any, float] = {}
        """With the seconds that each is expected to take."""
        self._sharers: dict[Any, list[Any]] = {}
        """By the job that is submitted for them."""
        self._alone: set[Any] = set()

    def run(self, jobs: Sequence[Any]) -> None:
        for estimates in self._estimates.values():
            estimates.look_again()
        small = {job: seconds for job in jobs if (seconds := self._seconds_if_small(job)) is not None}
        with self._lock:
            if small and not self._waiting:
                timer = threading.Timer(GATHERING_SECONDS, self._submit_waiting)
                timer.daemon = True
                timer.start()
            self._waiting |= small
        self._submit([job for job in jobs if job not in small])

    def succeed(self, info: Any) -> None:
        self._settle(self._sharers.pop(info.job, []))
        self._succeed(info)

    def fail(self, info: Any, msg: str | None = None, **details: Any) -> None:
        job, name = info.job, info.external_jobid
        if others := self._sharers.pop(job, None):
            self._settle([job, *others])
            return
        if self._states and name in self._states.preempted:
            job.attempt -= 1  # It is no fault of the job, and so uses up none of its retries.
            msg = f"Slurm job {name} was pre-empted, and is submitted again. "
        elif self._states and name in self._states.refused:
            msg = f"Slurm would never start job {name} ({self._states.refused[name]}); ask for less, or elsewhere. "
        if msg and (step := self._step_of(job)):
            # The terminal shows this log, which a job that never started has not written.
            (log := step[0].launch.folder / job_log(step[1])).parent.mkdir(parents=True, exist_ok=True)
            with log.open("a") as file:
                print(msg.partition("sbatch call:")[0].strip(), *details.get("aux_logs") or (), file=file)
        self._fail(info, msg=msg, **details)

    def _settle(self, jobs: Sequence[Any]) -> None:
        scheduler = self._executor.workflow.scheduler
        for job in jobs:
            flow, key = self._step(job)
            (flow.launch.folder / sharers(key)).unlink(missing_ok=True)
            if (frozen := flow.launch.frozen).stored(frozen.plan.steps[key]).state != "todo":
                scheduler.finish_callback(job)
            else:
                self._alone.add(job)
                job.attempt -= 1
                scheduler.error_callback(job)

    def _step(self, job: Any) -> tuple[Flow, str]:
        step = self._step_of(job)
        assert step
        return step

    def _seconds_if_small(self, job: Any) -> float | None:
        if not self._may_share or job in self._alone or job.attempt > 1 or not (found := self._step_of(job)):
            return None
        flow, key = found
        frozen = flow.launch.frozen
        if (step := frozen.plan.steps[key]).kind == "train":
            return None
        if flow not in self._estimates:
            self._estimates[flow] = Estimates(frozen)
        if (seconds := self._estimates[flow].of(key).seconds) is not None:
            return seconds if seconds < SHARED_SECONDS / 2 else None
        read = self._estimates[flow].source_bytes(step)
        if step.kind == "cache" and (rows := read_manifest(frozen.results.step(step.inputs["rows"]))):
            read = sum(output["bytes"] for output in rows.outputs.values())
        is_small = not frozen.plan.kinds[step.kind].costly or (read is not None and read < SMALL_BYTES)
        return SMALL_SECONDS if is_small else None

    def _submit_waiting(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        try:
            firsts = []
            for first, *others in _lots(waiting):
                firsts.append(first)
                if others:
                    flow, key = self._step(first)
                    (path := flow.launch.folder / sharers(key)).parent.mkdir(parents=True, exist_ok=True)
                    path.write_text("\n".join(self._step(job)[1] for job in others))
                    self._sharers[first] = others
            if self._executor.wait:  # It has not been shut down meanwhile.
                self._submit(firsts)
        except Exception as error:  # In this thread, it would leave the scheduler waiting for ever.
            self._executor.workflow.scheduler.executor_error_callback(error)


def _lots(seconds: dict[Any, float]) -> Iterator[list[Any]]:
    """Jobs of one rule with the same resources, as many as are expected to take half of their time limit."""
    alike: dict[Hashable, list[Any]] = defaultdict(list)
    for job in seconds:
        alike[job.rule.name, str(sorted(job.resources.items()))].append(job)
    for jobs in alike.values():
        minutes = jobs[0].resources.get("runtime")
        most = min(SHARED_SECONDS, 30 * minutes) if isinstance(minutes, int) else SHARED_SECONDS
        lot: list[Any] = []
        for job in jobs:
            # Each also starts Python anew.
            if lot and sum(seconds[one] + 10 for one in (*lot, job)) > most:
                yield lot
                lot = []
            lot.append(job)
        yield lot
