"""Running a network with one block left out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lamina.models.layered import LayeredModel
from lamina.tasks.scoring import stack_layers
from lamina.tasks.task import Batch, Scores, Task


@torch.no_grad()
def scores_without_each_block(
    model: LayeredModel, task: Task, batches: Iterable[Batch]
) -> tuple[dict[int, Scores], NDArray[Any]]:
    """The last layer's scores when block l passes its input on unchanged, for each l that keeps the shape; and labels.

    The blocks below l run once for all l.
    """
    parts: dict[int, list[Scores]] = {}
    labels = []
    for batch in batches:
        labels.append(task.samples(batch)[1])
        state = model.embed(batch.inputs)
        for layer in range(1, model.depth + 1):
            # A copy, since a block may work in place.
            given = state.hidden.clone()
            state = model.block(layer, state)
            if given.shape == state.hidden.shape:
                last = model.advance(state.holding(given), after=layer)
                parts.setdefault(layer, []).append(stack_layers([task.score(model, last, batch)]))
    return {layer: _joined(scores) for layer, scores in parts.items()}, np.concatenate(labels)


def _joined(parts: list[Scores]) -> Scores:
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
