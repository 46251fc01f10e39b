"""The interface through which training, caching and stitching see a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.inputs.kind import in_batches
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.tasks.ahead import ahead
from lamina.tasks.examples import Batch, Examples, SplitExamples
from lamina.tasks.metrics import Metrics, Scores
from lamina.tasks.rows import RowExamples
from lamina.traits import Traits

__all__ = ["Batch", "Examples", "Metrics", "Scores", "Task", "at_once", "in_order", "on_device"]


class Task(ABC):
    """A sample is what one prediction is about: a row, a word, or for a language model a token."""

    scored_alone = False
    """Whether a row's scores would depend on the others in its batch, so that each must go through alone."""

    examples: Callable[[PreparedSplit, Network], SplitExamples] = RowExamples

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.unit = "share" if traits.higher_is_better else "nats"
        """That of `error`."""

    @abstractmethod
    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        """The mean loss of the readout at this layer, against the labels as the batch softens them."""

    def count(self, batch: Batch) -> int:
        """How many samples `loss` is the mean of."""
        return len(batch.sample_ids)

    def mean(self, values: Tensor, batch: Batch) -> Tensor:
        """Over the samples, of one number for each of the model's features."""
        return values.mean()

    def of_samples(self, values: Tensor, batch: Batch) -> Tensor:
        """Of what the classifier reads or gives, the part that is about the samples: `[samples, ...]`."""
        return values

    @abstractmethod
    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        """The readout at this layer, as a few numbers for each sample. They are cached beside the features."""

    def error(self, metrics: Metrics) -> NDArray[np.float64]:
        """The main metric, turned so that lower is better."""
        main = metrics[self.traits.main_of(metrics)]
        return 1 - main if self.traits.higher_is_better else main

    def samples(self, batch: Batch) -> tuple[Indices, NDArray[Any]]:
        """The ids and labels of the samples that `score` is about."""
        return batch.sample_ids, batch.labels.cpu().numpy()

    def features(self, model: LayeredModel, state: State, batch: Batch, pooling: str) -> Tensor:
        """What is cached of this layer: `[rows of the cache, width]`."""
        return model.pool(state, pooling)

    def columns(self, model: LayeredModel, batch: Batch) -> dict[str, NDArray[Any]]:
        """What is cached beside `features`."""
        return dict(zip(("sample_id", "label"), self.samples(batch), strict=True))


def on_device(
    examples: Examples, batches: Iterable[Indices], device: torch.device, threads: int = 1
) -> Iterator[Batch]:
    """`threads` workers make the batches ahead."""
    return (batch.to(device) for batch in ahead(lambda rows: examples.batch(rows).bound_for(device), batches, threads))


def in_order(
    examples: Examples, batch_size: int, device: torch.device, rows: Indices | None = None, threads: int = 1
) -> Iterator[Batch]:
    """All rows, or the given ones, each once."""
    rows = np.arange(len(examples)) if rows is None else rows
    return on_device(examples, chain.from_iterable(in_batches(rows, at_once(examples, batch_size))), device, threads)


def at_once(examples: Examples, rows: int) -> int:
    """How many of so many rows may go through the model together."""
    return min(rows, getattr(examples, "most_rows", None) or rows)
