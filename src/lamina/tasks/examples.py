"""A split as one network takes it, and how its rows are put into batches for inference."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lamina.data.cuts import stratified_order
from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.models.layered import Inputs
from lamina.models.network import Network
from lamina.tasks.softening import Softening

GPU_BATCH_SCALE = 8


@dataclass(frozen=True)
class Batch:
    """Each part's first dimension is the rows."""

    inputs: Inputs
    labels: Tensor
    sample_ids: Indices
    softening: Softening = field(default_factory=Softening)
    chance: Tensor | None = None
    """A uniform number for each label, where layers are sampled. Training adds these two on the device."""
    finish: tuple[Callable[[Inputs], Inputs], ...] = ()
    """What `to` has still to do to the inputs. Until then, pixels have 8 bits."""

    def to(self, device: torch.device) -> "Batch":
        """Ready for a model on that device."""
        moved = self.map(lambda tensor: to_device(tensor, device))
        inputs = moved.inputs
        for finish in self.finish:
            inputs = finish(inputs)
        return replace(moved, inputs=inputs, finish=())

    def bound_for(self, device: torch.device) -> "Batch":
        """Pinned for a GPU by the thread that made it, so that the one that drives the GPU copies nothing."""
        return self.map(Tensor.pin_memory) if device.type == "cuda" and self.labels.is_cpu else self

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        inputs = {name: change(value) for name, value in self.inputs.items()}
        return replace(self, inputs=inputs, labels=change(self.labels))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU joins its queue and the host goes on."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Examples(Protocol):
    """All that training needs."""

    def __len__(self) -> int: ...

    def batch(self, rows: Indices) -> Batch: ...


class SplitExamples(ABC):
    """`batch` may be called from several threads at once."""

    labels: Tensor
    """One for each row, where the task has such."""
    most_rows: int | None = None
    """As `Input.most_rows`."""

    def __init__(self, split: PreparedSplit, network: Network) -> None:
        if split.summary.classes != network.shape.classes:
            raise InputError(f"the model's classes {network.shape.classes} are not the data's, {split.summary.classes}")
        self.split = split
        self.ids: Indices = split.column("sample_id")
        self.rows: Indices = np.arange(len(split))
        """Those that inference goes through."""
        self.name = split.rows_id
        """Equal for two networks only if a sample id means the same sample to both."""

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def batch(self, rows: Indices) -> Batch: ...

    @abstractmethod
    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        """`rows` as batches of a size that suits a CPU, times `scale`. Rows are out of order only within a group."""

    @property
    def samples(self) -> int:
        """How many there are in `rows`."""
        return len(self.rows)

    def for_training(self) -> Self:
        """As `Input.for_training`."""
        return self

    def narrowed(self, max_rows: int | None, skip_first: int = 0) -> Self:
        """As the options of `run.cache` with these names ask."""
        return self.subset(max_rows)

    def subset(self, max_rows: int | None) -> Self:
        """With `rows` cut to a stratified subset, which is the same for every network and holds every smaller one."""
        return self.among(self.rows[stratified_order(self.strata()[self.rows])[:max_rows]] if max_rows else self.rows)

    def among(self, rows: Indices) -> Self:
        narrow = copy.copy(self)
        narrow.rows = np.sort(rows)
        return narrow

    def strata(self) -> NDArray[Any]:
        """What subsets keep in proportion. A language model's windows are not the split's rows, and have none."""
        return self.split.strata() if len(self.split) == len(self) else np.zeros(len(self))
