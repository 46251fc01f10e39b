"""Running one step: its lock, its journal, its log and its manifest."""

import contextlib
import functools
import os
import platform
import shutil
import sys
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lamina
from lamina.errors import InputError, Notice
from lamina.registry import loading_plugins, resolve
from lamina.steps.job import Job
from lamina.store.journal import Journal
from lamina.store.layout import log_tail
from lamina.store.manifest import Manifest, commit_build, describe_outputs, finish_swap, read_manifest, start_build
from lamina.store.publish import publish
from lamina.store.records import write_record
from lamina.study.dotted import flatten
from lamina.study.frozen import FrozenPlan
from lamina.study.plugins import load_plugin
from lamina.study.state import code_of, stored_status
from lamina.study.step import KINDS, Step

_LIBRARIES = ("torch", "timm", "transformers", "numpy")


def run_step(frozen: FrozenPlan, key: str, threads: int = 1) -> int:
    """Bring one step up to date, waiting for any other writer. Returns an exit status: 2 means bad input."""
    step, folder = frozen.plan.steps[key], frozen.results.step(key)
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.lock():
        finish_swap(folder)
        if not _is_current(frozen, step) and (status := _attempt(frozen, step, threads)):
            print(f"{key} failed. The end of {folder.log}:\n{log_tail(folder.log)}", file=sys.stderr)
            return status
        for study in frozen.plan.studies:
            if study.report == key and (manifest := read_manifest(folder)):
                publish(folder, manifest, frozen.results.study(study.name))
    return 0


def _is_current(frozen: FrozenPlan, step: Step) -> bool:
    if stored_status(step, frozen.results).state == "todo":
        return False
    manifest = read_manifest(frozen.results.step(step.key))
    return not frozen.statuses[step.key].refreshed or (manifest is not None and manifest.launch == frozen.launch)


def _attempt(frozen: FrozenPlan, step: Step, threads: int) -> int:
    folder = frozen.results.step(step.key)
    write_record(folder.spec, asdict(step))
    journal = Journal(folder.journal, frozen.launch, flatten(step.settings) if step.kind != "tables" else {})
    with _output_to(folder.log):
        print(f"--- {step.key}, attempt {journal.attempt}")
        try:
            commit_build(folder, _build(Job(frozen, step, start_build(folder), journal, threads)))
        except (Exception, KeyboardInterrupt) as error:
            refused = isinstance(error, InputError)
            message = str(error) if refused else "".join(traceback.format_exception_only(error)).strip()
            print(message if refused else traceback.format_exc(), file=sys.stderr)
            shutil.rmtree(folder.staging, ignore_errors=True)
            journal.end("refused" if refused else "failed", message)
            return 2 if refused else 1
    journal.end("finished")
    return 0


def _build(job: Job) -> Manifest:
    kind = job.step.kind
    code, inputs = code_of(kind), _input_digests(job)
    with _collect_notices() as notices, loading_plugins(functools.partial(load_plugin, job.frozen.plan.plugins)):
        resolve(f"lamina.steps.{kind}:run")(job)
    job.check_sources()
    if _input_digests(job) != inputs:
        raise RuntimeError("another launch redid an input while this step was reading it; run again")
    outputs = describe_outputs(job.out)
    revision = KINDS[kind].revision
    return Manifest(revision, code, inputs, outputs, job.journal.attempt, job.frozen.launch, notices, _environment(job))


def _input_digests(job: Job) -> dict[str, str]:
    digests = {}
    for key in job.step.inputs.values():
        if (manifest := read_manifest(job.frozen.results.step(key))) is None:
            raise RuntimeError(f"the input {key} has no result; run again")
        digests[key] = manifest.digest
    return digests


def _environment(job: Job) -> dict[str, Any]:
    versions = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    machine = {"machine": platform.machine(), "threads": job.threads, "gpus": job.gpus}
    return {"lamina": lamina.__version__, "python": platform.python_version(), **versions, **machine}


@contextlib.contextmanager
def _collect_notices() -> Iterator[list[str]]:
    notices: list[str] = []

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        print(f"{category.__name__}: {message}", file=sys.stderr)
        if issubclass(category, Notice) and str(message) not in notices:
            notices.append(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", Notice)
        warnings.showwarning = show
        yield notices


@contextlib.contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """Append all output to the step's own log, that of native code too. Snakemake would wipe a log that it knows."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with path.open("a", buffering=1, encoding="utf-8") as log:
        for descriptor in saved:
            os.dup2(log.fileno(), descriptor)
        try:
            with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
                yield
        finally:
            for descriptor, original in saved.items():
                os.dup2(original, descriptor)
                os.close(original)
