"""The interface through which training, caching and stitching see a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.tasks.ahead import ahead
from lamina.tasks.examples import Batch, Examples, SplitExamples

__all__ = ["Batch", "Examples", "Metrics", "Scores", "Task", "in_order"]

Scores = Mapping[str, NDArray[Any]]
"""What a task's `score` gave, for all layers and samples: each `[layers, samples, ...]`."""
Metrics = dict[str, NDArray[np.float64]]
"""Each `[layers]`."""


class Task(ABC):
    """A sample is what one prediction is about: a row, or for a language model a token."""

    unit = "share"
    """That of `error`."""
    merit: str | None = None
    """The metric by which `train.keep: best` chooses; higher is better. None leaves it to the loss."""
    scored_alone = False
    """Whether a row's scores would depend on the others in its batch, so that each must go through alone."""

    @abstractmethod
    def examples(self, split: PreparedSplit, network: Network) -> SplitExamples: ...

    @abstractmethod
    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        """The mean loss of the readout at this layer, against the labels as the batch softens them."""

    def count(self, batch: Batch) -> int:
        """How many samples `loss` is the mean of."""
        return len(batch.sample_ids)

    def mean(self, values: Tensor, batch: Batch) -> Tensor:
        """Over the samples, of one number for each of the model's features."""
        return values.mean()

    @abstractmethod
    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        """The readout at this layer, as a few numbers for each sample. They are cached beside the features."""

    @abstractmethod
    def metrics(self, scores: Scores, labels: NDArray[Any]) -> Metrics:
        """Each metric by layer."""

    def further_metrics(
        self, scores: Scores, labels: NDArray[Any], classes: int, asked: Sequence[str], positive: int = 1
    ) -> Metrics:
        """Those that depend on the number of classes, or on the data set's `metrics` and `positive`."""
        return {}

    def error(self, metrics: Metrics) -> NDArray[np.float64]:
        """What a stitching penalty is a difference of."""
        if "accuracy" not in metrics:
            raise InputError("stitching has no penalty for this task")
        return 1 - metrics["accuracy"]

    def samples(self, batch: Batch) -> tuple[Indices, NDArray[Any]]:
        """The ids and labels of the samples that `score` is about."""
        return batch.sample_ids, batch.labels.cpu().numpy()

    def features(self, model: LayeredModel, state: State, batch: Batch, pooling: str) -> Tensor:
        """What is cached of this layer: `[rows of the cache, width]`."""
        return model.pool(state, pooling)

    def columns(self, model: LayeredModel, batch: Batch) -> dict[str, NDArray[Any]]:
        """What is cached beside `features`."""
        return dict(zip(("sample_id", "label"), self.samples(batch), strict=True))


def in_order(examples: Examples, batch_size: int, rows: Indices | None = None, threads: int = 1) -> Iterator[Batch]:
    """All rows, or the given ones, each once."""
    rows = np.arange(len(examples)) if rows is None else rows
    return ahead(examples.batch, (rows[at : at + batch_size] for at in range(0, len(rows), batch_size)), threads)
