"""From a run's settings to the part of its model that trains."""

import torch

from lamina.models.network import Network
from lamina.models.tuning import Tuning, freeze, reshape
from lamina.study.schema.train import Train
from lamina.study.schema.tuning import span_of


class OutsideError(Exception):
    """The strategy falls outside the model. That is a result, since `best` is not known beforehand."""


def tuning_of(settings: Train, depth: int, best: int | None = None) -> Tuning | None:
    """None if all trains, the embedding too."""
    if (frozen := settings.frozen_layers) is not None:
        if frozen > depth:
            raise OutsideError(f"`frozen_layers` is {frozen}, and the model has {depth} layers")
        if frozen + (last := settings.frozen_last) > depth:
            raise OutsideError(f"`frozen_layers` and `frozen_last` come to {frozen + last} of {depth} layers")
        return Tuning(frozen + 1, depth - last, depth)
    span = span_of(settings.layers, depth, best)
    if not 1 <= span.bottom <= span.top <= span.head <= depth:
        written = f"[{', '.join(map(str, settings.layers))}]"
        raise OutsideError(f"`layers` {written} comes to {tuple(span)}, which is no range of a model of {depth} layers")
    if span == (1, depth, depth) and not settings.adapters:
        return None
    return Tuning(*span, settings.adapters.width if settings.adapters else None)


def prepare(network: Network, tuning: Tuning, seed: int) -> None:
    """In place, on the CPU."""
    torch.manual_seed(seed)
    reshape(network, tuning)
    freeze(network.model, tuning)
