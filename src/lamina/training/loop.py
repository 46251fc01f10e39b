"""The training loop."""

import math
import time
from statistics import fmean

import torch
from torch import Tensor, nn

from lamina.models.layered import LayeredModel
from lamina.registry import OBJECTIVES, WEIGHTINGS
from lamina.study.schema.train import Train
from lamina.tasks.task import Batch, Examples, Task
from lamina.training.batches import Feed
from lamina.training.checkpoint import Progress
from lamina.training.host import Host, StoppedError, stop_requests
from lamina.training.optimiser import learning_rate, make_optimiser
from lamina.training.validation import validate

CURVE_POINTS = 100
"""The training loss is averaged, checked and recorded at about this many points, and at the end of each epoch."""


class DivergedError(RuntimeError):
    """The loss stopped being a finite number."""


class _Loss(nn.Module):
    """The objective as a module's forward pass, which is what DistributedDataParallel and torch.compile wrap."""

    def __init__(self, model: LayeredModel, task: Task, settings: Train) -> None:
        super().__init__()
        self.model = model
        self._task = task
        self._objective = OBJECTIVES.load(settings.objective)
        self._weights = WEIGHTINGS.load(settings.weighting)(model.depth)

    def forward(self, batch: Batch) -> Tensor:
        loss: Tensor = self._objective(self.model, self._task, batch, self._weights)
        return loss


class Trainer:
    """Trains a model in place, on the device where it is."""

    def __init__(
        self,
        model: LayeredModel,
        task: Task,
        examples: Examples,
        validation: Examples | None,
        settings: Train,
        seed: int,
        host: Host,
    ) -> None:
        self._model, self._task, self._validation, self._settings, self._host = model, task, validation, settings, host
        self._device = next(model.parameters()).device
        if settings.objective == "per-layer":
            model.separate_classifiers()
        self._feed = Feed(examples, settings, seed, host.team)
        self._loss = host.team.replicate(_Loss(model, task, settings))
        if host.compile:
            self._loss.compile()
        self._optimiser = make_optimiser(model, settings)
        self._progress = host.checkpoint.restore(model, self._optimiser) if host.checkpoint else Progress()
        self._recorder = host.recorder if host.team.leads else None
        # Losses wait on their device until they are needed, so that a GPU is not held up at every step.
        self._waiting: list[Tensor] = []

    def run(self) -> Progress:
        progress, feed, host = self._progress, self._feed, self._host
        if self._recorder and progress.step:
            print(f"resuming after step {progress.step} of {feed.steps}")
            for step, values in progress.curves:
                self._recorder.metrics(values, step)
        self._model.train()
        self._since = saved = time.perf_counter()
        with stop_requests() as stop:
            for batch, factor in feed.batches(progress.step, self._device, host.threads):
                self._step(batch, factor)
                self._record()
                stopping, due = host.team.any(stop.is_set(), time.perf_counter() - saved > host.checkpoint_seconds)
                if stopping or due:
                    self._save()
                    saved = time.perf_counter()
                if stopping:
                    raise StoppedError(
                        f"stopped after step {progress.step} of {feed.steps}; the next run goes on from it"
                    )
        self._model.eval()
        return progress

    def _step(self, batch: Batch, factor: float) -> None:
        settings, step = self._settings, self._progress.step
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate(step, self._feed.steps, settings)
        self._feed.seed_noise(step, self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=_in_bfloat16(settings, self._device)):
            loss = self._loss(batch) * factor
        loss.backward()
        if settings.clip:
            nn.utils.clip_grad_norm_(self._model.parameters(), settings.clip, foreach=True)
        self._optimiser.step()
        self._optimiser.zero_grad()
        self._waiting.append(loss.detach())
        self._progress.step += 1

    def _record(self) -> None:
        progress, feed = self._progress, self._feed
        if self._recorder:
            self._recorder.progress(progress.step, feed.steps)
        epoch_ends = progress.step % feed.epoch == 0 or progress.step == feed.steps
        if not epoch_ends and progress.step % max(1, feed.steps // CURVE_POINTS):
            return
        self._collect()
        values = {"train/loss": fmean(progress.losses), "train/lr": self._optimiser.param_groups[0]["lr"]}
        progress.losses.clear()
        if epoch_ends and self._validation is not None:
            values |= validate(self._model, self._task, self._validation, self._settings.batch_size, self._host.team)
        progress.curves.append((progress.step, values))
        if self._recorder:
            self._recorder.metrics(values, progress.step)
        self._since = time.perf_counter()

    def _collect(self) -> None:
        """Fetch the waiting losses, which also waits for the device, and count the time that their steps took."""
        progress = self._progress
        losses = self._host.team.mean(torch.stack(self._waiting)).tolist() if self._waiting else []
        progress.seconds += time.perf_counter() - self._since
        for step, loss in enumerate(losses, start=progress.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise DivergedError(f"the loss is {loss} at step {step}; lower `train.lr`, or set `train.clip`")
        progress.losses += losses
        self._waiting.clear()

    def _save(self) -> None:
        self._collect()
        if self._host.checkpoint and self._host.team.leads:
            self._host.checkpoint.save(self._model, self._optimiser, self._progress)
        # Nobody leaves before the file is whole: torchrun ends all processes when one ends.
        self._host.team.any(True)
        self._since = time.perf_counter()


def _in_bfloat16(settings: Train, device: torch.device) -> bool:
    if settings.precision == "auto":
        return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return settings.precision == "bfloat16"
