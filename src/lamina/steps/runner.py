"""Running one step: its lock, its journal, its log and its manifest."""

import contextlib
import functools
import os
import platform
import shutil
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lamina
from lamina.registry import resolve
from lamina.steps.gpus import own_gpus
from lamina.steps.job import Job, describe_failure
from lamina.steps.usage import at_work
from lamina.store.disk import is_disk_fault
from lamina.store.journal import Journal, JournalReader
from lamina.store.layout import StepFolder, log_tail
from lamina.store.manifest import Manifest, describe_outputs, finish_swap, read_manifest, stage_manifest, start_build
from lamina.store.publish import publish
from lamina.store.records import digest_of, read_record, write_record
from lamina.store.refresh import last_request
from lamina.store.skipped import Ending, ending_of, mark_ended
from lamina.study.dotted import flatten
from lamina.study.frozen import FrozenPlan
from lamina.study.state import stored_status
from lamina.study.step import Step

_LIBRARIES = ("torch", "timm", "transformers", "numpy")


def run_step(frozen: FrozenPlan, key: str, threads: int = 1) -> int:
    """Bring one step up to date, waiting for any other writer. Returns an exit status: 2 means bad input."""
    step, folder = frozen.plan.steps[key], frozen.results.step(key)
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.lock():
        finish_swap(folder)
        if frozen.stored(step).state == "todo" and (status := _attempt(frozen, step, threads)):
            print(f"{key} failed. The end of {folder.log}:\n{log_tail(folder.log)}", file=sys.stderr)
            return status
        for study in frozen.plan.studies:
            if study.report == key and (manifest := read_manifest(folder)):
                publish(folder, manifest, frozen.results.study(study.name))
    return 0


def _attempt(frozen: FrozenPlan, step: Step, threads: int) -> int:
    folder = frozen.results.step(step.key)
    write_record(folder.spec, {"kind": step.kind, "id": step.id, "settings": step.settings, "inputs": step.inputs})
    params = flatten(step.settings) if step.kind not in ("tables", "report") else {}
    journal = Journal.start(folder.journal, frozen.launch, params)
    with _output_to(folder.log):
        print(f"--- {step.key}, attempt {journal.attempt}")
        try:
            manifest = _build(Job(frozen, step, start_build(folder), journal, threads))
            stage_manifest(folder, manifest)
        except (Exception, KeyboardInterrupt) as error:
            # First, since the disk may be full.
            shutil.rmtree(folder.staging, ignore_errors=True)
            outcome, message = describe_failure(error, frozen.results.root)
            cure = message if is_disk_fault(message) else ""
            print(message if outcome == "refused" else traceback.format_exc() + cure, file=sys.stderr)
            journal.end(outcome, message)
            return 2 if outcome == "refused" else 1
    finish_swap(folder)
    journal.end("finished")
    return 0


def _build(job: Job) -> Manifest:
    kind = job.step.kind
    _check_inputs(job)
    inputs, refresh = job.input_digests(), last_request(job.folder)
    code = _code_since_start(job.folder, job.code.fingerprint, refresh)
    with own_gpus(job.frozen.results, job.gpus), at_work(job), job.running():
        endings = [ending_of(job.input(role)) for role in job.step.inputs] if kind != "tables" else []
        if ending := next(filter(None, endings), None):
            mark_ended(job.out, Ending(f"the run that it starts from {ending}") if kind == "train" else ending)
        else:
            resolve(job.kind.entry or job.analyses()[0].steps[kind].entry)(job)
    if job.input_digests() != inputs:
        raise RuntimeError("another launch redid an input while this step was reading it; run again")
    old, outputs = read_manifest(job.folder), describe_outputs(job.out)
    repairs = old.repairs + bool(old.damaged) if old else 0
    same = old.digest if old and (old.outputs, old.repairs) == (outputs, repairs) else None
    return Manifest(
        revision=job.kind.revision,
        code=code,
        inputs=inputs,
        outputs=outputs,
        attempt=job.journal.attempt,
        launch=job.frozen.launch,
        notices=JournalReader(job.folder.journal).attempts()[-1].notices,
        environment=_environment(job),
        refresh=refresh,
        repairs=repairs,
        known_as=(same or digest_of([outputs, repairs])) if job.kind.by_output else None,
    )


def _check_inputs(job: Job) -> None:
    """Another study may have redone a step beneath one of the inputs, which then no longer agree with each other."""
    plan, results = job.frozen.plan, job.frozen.results
    manifest_of = functools.cache(lambda key: read_manifest(results.step(key)))
    for key in job.step.inputs.values():
        status = stored_status(plan, plan.steps[key], results, manifest_of, to_read=job.step.kind != "tables")
        if status.state == "todo":
            raise RuntimeError(f"the input {key} is no longer up to date ({status.why}); run again")


def _code_since_start(folder: StepFolder, code: str, refresh: str | None) -> str:
    """A refresh starts from nothing. Work that goes on from a checkpoint is as old as the code that began it."""
    began = folder.path / ".began.json"
    if folder.checkpoint.exists() and began.exists() and (record := read_record(began))["refresh"] == refresh:
        return str(record["code"])
    folder.checkpoint.unlink(missing_ok=True)
    write_record(began, {"code": code, "refresh": refresh})
    return code


def _environment(job: Job) -> dict[str, Any]:
    versions = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    machine = {"machine": platform.machine(), "threads": job.threads, "gpus": job.gpus}
    machine |= {"processes": job.need.processes} if job.need.processes else {}
    return {"lamina": lamina.__version__, "python": platform.python_version(), **versions, **machine}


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
