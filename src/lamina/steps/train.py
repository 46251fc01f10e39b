"""A run's trained weights, and the curves of its training."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lamina.data.prepared import PreparedSplit
from lamina.models.build import save_trained
from lamina.registry import TASKS
from lamina.steps.job import Job
from lamina.steps.subject import load_subject
from lamina.store.journal import Journal
from lamina.store.rows import write_rows
from lamina.study.schema.train import Train
from lamina.training.loop import train


@dataclass(frozen=True)
class _Curves:
    """Passes the curves to the journal as they grow, and keeps them for the `training` table."""

    journal: Journal
    rows: list[dict[str, object]] = field(default_factory=list)

    def metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        self.journal.metrics(values, step)
        self.rows.extend({"step": step, "metric": name, "value": value} for name, value in values.items())

    def progress(self, done: int, total: int) -> None:
        self.journal.progress(done, total)


def run(job: Job) -> None:
    split = PreparedSplit(job.input("train"))
    task = TASKS.load(split.summary.task)
    network = load_subject(job, "start", job.settings, split)
    validation = None
    if "validation" in job.step.inputs:
        validation = task.examples(PreparedSplit(job.input("validation")), network)
    settings, curves = Train.model_validate(job.settings["train"]), _Curves(job.journal)
    seconds = train(
        network.model, task, task.examples(split, network), validation, settings, job.settings["seed"], curves
    )
    save_trained(network, job.out)
    summary = {"train_seconds": seconds, "parameters": sum(p.numel() for p in network.model.parameters())}
    job.journal.metrics(summary)
    write_rows(job.out, "runs", [summary])
    write_rows(job.out, "training", curves.rows)
