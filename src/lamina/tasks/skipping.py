"""Running a network with one block left out."""

from collections.abc import Iterable

import torch

from lamina.models.layered import LayeredModel
from lamina.tasks.scoring import Tally
from lamina.tasks.task import Batch, Task


@torch.no_grad()
def metrics_without_each_block(
    model: LayeredModel, task: Task, batches: Iterable[Batch]
) -> dict[int, dict[str, float]]:
    """The last layer's metrics when block l passes its input on unchanged, for each l that keeps the shape.

    The blocks below l run once for all l.
    """
    tallies: dict[int, Tally] = {}
    for batch in batches:
        state = model.embed(batch.inputs)
        for layer in range(1, model.depth + 1):
            # A copy, since a block may work in place.
            given = state.hidden.clone()
            state = model.block(layer, state)
            if given.shape == state.hidden.shape:
                last = model.advance(state.holding(given), after=layer)
                tallies.setdefault(layer, Tally(task)).add(batch, [task.score(model, last, batch)])
    return {layer: {name: float(v[0]) for name, v in tally.metrics().items()} for layer, tally in tallies.items()}
