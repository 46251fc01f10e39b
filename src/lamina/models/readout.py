"""Reading an inner layer through the head."""

import contextlib
from dataclasses import dataclass

from torch import Tensor

from lamina.models.layered import LayeredModel, State


@dataclass(frozen=True)
class Readout:
    """The logits of a layer, as the run's cache scored them."""

    model: LayeredModel
    norm: bool = True
    """As in `run.cache`."""
    next_token: bool = False
    """For a language model: those of each row's last token alone."""

    def __call__(self, layer: int, state: State) -> Tensor:
        state = state.holding(state.last()) if self.next_token else state
        with contextlib.nullcontext() if self.norm or layer == self.model.depth else self.model.without_final_norm():
            return self.model.readout(state)
