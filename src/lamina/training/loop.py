"""The training loop."""

import math
import time
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from lamina.errors import DivergedError, InputError, notify
from lamina.models.layered import LayeredModel
from lamina.models.tuning import copy_changing, load_changing
from lamina.study.schema.train import Train
from lamina.tasks.task import Examples, Task
from lamina.training import simclr
from lamina.training.batches import Feed
from lamina.training.checkpoint import Progress
from lamina.training.host import Host, StoppedError, stop_requests
from lamina.training.update import Update
from lamina.training.validation import best_step, validate

CURVE_POINTS = 100
"""The training loss is averaged, checked and recorded at about this many points, and at each validation."""
_CURE = "lower `train.lr`, or set `train.clip`"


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
        self._feed = Feed(examples, task, settings, seed, host.team)
        if max(settings.snapshots, default=0) > (epochs := self._feed.steps // self._feed.epoch):
            raise InputError(f"`train.snapshots` asks for more than the {epochs} whole epochs; raise `train.steps`")
        if settings.objective == "simclr":
            simclr.add_projector(model, seed)
        self._update = Update(model, task, settings, self._feed.steps, host)
        self.progress = host.checkpoint.restore(model, self._update.optimiser) if host.checkpoint else Progress()
        if self._update.precision not in self.progress.precisions:
            self.progress.precisions.append(self._update.precision)
        self._recorder = host.recorder if host.team.leads else None
        # Losses wait on their device until they are needed, so that a GPU is not held up at every step.
        self._waiting: list[Tensor] = []

    def run(self) -> Progress:
        progress, feed, host = self.progress, self._feed, self._host
        if self._recorder and progress.step:
            print(f"resuming after step {progress.step} of {feed.steps}")
            for step, values in progress.curves:
                self._recorder.metrics(values, step)
        self._model.train()
        self._since = saved = time.perf_counter()
        with stop_requests() as stop:
            for passes in feed.batches(progress.step, self._device, host.threads):
                feed.seed_noise(progress.step, self._device)
                self._waiting.append(self._update(passes, progress.step))
                progress.step += 1
                self._record()
                if self._has_levelled_off():
                    break
                stopping, due = host.team.any(stop.is_set(), time.perf_counter() - saved > host.checkpoint_seconds)
                if stopping or due:
                    self._save()
                    saved = time.perf_counter()
                if stopping:
                    raise StoppedError(
                        f"stopped after step {progress.step} of {feed.steps}; the next run goes on from it"
                    )
        if self._settings.patience and host.team.leads and not self._has_levelled_off():
            notify("training ended before the validation score had levelled off; raise `train.epochs` or `train.steps`")
        self._model.eval()
        if host.team.any(not self._is_finite())[0]:
            raise DivergedError(f"some weights or outputs are not finite after step {progress.step}; {_CURE}")
        if progress.best:
            load_changing(self._model, progress.best)
        return progress

    def _has_levelled_off(self) -> bool:
        curves, patience = self.progress.curves, self._settings.patience
        if not (patience and curves and curves[-1][0] == self.progress.step):
            return False
        best = best_step(curves, self._task) or 0
        return sum(step > best and "validation/loss" in values for step, values in curves) >= patience

    @torch.no_grad()
    def _is_finite(self) -> bool:
        """No later loss shows what the last step did, and finite weights can be large enough to overflow."""
        model, examples = self._model, self._feed.examples
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            return False
        inputs = examples.batch(np.arange(min(2, len(examples)))).to(self._device).inputs
        *_, last = model.states(model.embed(inputs))
        return bool(last.hidden.float().square().sum().isfinite() and model.readout(last).isfinite().all())

    def _record(self) -> None:
        progress, feed, settings = self.progress, self._feed, self._settings
        if self._recorder:
            self._recorder.progress(progress.step, feed.steps)
        epoch, within = divmod(progress.step, feed.epoch)
        snapshot, self_supervised = not within and epoch in settings.snapshots, settings.objective == "simclr"
        every = settings.validate_every or (feed.steps if self_supervised else feed.epoch)
        validates = snapshot or progress.step % every == 0 or progress.step == feed.steps
        if not validates and progress.step % max(1, feed.steps // CURVE_POINTS):
            return
        self._collect()
        values = {"train/loss": fmean(progress.losses), "train/lr": self._update.optimiser.param_groups[0]["lr"]}
        progress.losses.clear()
        if validates and self_supervised:
            simclr.fit_head(self._model, feed.examples, settings.batch_size, self._host.threads)
        if validates and self._validation is not None:
            rows = math.ceil(settings.batch_size / settings.accumulate / self._host.team.size)
            values |= validate(self._model, self._task, self._validation, rows, self._host)
        progress.curves.append((progress.step, values))
        if settings.keep == "best" and best_step(progress.curves, self._task) == progress.step:
            progress.best = copy_changing(self._model)
        if snapshot:
            progress.snapshots[epoch] = copy_changing(self._model)
        if self._recorder:
            self._recorder.metrics(values, progress.step)
        self._since = time.perf_counter()

    def _collect(self) -> None:
        """Fetch the waiting losses, which also waits for the device, and count the time that their steps took."""
        progress = self.progress
        losses = self._host.team.mean(torch.stack(self._waiting)).tolist() if self._waiting else []
        progress.seconds += time.perf_counter() - self._since
        for step, loss in enumerate(losses, start=progress.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise DivergedError(f"the loss is {loss} at step {step}; {_CURE}")
        progress.losses += losses
        self._waiting.clear()

    def _save(self) -> None:
        self._collect()
        if self._host.checkpoint and self._host.team.leads:
            self._host.checkpoint.save(self._model, self._update.optimiser, self.progress)
        # Nobody leaves before the file is whole: torchrun ends all processes when one ends.
        self._host.team.any(True)
        self._since = time.perf_counter()
