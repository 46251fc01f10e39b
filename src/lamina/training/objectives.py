"""What training minimises."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lamina.models.layered import LayeredModel
from lamina.tasks.task import Batch, Task


def standard(model: LayeredModel, task: Task, batch: Batch, weights: Sequence[float]) -> Tensor:
    """The last layer's loss."""
    return task.loss(model, model.advance(model.embed(batch.inputs)), batch)


def aligned(model: LayeredModel, task: Task, batch: Batch, weights: Sequence[float]) -> Tensor:
    """Σ λ_l · loss(readout(h^l), y), with the one readout that all layers share (Jiang, Zhou and Zhu 2025)."""
    states = model.states(model.embed(batch.inputs))
    return torch.stack([w * task.loss(model, state, batch) for w, state in zip(weights, states, strict=True)]).sum()
