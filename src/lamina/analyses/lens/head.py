"""The model's readout in two halves, with the place for a translator between them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from lamina.errors import InputError
from lamina.models.layered import LayeredModel, State
from lamina.models.precision import exactly
from lamina.tasks.task import Batch, Task

_IMPOSSIBLE = -30.0
"""Log-probabilities below this are all alike."""


@dataclass(frozen=True)
class Head:
    model: LayeredModel
    pool: Callable[[State, Batch], Tensor]
    """A layer as `[samples, width]`."""
    finish: Callable[[Tensor], Tensor]
    """From the last layer's `[samples, width]` to logits."""
    like: Tensor
    """Some features of the last layer, with the type and the device that `finish` takes."""

    @torch.no_grad()
    def features(self, batch: Batch) -> Tensor:
        """`[layers, samples, width]`, in float32."""
        states = self.model.states(self.model.embed(batch.inputs))
        # Copied at once, since a later block may work in place.
        found = torch.stack([self.pool(one, batch).to(self.like.device, torch.float32, copy=True) for one in states])
        if not found.isfinite().all():
            raise FloatingPointError("the model gives features that are not finite; check its weights")
        return found

    def log_p(self, features: Tensor) -> Tensor:
        return self.finish(features.to(self.like)).to(self.like.device, torch.float32).log_softmax(dim=-1)

    def ignores_scale(self) -> bool:
        """As a head does that starts with a norm."""
        return self.agrees(self.log_p(4 * self.like), 0.02)

    def agrees(self, log_p: Tensor, tolerance: float) -> bool:
        """With its own reading of `like`."""
        own, other = (values.clamp(min=_IMPOSSIBLE) for values in (self.log_p(self.like), log_p))
        return bool((own - other).abs().max() <= tolerance * (own.max() - own.min()))


@torch.no_grad()
def head_of(model: LayeredModel, task: Task, batch: Batch) -> Head:
    """The translator comes as early as it can: before the final norm, if one vector decides the prediction."""
    if task.traits.scores_each_token:
        return next(_candidates(model, task, batch))
    with exactly(model):
        own = model(batch.inputs).float().log_softmax(dim=-1)
        place = next((at for at, head in enumerate(_candidates(model, task, batch)) if head.agrees(own, 1e-3)), None)
    if place is None:
        raise InputError(
            "`analyses.lens` needs a head that reads one vector for each row, and this does not; remove it"
        )
    return next(islice(_candidates(model, task, batch), place, None))


def _candidates(model: LayeredModel, task: Task, batch: Batch) -> Iterator[Head]:
    last = model.advance(model.embed(batch.inputs))

    def pooled(state: State, batch: Batch) -> Tensor:
        return task.features(model, state, batch, "readout")

    def at_every_position(features: Tensor) -> Tensor:
        state = last.rows(torch.zeros(len(features), dtype=torch.long))
        spread = features[..., None, None] if state.hidden.ndim == 4 else features[:, None]
        return model.readout(state.holding(state.hidden.copy_(spread) if state.hidden.ndim > 2 else features))

    def classifier_inputs(state: State, _: Batch) -> Tensor:
        return torch.cat(model.classifier_inputs(state), dim=1)

    def classified(features: Tensor) -> Tensor:
        parts = features.split([linear.in_features for linear in model.linears], dim=1)
        logits = (linear(part.to(linear.weight)) for linear, part in zip(model.linears, parts, strict=True))
        return torch.stack(list(logits)).float().mean(dim=0)

    like = pooled(last, batch)
    if task.traits.scores_each_token:
        yield Head(model, pooled, lambda rows: model.readout(State(rows, layer=model.depth)), like[:8])
    elif like.shape[1] == last.positions.shape[2]:
        yield Head(model, pooled, at_every_position, like)
    if model.classifiers:
        yield Head(model, classifier_inputs, classified, classifier_inputs(last, batch))
