"""One class for each row."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.models.build import Network
from lamina.models.layered import LayeredModel, State
from lamina.tasks.task import Batch, Examples, Scores


class ImageExamples:
    def __init__(self, split: PreparedSplit, network: Network) -> None:
        if split.summary.classes != network.shape.classes:
            raise InputError(f"the model's classes {network.shape.classes} are not the data's, {split.summary.classes}")
        self._split = split
        self._preprocess = network.preprocess
        self._labels = torch.tensor(split.column("label"))
        self._ids = split.column("sample_id")

    def __len__(self) -> int:
        return len(self._split)

    def batch(self, rows: Indices) -> Batch:
        return Batch(self._preprocess(self._split.images(rows)), self._labels[torch.tensor(rows)], self._ids[rows])


class ImageClassification:
    def examples(self, split: PreparedSplit, network: Network) -> Examples:
        return ImageExamples(split, network)

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        return cross_entropy(model.readout(state), batch.labels)

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        return score_logits(model.readout(state), batch.labels)

    def metrics(self, scores: Scores, labels: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        return {
            "accuracy": (scores["prediction"] == labels).mean(axis=1),
            "loss": scores["loss"].mean(axis=1, dtype=np.float64),
        }


IMAGE_CLASSIFICATION = ImageClassification()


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
        "entropy": torch.special.entr(p).sum(dim=-1),
    }
