"""Two frozen networks run side by side on the same rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from lamina.errors import InputError
from lamina.models.layered import LayeredModel, State
from lamina.tasks.scoring import Tally
from lamina.tasks.task import Batch, Task

PairedBatch = tuple[Batch, Batch]
"""The same rows, as the bottom and as the top take them."""


@dataclass(frozen=True)
class Pair:
    """Both in evaluation mode."""

    bottom: LayeredModel
    top: LayeredModel

    def __post_init__(self) -> None:
        if self.bottom.depth != self.top.depth:
            depths = f"{self.bottom.depth} and {self.top.depth}"
            raise InputError(f"networks of {depths} layers cannot be stitched layer for layer; pair equal depths")

    def states(self, batch: PairedBatch) -> Iterator[tuple[int, State, State]]:
        """Each layer from 1, with the bottom's and the top's state there. One pass of each serves all cuts."""
        below = self.bottom.states(self.bottom.embed(batch[0].inputs))
        above = self.top.states(self.top.embed(batch[1].inputs))
        for layer, (source, target) in enumerate(zip(below, above, strict=True), start=1):
            if source.hidden.shape[:-1] != target.hidden.shape[:-1]:
                tokens = f"{source.hidden.shape[1]} and {target.hidden.shape[1]}"
                raise InputError(f"networks with {tokens} tokens cannot be stitched token for token")
            yield layer, source, target


@torch.no_grad()
def stitched_errors(
    pair: Pair, stitchers: Mapping[int, nn.Module], task: Task, batches: Iterable[PairedBatch]
) -> tuple[NDArray[np.float64], float]:
    """The error when the bottom's layer l feeds the top's block l + 1, for each l; and the top's own error."""
    tally = Tally(task)
    for batch in batches:
        scores = []
        for layer, source, target in pair.states(batch):
            stitched = pair.top.advance(target.holding(stitchers[layer](source.hidden)), after=layer)
            scores.append(task.score(pair.top, stitched, batch[1]))
        tally.add(batch[1], [*scores, task.score(pair.top, target, batch[1])])
    errors = 1 - tally.metrics()["accuracy"]
    return errors[:-1], float(errors[-1])
