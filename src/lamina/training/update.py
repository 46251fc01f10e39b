"""One optimiser step. Nothing in it waits for the device, though transformers does once as it builds a mask."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lamina.errors import InputError
from lamina.models.layered import LayeredModel, batch_norms
from lamina.registry import OBJECTIVES
from lamina.study.schema.train import Train
from lamina.tasks.task import Batch, Task
from lamina.training.batches import Pass
from lamina.training.host import Host
from lamina.training.objectives import OPTIONS
from lamina.training.optimiser import learning_rate, make_optimiser
from lamina.training.weightings import layer_weights, weights_at


class _Loss(nn.Module):
    """The objective as a module's forward pass, which is what DistributedDataParallel and torch.compile wrap."""

    def __init__(self, model: LayeredModel, task: Task, settings: Train) -> None:
        super().__init__()
        self.model = model
        self._task = task
        options = {name: value for name, value in settings.resolved().items() if name in OPTIONS}
        self._objective = functools.partial(OBJECTIVES.load(settings.objective), **options)

    def forward(self, batch: Batch, weights: Sequence[float]) -> Tensor:
        loss: Tensor = self._objective(self.model, self._task, batch, weights)
        return loss


class Update:
    """Changes a model in place, on the device where it is."""

    def __init__(self, model: LayeredModel, task: Task, settings: Train, steps: int, host: Host) -> None:
        if settings.objective == "per-layer":
            model.separate_classifiers()
        if settings.objective == "simclr" and host.team.size > 1:
            raise InputError("`simclr` compares the rows of a batch, so it trains in one process; ask for one GPU")
        self._model, self._settings, self._steps, self._team = model, settings, steps, host.team
        self._device = next(model.parameters()).device
        self.precision = precision_on(self._device) if settings.precision == "auto" else settings.precision
        self._weights = layer_weights(settings, model.depth)
        self._loss = host.team.replicate(_Loss(model, task, settings))
        if host.compile:
            self._loss.compile()
        self.optimiser = make_optimiser(model, settings)

    def __call__(self, passes: Sequence[Pass], step: int) -> Tensor:
        """Returns this process's loss, still on the device."""
        settings, weights = self._settings, weights_at(step, self._steps, self._weights, self._settings)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(step, self._steps, settings)
        losses = []
        for number, (batch, factor) in enumerate(passes, start=1):
            with self._sharing_gradients(number == len(passes)):
                with self._autocast(), self._running_statistics_if_alone(batch):
                    loss = self._loss(batch, weights) * factor
                loss.backward()
            losses.append(loss.detach())
        if settings.clip:
            nn.utils.clip_grad_norm_(self._model.parameters(), settings.clip, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return torch.stack(losses).sum()

    def _sharing_gradients(self, now: bool) -> contextlib.AbstractContextManager[None]:
        if isinstance(self._loss, DistributedDataParallel) and not now:
            return self._loss.no_sync()
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def _running_statistics_if_alone(self, batch: Batch) -> Iterator[None]:
        """An epoch's last batch may be one row, which has no statistics where a map is down to one pixel."""
        alone = len(batch.labels) == 1 < self._settings.batch_size // self._settings.accumulate
        norms = [norm for norm in batch_norms(self._model) if norm.training] if alone and self._team.size == 1 else []
        for norm in norms:
            norm.eval()
        yield
        for norm in norms:
            norm.train()

    def _autocast(self) -> contextlib.AbstractContextManager[object]:
        halved = self.precision == "bfloat16"
        return torch.autocast(self._device.type, torch.bfloat16) if halved else contextlib.nullcontext()


def precision_on(device: torch.device) -> str:
    """What `train.precision: auto` means on this device."""
    return "bfloat16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0) else "float32"
