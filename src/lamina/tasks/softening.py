"""Targets that are more than a label: label smoothing, mixup and distillation."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lamina.models.layered import LayeredModel, State


@dataclass(frozen=True)
class Softening:
    """What a task's `loss` blends with the labels. Tensors have the labels' shape. Scores are never softened."""

    smoothing: float = 0.0
    other_labels: Tensor | None = None
    """Those of the images that were mixed in."""
    other_share: float = 0.0
    teacher: State | None = None
    """The layer whose prediction is a target too. No gradient flows into it."""
    teacher_share: Tensor | None = None


@torch.no_grad()
def teaching(model: LayeredModel, teacher: State) -> Tensor:
    """The teacher's readout."""
    # Autocast would keep the weights that it casts here, which have no gradient, and hand them to the pupils.
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        return model.readout(teacher).float()
    finally:
        torch.set_autocast_cache_enabled(cached)


def taught(losses: Tensor, logits: Tensor, teacher_logits: Tensor, share: Tensor) -> Tensor:
    """Each sample's loss, with `share` of its target moved from the label to the teacher's probabilities."""
    to_teacher = cross_entropy(logits.float(), teacher_logits.softmax(dim=-1), reduction="none")
    return torch.lerp(losses, to_teacher, share)
