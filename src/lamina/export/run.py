"""Saving a finished run for use elsewhere. No rule calls it: it reads the store, and writes only the user's folder."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

import lamina
from lamina.analyses.exits.calibration import calibrate, why_unpromised
from lamina.analyses.exits.scored import Scored, read_independent, read_scored
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.export.format import Export, write_export
from lamina.measures.depth import relative_depth
from lamina.steps import cache
from lamina.steps.job import Job
from lamina.steps.subject import load_subject
from lamina.store.journal import Journal
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.requests import Need
from lamina.study.plan.runs import PlannedRun
from lamina.study.schema.model import Model
from lamina.study.step import Step


@dataclass(frozen=True)
class Promise:
    rule: str
    risk: float
    delta: float


def export_run(frozen: FrozenPlan, run: PlannedRun, folder: Path, how: int | Promise) -> str:
    """`how` is a depth to cut at, or what early exit must keep to. Returns a description of what was saved."""
    source: dict[str, Any] = {"lamina": lamina.__version__, "study": frozen.plan.studies[0].name, "run": run.id}
    depth, policy = how if isinstance(how, int) else None, None
    if isinstance(how, Promise):
        rows = _validation_rows(frozen, run, read_independent)
        if (policy := calibrate(rows, how.rule, how.risk, how.delta)) is None:
            raise InputError(f"--risk {how.risk:g}: {why_unpromised(len(rows), how.rule, how.risk, how.delta)}")
        source |= {"risk_bound": how.risk, "delta": how.delta, "calibration_rows": len(rows)}
    with _job(frozen, next(iter(run.caches.values()))) as job:
        split = PreparedSplit(job.input("rows"))
        network = load_subject(job, "subject", run.subject.spec, split)
    if not network.has_trained_head:
        raise InputError(f"'{run.config.model_name}' has no trained head, so it predicts nothing; train it first")
    if (depth or 0) > (full := network.model.depth):
        raise InputError(f"--depth {depth}: the model has {full} layers; give 1 to {full}")
    settings = Model.model_validate(run.subject.spec.model.identity())
    pairs, pixel_range = split.has("text_pair"), run.config.dataset.pixel_range
    write_export(Export(network, settings, split.summary.max_length, pairs, policy, source, pixel_range), folder, depth)
    if policy is None:
        return f"layers 1 to {depth} of {full}"
    return f"early exit by {policy.rule} at {policy.threshold:g}, calibrated on {len(rows):,} validation rows"


def effective_depth(frozen: FrozenPlan, run: PlannedRun, tolerance: float) -> int:
    """On the validation rows. The one in the `runs` table describes the reported rows, and so cannot be a choice."""
    rows = _validation_rows(frozen, run, read_scored)
    return relative_depth((rows.scores["prediction"] == rows.labels).mean(axis=1), tolerance)


def _validation_rows(frozen: FrozenPlan, run: PlannedRun, read: Callable[[Path], Scored]) -> Scored:
    """From the stored cache, or else from one that is made now and not kept."""
    step = run.scores_cache("validation")
    if frozen.stored(step).state != "todo":
        return read(frozen.results.step(step.key).path)
    if frozen.stored(run.splits["validation"]).state == "todo":
        raise InputError("the validation rows are not prepared; run the study with `analyses.exits.risk_bounds` first")
    with _job(frozen, step) as job:
        cache.run(job)
        return read(job.out)


@contextlib.contextmanager
def _job(frozen: FrozenPlan, step: Step) -> Iterator[Job]:
    """The step's view of the store, on this machine's CPU, with its outputs in a scratch folder."""
    frozen = replace(frozen, plan=replace(frozen.plan, needs={step.key: Need()}))
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(frozen, step, Path(scratch), Journal(Path(scratch, "journal"), "export"), torch.get_num_threads())
        inputs = job.input_digests()
        with job.running():
            yield job
        if job.input_digests() != inputs:
            raise InputError("another launch redid the run while it was being read; export it again")
