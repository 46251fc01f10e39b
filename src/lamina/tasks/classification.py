"""One class for each row."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from lamina.data.prepared import PreparedSplit
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.tasks.examples import SplitExamples
from lamina.tasks.rows import row_examples
from lamina.tasks.softening import taught, teaching
from lamina.tasks.task import Batch, Metrics, Scores, Task


class Classification(Task):
    merit = "accuracy"

    def examples(self, split: PreparedSplit, network: Network) -> SplitExamples:
        return row_examples(split, network)

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        logits, soft = model.readout(state), batch.softening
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

    def metrics(self, scores: Scores, labels: NDArray[Any]) -> Metrics:
        return accuracy_and_loss(scores, labels)

    def further_metrics(
        self, scores: Scores, labels: NDArray[Any], classes: int, asked: Sequence[str], positive: int = 1
    ) -> Metrics:
        formulas: dict[str, Callable[..., float]] = {
            "f1": functools.partial(f1, positive=positive),
            "matthews": matthews,
        }
        return {
            name: np.array([formulas[name](predictions, labels, classes) for predictions in scores["prediction"]])
            for name in (formulas if classes == 2 else asked)
        }


IMAGE_CLASSIFICATION = TEXT_CLASSIFICATION = Classification()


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


def accuracy_and_loss(scores: Scores, labels: NDArray[Any]) -> Metrics:
    return {
        "accuracy": (scores["prediction"] == labels).mean(axis=1),
        "loss": scores["loss"].mean(axis=1, dtype=np.float64),
    }


def f1(predictions: NDArray[Any], labels: NDArray[Any], classes: int, positive: int = 1) -> float:
    """Of two classes, that of `positive`, as in GLUE. Of more, the mean over those that occur or are predicted."""
    right, predicted, actual = _counts(predictions, labels, classes)
    chosen = np.array([positive]) if classes == 2 else np.arange(classes)
    chosen = chosen[(predicted + actual)[chosen] > 0]
    return float(np.mean(2 * right[chosen] / (predicted + actual)[chosen])) if len(chosen) else np.nan


def matthews(predictions: NDArray[Any], labels: NDArray[Any], classes: int) -> float:
    """Matthews' correlation, for any number of classes. As in GLUE, always predicting one class scores 0."""
    right, predicted, actual = _counts(predictions, labels, classes)
    total = float(len(labels))
    if actual.max() == total:
        return np.nan
    spread = np.sqrt((total**2 - predicted @ predicted) * (total**2 - actual @ actual))
    return float((right.sum() * total - predicted @ actual) / spread) if spread else 0.0


def _counts(predictions: NDArray[Any], labels: NDArray[Any], classes: int) -> list[NDArray[np.float64]]:
    """By class: the right predictions, all predictions, and the labels. A head may have more classes than the data."""
    length = max(classes, int(predictions.max()) + 1)
    parts = labels[predictions == labels], predictions, labels
    return [np.bincount(part, minlength=length).astype(np.float64) for part in parts]
