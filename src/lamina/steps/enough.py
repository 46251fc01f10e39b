"""Refusing, before a training starts, the data that could give it no result."""

from collections.abc import Mapping
from dataclasses import replace

from lamina.data.classes import check_trainable
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.steps.analyse import Output, readers_of
from lamina.steps.job import Job
from lamina.store.manifest import read_manifest
from lamina.study.schema.train import Train
from lamina.study.specs import TrainSpec
from lamina.study.step import Step
from lamina.training.rows import training_rows


def check_enough(job: Job) -> None:
    check_trainable((training := PreparedSplit(job.input("train"))).summary)
    _check_samples(training, job.spec(TrainSpec).train)
    plan = job.frozen.plan
    for key in plan.after.get(job.step.key, ()):
        jobs = (replace(job, step=step) for step in plan.steps.values() if key in _measured(step, plan.steps))
        needs = [need for one in jobs for reader in readers_of(one, Output({})) for need in reader.needs()]
        if not needs or read_manifest(folder := job.frozen.results.step(key)) is None:
            continue
        about, (least, measure) = PreparedSplit(folder.path).summary, max(needs)
        if about.rows < least and about.traits.samples_are_rows:
            raise InputError(
                f"the {about.split} split has {about.rows} row{'s' * (about.rows > 1)}, and {measure} needs at least "
                f"{least} to measure a layer; give it more rows, or raise `split` or `limit`"
            )


def _check_samples(split: PreparedSplit, settings: Train) -> None:
    """They are drawn in the classes' proportions, which may leave a rare class no row."""
    if settings.samples and split.summary.traits.has_row_classes:
        present = set(split.column("label")[training_rows(split.strata(), len(split), settings)])
        if len(present) < 2:
            name = split.summary.classes[present.pop()]
            raise InputError(f"every row that `train.samples` takes has the class '{name}'; raise it")


def _measured(step: Step, steps: Mapping[str, Step]) -> list[str]:
    """The `prepare` steps on whose rows an analysis reports."""
    roles = ("train", "validation", "test", "shifted") if step.kind == "analyse" else ()
    return [steps[step.inputs[role]].inputs["rows"] for role in roles if role in step.inputs]
