"""Saving a finished run for use elsewhere. No rule calls it: it reads the store, and writes only the user's folder."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import lamina
from lamina.activations.about import about_cache
from lamina.activations.scores import read_scores
from lamina.analyses.exits.calibration import calibrate, why_unpromised
from lamina.analyses.exits.scored import Scored, read_independent, read_scored
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.export.card import Card
from lamina.export.folder import write_model
from lamina.export.format import Export
from lamina.measures.depth import relative_depth
from lamina.steps import cache
from lamina.steps.job import Job
from lamina.steps.subject import load_subject, origin_of
from lamina.store.journal import Journal
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.requests import Need
from lamina.study.plan.runs import PlannedRun, most_held_out
from lamina.study.schema.model import Model
from lamina.study.step import Step
from lamina.tasks.positive import positive_class


@dataclass(frozen=True)
class Promise:
    rule: str
    risk: float
    delta: float


def export_run(
    frozen: FrozenPlan, run: PlannedRun, folder: Path, how: int | Promise, *, onnx: bool = False
) -> tuple[str, Card, list[str]]:
    """`how` is a depth to cut at, or what early exit must keep to. Returns what was saved, its card and any remarks."""
    if isinstance(how, Promise):
        rows = _validation_rows(frozen, run, read_independent)
        if (policy := calibrate(rows, how.rule, how.risk, how.delta)) is None:
            raise InputError(f"--risk {how.risk:g}: {why_unpromised(len(rows), how.rule, how.risk, how.delta)}")
    export = load_run(frozen, run)
    model, full = export.network.model, export.network.model.depth
    if not export.network.has_trained_head:
        raise InputError(f"'{run.config.model_name}' has no trained head, so it predicts nothing; train it first")
    if isinstance(how, int):
        if how > full:
            raise InputError(f"--depth {how}: the model has {full} layers; give 1 to {full}")
        model.keep(range(1, how + 1), export.network.example())
        saved = f"layers 1 to {how} of {full}"
        done = f"It keeps {saved}."
    elif policy:
        model.require("exits")
        promise = {"risk_bound": how.risk, "delta": how.delta, "calibration_rows": len(rows)}
        export = replace(export, policy=policy, source=export.source | promise)
        saved = f"early exit by {policy.rule} at {policy.threshold:g}, calibrated on {len(rows):,} validation rows"
        done = f"Opened by lamina.load, it has {saved}. Anywhere else it runs all its layers."
    trained = [f"It was trained on '{run.config.dataset_name}'."] if run.subject.training else []
    card = Card([*trained, done], *_figures(frozen, run, {model.depth, full}))
    return saved, card, write_model(export, folder, card, onnx=onnx)


def load_run(frozen: FrozenPlan, run: PlannedRun) -> Export:
    """A finished run's whole network, on the CPU, with all that `write_model` needs."""
    spec, dataset = run.subject.spec, run.config.dataset
    with _job(frozen, next(iter(run.caches.values()))) as job:
        split = PreparedSplit(job.input("rows"))
        network, origin = load_subject(job, "subject", spec, split), origin_of(job, spec)
    settings = Model.model_validate(spec.model.identity())
    source = {"lamina": lamina.__version__, "study": frozen.plan.studies[0].name, "run": run.id}
    length, pairs = split.summary.max_length, split.has("text_pair")
    return Export(network, settings, length, pairs, None, source, dataset.pixel_range, origin, dataset.max_seconds)


def _figures(frozen: FrozenPlan, run: PlannedRun, layers: set[int]) -> tuple[list[dict[str, str]], str]:
    """The task's metrics at these layers, on the most held-out rows that the run reports, and a sentence on those."""
    split = most_held_out(run.caches)
    folder = frozen.results.step(run.caches[split].key).path
    if (stored := read_scores(folder)) is None:
        return [], ""
    about, dataset = about_cache(folder), run.config.dataset
    positive = positive_class(about["task"], about["classes"], dataset.positive)
    metrics = dataset.traits.measure(*stored, len(about["classes"]), dataset.metrics, positive)
    rows = [
        {"Layers": str(layer)} | {name: f"{values[layer - max(layers) - 1]:.4g}" for name, values in metrics.items()}
        for layer in sorted(layers)
    ]
    return rows, f"Measured on {len(stored[1]):,} samples of the {split} split of '{run.config.dataset_name}'."


def effective_depth(frozen: FrozenPlan, run: PlannedRun, tolerance: float) -> int:
    """On the validation rows. The one in the `runs` table describes the reported rows, and so cannot be a choice."""
    rows = _validation_rows(frozen, run, read_scored)
    if "tag" in rows.scores:
        return relative_depth(run.config.dataset.traits.measure(rows.scores, rows.labels)["f1"], tolerance)
    return relative_depth((rows.scores["prediction"] == rows.labels).mean(axis=1), tolerance)


def _validation_rows(frozen: FrozenPlan, run: PlannedRun, read: Callable[[Path], Scored]) -> Scored:
    """From the stored cache, or else from one that is made now and not kept."""
    step = run.scores_cache("validation")
    if frozen.stored(step).state != "todo":
        return read(frozen.results.step(step.key).path)
    if frozen.stored(run.splits["validation"]).state == "todo":
        raise InputError("the validation rows are not prepared; add them to `run.cache.splits`, and run the study")
    # What a step prints is meant for its log.
    with _job(frozen, step) as job, contextlib.redirect_stdout(io.StringIO()):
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
