"""The training loop."""

import time
from collections.abc import Mapping
from typing import Protocol

import torch

from lamina.models.layered import LayeredModel
from lamina.registry import OBJECTIVES, WEIGHTINGS
from lamina.study.schema.train import Train
from lamina.tasks.scoring import evaluate
from lamina.tasks.task import Examples, Task, in_order
from lamina.training.batches import steps_per_epoch, total_steps, training_batches
from lamina.training.optimiser import learning_rate, make_optimiser

CURVE_POINTS = 100
"""The training loss is averaged, checked and recorded at about this many points, and at the end of each epoch."""


class DivergedError(RuntimeError):
    """The loss stopped being a finite number."""


class Recorder(Protocol):
    def metrics(self, values: Mapping[str, float], step: int = 0) -> None: ...

    def progress(self, done: int, total: int) -> None: ...


def train(
    model: LayeredModel,
    task: Task,
    examples: Examples,
    validation: Examples | None,
    settings: Train,
    seed: int,
    recorder: Recorder,
) -> float:
    """Train in place, on the model's device. Returns the seconds that the steps took, without validation."""
    device = next(model.parameters()).device
    objective = OBJECTIVES.load(settings.objective)
    weights = WEIGHTINGS.load(settings.weighting)(model.depth)
    optimiser = make_optimiser(model.network, settings)
    steps, epoch = total_steps(len(examples), settings), steps_per_epoch(len(examples), settings)
    losses: list[torch.Tensor] = []
    seconds, resumed = 0.0, time.perf_counter()
    torch.manual_seed(seed)
    model.train()
    for step, batch in enumerate(training_batches(examples, settings, seed, device), start=1):
        rate = learning_rate(step - 1, steps, settings)
        for group in optimiser.param_groups:
            group["lr"] = rate
        loss = objective(model, task, batch, weights)
        loss.backward()
        if settings.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.detach())
        recorder.progress(step, steps)
        epoch_ends = step % epoch == 0 or step == steps
        if epoch_ends or step % max(1, steps // CURVE_POINTS) == 0:
            recorder.metrics({"train/loss": _mean_loss(losses, step), "train/lr": rate}, step)
            losses.clear()
        if epoch_ends:
            seconds += time.perf_counter() - resumed
            if validation is not None:
                recorder.metrics(_validate(model, task, validation, settings.batch_size, device), step)
            resumed = time.perf_counter()
    model.eval()
    return seconds


def _mean_loss(losses: list[torch.Tensor], step: int) -> float:
    """Losses wait on their device until now, so that a GPU is not held up at every step."""
    recent = torch.stack(losses)
    if len(broken := (~recent.isfinite()).nonzero()):
        first = int(broken[0])
        at = step - len(losses) + 1 + first
        raise DivergedError(f"the loss is {float(recent[first])} at step {at}; lower `train.lr`, or set `train.clip`")
    return float(recent.mean())


def _validate(
    model: LayeredModel, task: Task, examples: Examples, batch_size: int, device: torch.device
) -> dict[str, float]:
    model.eval()
    metrics = evaluate(model, task, (batch.to(device) for batch in in_order(examples, batch_size)))
    model.train()
    curves = {f"validation/{name}": values[-1] for name, values in metrics.items()}
    for name, values in metrics.items():
        curves |= {f"validation_by_layer/{name}/{layer:02}": value for layer, value in enumerate(values, start=1)}
    return curves
