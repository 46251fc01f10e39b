"""The interface through which training, caching and stitching see a task."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.models.build import Network
from lamina.models.layered import Inputs, LayeredModel, State

Scores = Mapping[str, NDArray[Any]]
"""What a task's `score` gave, for all layers and samples: each `[layers, samples]`."""


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    labels: Tensor
    sample_ids: Indices

    def to(self, device: torch.device) -> "Batch":
        return Batch(
            {name: value.to(device) for name, value in self.inputs.items()}, self.labels.to(device), self.sample_ids
        )


class Examples(Protocol):
    """A split as one network takes it."""

    def __len__(self) -> int: ...

    def batch(self, rows: Indices) -> Batch: ...


class Task(Protocol):
    def examples(self, split: PreparedSplit, network: Network) -> Examples: ...

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        """The mean loss of the readout at this layer."""

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        """The readout at this layer, as a few numbers for each sample. They are cached beside the features."""

    def metrics(self, scores: Scores, labels: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        """Each metric by layer."""


def in_order(examples: Examples, batch_size: int, rows: Indices | None = None) -> Iterator[Batch]:
    """All rows, or the given ones, each once."""
    rows = np.arange(len(examples)) if rows is None else rows
    return (examples.batch(rows[start : start + batch_size]) for start in range(0, len(rows), batch_size))
