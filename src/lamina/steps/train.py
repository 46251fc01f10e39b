"""A run's trained weights, and the curves of its training."""

from typing import Any

from lamina.data.prepared import PreparedSplit
from lamina.errors import DivergedError, InputError
from lamina.models.build import save_trained
from lamina.models.network import Network
from lamina.models.tuning import Tuning, load_changing
from lamina.registry import TASKS
from lamina.steps.device import device_of
from lamina.steps.enough import check_enough
from lamina.steps.job import Job
from lamina.steps.subject import load_start
from lamina.steps.torchrun import run_as_team
from lamina.store.layout import snapshot_folder
from lamina.store.records import digest_of, read_record
from lamina.store.skipped import Ending, mark_ended
from lamina.study.specs import TrainSpec
from lamina.training.checkpoint import Checkpoint, Progress
from lamina.training.host import Host
from lamina.training.loop import Trainer
from lamina.training.memory import peak_bytes, reset_peak
from lamina.training.rows import chosen
from lamina.training.selective import OutsideError, prepare, tuning_of
from lamina.training.team import ALONE, Team
from lamina.training.validation import best_step

CHECKPOINT_SECONDS = 600


def run(job: Job) -> None:
    check_enough(job)
    if (processes := job.need.processes or job.gpus) > 1:
        device_of(job)
        run_as_team(job, processes, "lamina.steps.train:work")
    else:
        work(job, ALONE)


def work(job: Job, team: Team) -> None:
    split, device = PreparedSplit(job.input("train")), device_of(job)
    spec = job.spec(TrainSpec)
    settings, seed = spec.train, spec.seed or 0
    task, network = TASKS.load(split.summary.task), load_start(job, split)
    best = read_record(job.input("select") / "best.json")["layer"] if job.has("select") else None
    choice = {"best_layer": best} if best else {}
    try:
        tuning = tuning_of(settings, network.model.depth, best)
    except OutsideError as reason:
        if team.leads:
            mark_ended(job.out, Ending(str(reason)))
            job.write("runs", [choice] if choice else [])
        return
    if tuning:
        prepare(network, tuning, seed)
    network.model.to(device).require("training")
    if settings.reads_inner_layers and not network.model.shared_readout:
        raise InputError(f"'{settings.objective}' needs one readout for all layers, and the model's widths differ")
    validation = task.examples(PreparedSplit(job.input("validation")), network) if job.has("validation") else None
    examples = chosen(task.examples(split, network).for_training(), settings)
    reset_peak(device)
    trainer = Trainer(network.model, task, examples, validation, settings, seed, _host(job, team))
    try:
        progress = trainer.run()
    except DivergedError as error:
        if team.leads:
            mark_ended(job.out, Ending(str(error), "diverged"))
            job.write("runs", [_precision(trainer.progress)])
            _write_curves(job, trainer.progress)
        return
    if not team.leads:
        return
    cost = {"train_seconds": progress.seconds, "step_seconds": progress.seconds / progress.step}
    summary = cost | {"peak_memory_mb": peak_bytes(device) / 1e6} | choice | _extent(network, tuning)
    if settings.keep == "best":
        summary["kept_step"] = best_step(progress.curves, task) or progress.step
    _save(job, network, tuning, progress)
    job.journal.metrics(summary)
    kind = "full" if not tuning else "adapters" if tuning.adapters else "layers"
    job.write("runs", [summary | {"tuning": kind} | _precision(progress)])
    _write_curves(job, progress)


def _precision(progress: Progress) -> dict[str, str]:
    return {"train_precision": " then ".join(progress.precisions)}


def _write_curves(job: Job, progress: Progress) -> None:
    rows = [
        {"step": step, "metric": name, "value": v} for step, values in progress.curves for name, v in values.items()
    ]
    job.write("training", rows)


def _host(job: Job, team: Team) -> Host:
    made_from = digest_of([job.input_digests(), job.kind.revision])
    checkpoint = Checkpoint(job.folder.checkpoint, made_from, job.code.fingerprint)
    seconds = job.need.checkpoint or CHECKPOINT_SECONDS
    return Host(job.journal, checkpoint, seconds, team, bool(job.need.compile), job.threads)


def _extent(network: Network, tuning: Tuning | None) -> dict[str, Any]:
    model = network.model
    tuning = tuning or Tuning(1, model.depth, model.depth)
    kept = set(model.parameters()) - set(model.scaffolding.parameters())
    return {
        "parameters": sum(parameter.numel() for parameter in kept),
        "trainable_parameters": sum(parameter.numel() for parameter in kept if parameter.requires_grad),
        "layer_bottom": tuning.bottom,
        "layer_top": tuning.top,
        "layer_head": tuning.head,
        "layers_tuned": len(tuning.layers),
    }


def _save(job: Job, network: Network, tuning: Tuning | None, progress: Progress) -> None:
    """Frozen weights that were drawn at random are stored too, since another torch may draw others."""
    model = job.spec(TrainSpec).model
    whole = not tuning or not (model.published or model.weights or job.has("start"))
    save_trained(network, job.out, tuning, whole=whole)
    for epoch, weights in progress.snapshots.items():
        load_changing(network.model, weights)
        (folder := snapshot_folder(job.out, epoch)).mkdir()
        save_trained(network, folder, tuning, whole=whole)
