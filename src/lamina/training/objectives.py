"""What training minimises. Each takes the model, the task, a batch and this step's weights λ_1 … λ_L.

All but `standard` are from Jiang, Zhou and Zhu (2025), and docs/training.md says what lamina adds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from lamina.models.layered import LayeredModel, State
from lamina.tasks.task import Batch, Task

OPTIONS = ("estimator", "distillation", "cosine_weight", "temperature")
"""The settings that an objective is given by name, if they have an effect on it."""


def standard(model: LayeredModel, task: Task, batch: Batch, weights: Sequence[float]) -> Tensor:
    """The last layer's loss."""
    return task.loss(model, model.advance(model.embed(batch.inputs)), batch)


def aligned(
    model: LayeredModel,
    task: Task,
    batch: Batch,
    weights: Sequence[float],
    *,
    estimator: str = "exact",
    distillation: float = 0.0,
) -> Tensor:
    """Σ λ_l · loss(readout(h^l), y). With `distillation`, that share of an inner layer's y is the last's prediction."""
    states: Iterable[State] = model.states(model.embed(batch.inputs))
    if estimator == "sampled":
        return _sampled(model, task, batch, list(states), weights, distillation)
    inner = batch
    if distillation:
        states = list(states)
        inner = _with_teacher(batch, states[-1], torch.full_like(batch.labels, distillation, dtype=torch.float32))
    losses = [
        weight * task.loss(model, state, batch if layer == len(weights) else inner)
        for layer, (weight, state) in enumerate(zip(weights, states, strict=True), start=1)
        if weight
    ]
    return torch.stack(losses).sum()


def cosine(
    model: LayeredModel, task: Task, batch: Batch, weights: Sequence[float], *, cosine_weight: float = 1.0
) -> Tensor:
    """loss(readout(h^L), y) + β Σ λ_l (1 - cos(h^l, h^L))."""
    states = list(model.states(model.embed(batch.inputs)))
    *inner, last = (model.feature(state).float() for state in states)
    loss = task.loss(model, states[-1], batch)
    for weight, feature in zip(weights[:-1], inner, strict=True):
        loss = loss + cosine_weight * weight * task.mean(1 - cosine_similarity(feature, last, dim=-1), batch)
    return loss


def _sampled(
    model: LayeredModel,
    task: Task,
    batch: Batch,
    states: Sequence[State],
    weights: Sequence[float],
    distillation: float,
) -> Tensor:
    """Each token is read at one layer, drawn with probability λ_l: `aligned` in expectation, for one head's work."""
    if batch.chance is None:
        raise ValueError("the sampled estimator needs a batch with `chance`")
    last, hidden, below = states[-1], states[-1].hidden, 0.0
    inner = torch.zeros_like(batch.chance, dtype=torch.bool)
    for weight, state in zip(weights[:-1], states[:-1], strict=True):
        if weight:
            drawn = (batch.chance >= below) & (batch.chance < below + weight)
            hidden, inner, below = torch.where(drawn[..., None], state.hidden, hidden), inner | drawn, below + weight
    if distillation and below:
        batch = _with_teacher(batch, last, distillation * inner)
    return task.loss(model, last.holding(hidden), batch)


def _with_teacher(batch: Batch, teacher: State, share: Tensor) -> Batch:
    softening = replace(batch.softening, teacher=teacher.holding(teacher.hidden.detach()), teacher_share=share)
    return replace(batch, softening=softening)
