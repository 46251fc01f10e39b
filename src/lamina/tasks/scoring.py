"""Gathering a task's scores over layers and batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lamina.models.layered import LayeredModel
from lamina.tasks.task import Batch, Scores, Task


def stack_layers(by_layer: Sequence[dict[str, Tensor]]) -> Scores:
    return {name: torch.stack([scores[name] for scores in by_layer]).cpu().numpy() for name in by_layer[0]}


def joined_scores(by_batch: Sequence[Scores]) -> Scores:
    """Each is `[layers, samples]`."""
    return {name: np.concatenate([scores[name] for scores in by_batch], axis=1) for name in by_batch[0]}


@dataclass
class Tally:
    """Scores of batch after batch."""

    task: Task
    _scores: list[Scores] = field(default_factory=list)
    _labels: list[NDArray[Any]] = field(default_factory=list)

    def add(self, batch: Batch, by_layer: Sequence[dict[str, Tensor]]) -> None:
        self._scores.append(stack_layers(by_layer))
        self._labels.append(self.task.samples(batch)[1])

    @classmethod
    def joined(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls(tallies[0].task, [s for t in tallies for s in t._scores], [y for t in tallies for y in t._labels])

    def metrics(self) -> dict[str, NDArray[np.float64]]:
        return self.task.traits.measure(joined_scores(self._scores), np.concatenate(self._labels))


@torch.no_grad()
def tally_layers(model: LayeredModel, task: Task, batches: Iterable[Batch]) -> Tally:
    """The task's scores at the model's `readout_layers`. The model must be in evaluation mode."""
    tally, scored = Tally(task), model.readout_layers
    for batch in batches:
        states = enumerate(model.states(model.embed(batch.inputs)), start=1)
        tally.add(batch, [task.score(model, state, batch) for layer, state in states if layer in scored])
    return tally
