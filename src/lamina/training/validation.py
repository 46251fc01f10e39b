"""Every layer's metrics on held-out rows, as training goes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from lamina.models.layered import LayeredModel
from lamina.tasks.scoring import Tally, tally_layers
from lamina.tasks.task import Examples, Task, in_order
from lamina.training.host import Host


def validate(model: LayeredModel, task: Task, examples: Examples, batch_size: int, host: Host) -> dict[str, float]:
    """The team shares the rows out, with none repeated to even the shares."""
    team, batch_size = host.team, 1 if task.scored_alone else batch_size
    device: torch.device = next(model.parameters()).device
    rows = np.array_split(np.arange(len(examples)), team.size)[team.rank]
    model.eval()
    tally = tally_layers(model, task, in_order(examples, batch_size, device, rows, host.threads))
    model.train()
    metrics = Tally.joined(team.gather(tally)).metrics()
    curves = {f"validation/{name}": float(values[-1]) for name, values in metrics.items()}
    for name, values in metrics.items():
        by_layer = zip(model.readout_layers, values, strict=True)
        curves |= {f"validation_by_layer/{name}/{layer:02}": float(value) for layer, value in by_layer}
    return curves


def best_step(curves: Sequence[tuple[int, Mapping[str, float]]], task: Task) -> int | None:
    """That of the validation with the last layer's best main metric, and among equals its lowest loss."""

    def badness(values: Mapping[str, float]) -> list[float]:
        name = task.traits.main_of([key.removeprefix("validation/") for key in values])
        main = values[f"validation/{name}"] * (-1 if task.traits.higher_is_better else 1)
        return [math.inf if math.isnan(value) else value for value in (main, values["validation/loss"])]

    ranked = [(badness(values), step) for step, values in curves if "validation/loss" in values]
    return min(ranked)[1] if ranked else None
