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

OTHER_TOKENS = "models that tokenise the text differently cannot be stitched; pair models with one tokenizer"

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
        if "tokens" in batch[1].inputs and not torch.equal(_real(batch[0]), _real(batch[1])):
            raise InputError(OTHER_TOKENS)
        below = self.bottom.states(self.bottom.embed(batch[0].inputs))
        above = self.top.states(self.top.embed(batch[1].inputs))
        for layer, (source, target) in enumerate(zip(below, above, strict=True), start=1):
            if _layout(source) != _layout(target):
                layouts = f"{_layout(source)} and {_layout(target)} at layer {layer}"
                raise InputError(f"networks with {layouts} cannot be stitched position for position")
            yield layer, source, target


def _real(batch: Batch) -> torch.Tensor:
    return batch.inputs["tokens"].masked_fill(~batch.inputs["mask"], -1)


def _layout(state: State) -> str:
    if state.hidden.ndim == 4:
        return f"{state.hidden.shape[2]} × {state.hidden.shape[3]} maps"
    return f"{state.hidden.shape[1]} tokens" if state.hidden.ndim == 3 else "one vector"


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
    errors = task.error(tally.metrics())
    return errors[:-1], float(errors[-1])
