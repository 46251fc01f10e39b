"""One class for each row."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lamina.models.layered import LayeredModel, State
from lamina.tasks.softening import taught, teaching
from lamina.tasks.task import Batch, Task


class Classification(Task):
    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        logits, soft = model.readout(state).float(), batch.softening
        if soft.other_labels is None and soft.teacher is None:
            return cross_entropy(logits, batch.labels, label_smoothing=soft.smoothing)
        losses = cross_entropy(logits, batch.labels, label_smoothing=soft.smoothing, reduction="none")
        if soft.other_labels is not None:
            others = cross_entropy(logits, soft.other_labels, label_smoothing=soft.smoothing, reduction="none")
            losses = torch.lerp(losses, others, soft.other_share)
        if soft.teacher is not None and soft.teacher_share is not None:
            losses = taught(losses, logits, teaching(model, soft.teacher), soft.teacher_share)
        return losses.mean()

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        return score_logits(model.readout(state), batch.labels)


def score_logits(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """`[samples, classes]` to the prediction, its loss, and three measures of how sure it is."""
    log_p = logits.float().log_softmax(dim=-1)
    p = log_p.exp()
    top = p.topk(min(2, p.shape[-1])).values
    return {
        "prediction": logits.argmax(dim=-1),
        "loss": -log_p.gather(-1, labels[:, None])[:, 0],
        "confidence": top[:, 0],
        "margin": top[:, 0] - top[:, 1:].sum(dim=-1),
        "entropy": -torch.nansum(p.mul_(log_p), dim=-1),
    }
