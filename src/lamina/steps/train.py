"""A run's trained weights, and the curves of its training."""

from lamina.data.prepared import PreparedSplit
from lamina.models.build import save_trained
from lamina.registry import TASKS
from lamina.steps.job import Job
from lamina.steps.subject import device_of, load_subject
from lamina.steps.torchrun import run_as_team
from lamina.store.records import digest_of
from lamina.store.rows import write_rows
from lamina.study.schema.train import Train
from lamina.study.state import code_of
from lamina.study.step import KINDS
from lamina.training.checkpoint import Checkpoint
from lamina.training.host import Host
from lamina.training.loop import Trainer
from lamina.training.team import ALONE, Team
from lamina.training.validation import best_step

CHECKPOINT_SECONDS = 600


def run(job: Job) -> None:
    if (processes := job.need.processes or job.gpus) > 1:
        device_of(job)
        run_as_team(job, processes, f"{__name__}:work")
    else:
        work(job, ALONE)


def work(job: Job, team: Team) -> None:
    split = PreparedSplit(job.input("train"))
    task = TASKS.load(split.summary.task)
    network = load_subject(job, "start", job.settings, split)
    validation = None
    if "validation" in job.step.inputs:
        validation = task.examples(PreparedSplit(job.input("validation")), network)
    made_from = digest_of([job.input_digests(), KINDS["train"].revision])
    checkpoint = Checkpoint(job.folder.checkpoint, made_from, code_of("train"))
    host = Host(
        job.journal, checkpoint, job.need.checkpoint or CHECKPOINT_SECONDS, team, bool(job.need.compile), job.threads
    )
    settings, examples = Train.model_validate(job.settings["train"]), task.examples(split, network)
    progress = Trainer(network.model, task, examples, validation, settings, job.settings["seed"], host).run()
    if not team.leads:
        return
    save_trained(network, job.out)
    parameters = sum(parameter.numel() for parameter in network.model.parameters())
    summary = {"train_seconds": progress.seconds, "parameters": parameters}
    if settings.keep == "best":
        summary["kept_step"] = best_step(progress.curves, task) or progress.step
    job.journal.metrics(summary)
    write_rows(job.out, "runs", [summary])
    rows = [
        {"step": step, "metric": name, "value": v} for step, values in progress.curves for name, v in values.items()
    ]
    write_rows(job.out, "training", rows)
