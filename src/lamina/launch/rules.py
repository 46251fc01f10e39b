"""The plan as the Snakefile sees it: markers, input functions, resources and hooks."""

import atexit
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lamina.errors import InputError
from lamina.launch import summary
from lamina.launch.folder import LAUNCHER, TRACKED, Launch, freeze, job_log, launching, marker, results_at
from lamina.lifetime import end_with
from lamina.shipped import DEFAULT_STUDY
from lamina.study.frozen import PLAN_VARIABLE, inherited_plan
from lamina.study.load import load_study
from lamina.study.machine import REMOTE_JOB, local_gpus
from lamina.study.plan.requests import Need
from lamina.study.step import Step
from lamina.tracking.target import tracking_log

MOST_SHARED_THREADS = 16
_RESOURCES = {"memory": "mem_mb", "time": "runtime", "gpus": "gpu"}
_FALLBACK_MEMORY = 1000


class Rules:
    def __init__(self, workflow: Any) -> None:
        """Only the launching process plans. Under `lamina run`, and in a cluster's jobs, the plan is inherited."""
        self._workflow = workflow
        self._held = contextlib.ExitStack()
        self._plans_itself = PLAN_VARIABLE not in os.environ and workflow.is_main_process
        self._keep_folder = False
        with _as_exit_status():
            if self._plans_itself:
                self._launch = self._new_launch()
            else:
                self._launch = Launch(inherited_plan(), Path(os.environ[PLAN_VARIABLE]).parent)
        self._plan = self._launch.frozen.plan
        self._waiting = Counter(self._plan.steps[key].kind for key in self._launch.frozen.todo)
        atexit.register(self._close)
        if workflow.remote_exec:
            os.environ.update({REMOTE_JOB: "1", "HF_HUB_OFFLINE": "1"})
        elif workflow.is_main_process and LAUNCHER in os.environ:
            # Jobs that are under way go on, and the next launch finds their results. No new ones start.
            end_with(int(os.environ[LAUNCHER]))

    @property
    def folder(self) -> str:
        return str(self._launch.folder)

    @property
    def targets(self) -> list[str]:
        """While steps run, the follower keeps MLflow up to date; the `track` rule is for when none does."""
        return [*(marker(study.report) for study in self._plan.studies), *([] if self._waiting else [TRACKED])]

    def marker(self, kind: str) -> str:
        return marker(f"{kind}/{{id}}")

    def log(self, kind: str) -> str:
        return job_log(f"{kind}/{{id}}")

    def inputs(self, kind: str) -> Callable[[Any], list[str]]:
        def markers(wildcards: Any) -> list[str]:
            step = self._plan.steps[f"{kind}/{wildcards.id}"]
            after = [] if self._launch.is_done(step.key) else self._plan.after.get(step.key, [])
            return [marker(key) for key in sorted({*step.inputs.values(), *self._downloads(step), *after})]

        return markers

    def _downloads(self, step: Step) -> list[str]:
        """A local job fetches its own model. One on a cluster finds it fetched."""
        if self._workflow.local_exec or not self._plan.kinds[step.kind].costly or self._launch.is_done(step.key):
            return []
        settings = json.dumps(step.settings)
        return [f"fetch/{commit}" for commit in self._plan.hub_models if commit in settings]

    def is_small(self, kind: str) -> bool:
        """A step that runs no model is not worth a wait in a cluster's queue, unless the study gives it resources.

        One that downloads its data always stays here.
        """
        downloads = any("hub" in s.settings.get("source", ()) for s in self._plan.steps.values() if s.kind == kind)
        return downloads or all(need == Need() for need in self._needs(kind))

    def _needs(self, kind: str) -> list[Need]:
        return [need for key, need in self._plan.needs.items() if self._plan.steps[key].kind == kind]

    def resources(self, kind: str) -> dict[str, Callable[..., Any]]:
        """Only those that the study sets, because a rule's own resources replace the site's defaults."""
        needs = self._needs(kind)
        return {
            theirs: self._resource(kind, ours, theirs)
            for ours, theirs in _RESOURCES.items()
            if any(getattr(need, ours) for need in needs)
        }

    def _resource(self, kind: str, ours: str, theirs: str) -> Callable[..., Any]:
        default = self._workflow.resource_settings._parsed_default_resources.get(theirs)

        def value(wildcards: Any, **context: Any) -> Any:
            asked = getattr(self._plan.needs[f"{kind}/{wildcards.id}"], ours)
            found = default.evaluate(wildcards, **context).value if asked is None else asked
            # Snakemake takes None for any resource but memory.
            return found or (_FALLBACK_MEMORY if ours == "memory" else None)

        return value

    def threads(self, kind: str) -> Callable[[Any], int]:
        """Unless the study says: one, but local steps other than training share this machine's cores."""

        def count(wildcards: Any) -> int:
            if asked := self._plan.needs[f"{kind}/{wildcards.id}"].threads:
                return asked
            if kind == "train" or not self._workflow.is_main_process or not self._workflow.local_exec:
                return 1
            return min(
                MOST_SHARED_THREADS,
                max(1, (self._workflow.resource_settings.cores or 1) // max(1, self._waiting[kind])),
            )

        return count

    def start(self) -> None:
        self._keep_folder = True
        if self._plans_itself:
            with _as_exit_status():
                for warning in self._held.enter_context(launching(self._launch.frozen)):
                    summary.print_warning(warning)
        wanted = any(self._plan.needs[key].gpus for key in self._launch.frozen.todo)
        if wanted and self._workflow.local_exec and "gpu" not in self._workflow.global_resources:
            # With none, each job that asks for one must still start, in order to say so.
            self._workflow.register_resource("gpu", len(local_gpus()) or 1)
        if self._launch.frozen.todo:
            self._held.enter_context(self._follower())

    def finish(self, *, succeeded: bool) -> None:
        self._held.close()
        self._keep_folder = not succeeded
        if self._plans_itself:
            os.chdir(self._launch.frozen.origin)
            summary.print_outcome(self._launch)

    def _new_launch(self) -> Launch:
        """From the study file itself: Snakemake's `config` merges files, and reads `1e-3` as text."""
        settings = self._workflow.config_settings
        if unknown := set(settings.config) - {"results"}:
            raise InputError(f"--config takes only `results`; for {', '.join(sorted(unknown))} use `lamina run --set`")
        if self._workflow.overwrite_workdir:
            raise InputError("--directory is not supported; choose the results folder with --config results=DIR")
        studies = [load_study(Path(path)) for path in settings.configfiles or [DEFAULT_STUDY]]
        preview = self._workflow.output_settings.dryrun
        frozen = freeze(
            studies,
            results_at(Path(str(settings.config.get("results", "results"))), to_write=not preview),
            preview=preview,
        )
        launch = Launch.create(frozen, Path(tempfile.gettempdir()) if preview else None)
        os.environ.update(launch.environment())
        summary.print_caveats(frozen)
        return launch

    @contextlib.contextmanager
    def _follower(self) -> Iterator[None]:
        """Its own session, so that it outlives a Ctrl-C for long enough to record what was stopped."""
        with tracking_log(self._launch.frozen.results).open("a") as log:
            command = [sys.executable, "-m", "lamina.tracking", "--follow"]
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            ) as process:
                yield
        if process.returncode == 0:
            (self._launch.folder / TRACKED).touch()

    def _close(self) -> None:
        self._held.close()
        if self._plans_itself and not self._keep_folder:
            shutil.rmtree(self._launch.folder, ignore_errors=True)


@contextlib.contextmanager
def _as_exit_status() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        summary.print_error(str(error))
        sys.exit(2)
    except OSError as error:
        summary.print_error(str(error))
        sys.exit(1)
