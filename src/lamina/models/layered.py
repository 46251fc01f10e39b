"""The one interface through which training, caching and stitching see a network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from lamina.errors import InputError

Inputs = Mapping[str, Tensor]
"""A batch as the network takes it. Each tensor's first dimension is the rows."""


@dataclass(frozen=True)
class State:
    """A batch between two blocks."""

    hidden: Tensor
    context: Mapping[str, Tensor] = field(default_factory=dict)
    """What blocks need beside `hidden`, such as a mask. Each tensor's first dimension is the rows."""

    def rows(self, index: Tensor) -> "State":
        return State(self.hidden[index], {name: value[index] for name, value in self.context.items()})

    def holding(self, hidden: Tensor) -> "State":
        return replace(self, hidden=hidden)


class LayeredModel(nn.Module, ABC):
    """`embed`, then blocks 1 to L, then a readout that can follow any block. Layer l is the output of block l."""

    network: nn.Module
    """The library's own model. Its state dict is what a run stores."""

    @property
    @abstractmethod
    def depth(self) -> int: ...

    @abstractmethod
    def embed(self, inputs: Inputs) -> State:
        """Layer 0."""

    @abstractmethod
    def block(self, layer: int, state: State) -> State:
        """From layer `layer - 1` to layer `layer`."""

    @abstractmethod
    def feature(self, state: State) -> Tensor:
        """`[rows, width]`: what feeds the prediction, before any final norm."""

    @abstractmethod
    def readout(self, state: State) -> Tensor:
        """Logits: pooling, the final norm and the head."""

    @abstractmethod
    def own_output(self, inputs: Inputs) -> Tensor:
        """The logits of the library's own forward pass."""

    def states(self, state: State, after: int = 0, until: int | None = None) -> Iterator[State]:
        """Given layer `after`, each later layer up to `until`, or the last."""
        for layer in range(after + 1, (self.depth if until is None else until) + 1):
            state = self.block(layer, state)
            yield state

    def advance(self, state: State, after: int = 0, until: int | None = None) -> State:
        """The last of `states`, or `state` itself if the range is empty."""
        for later in self.states(state, after, until):
            state = later
        return state

    def forward(self, inputs: Inputs) -> Tensor:
        return self.readout(self.advance(self.embed(inputs)))


@torch.no_grad()
def check_layering(model: LayeredModel, inputs: Inputs, name: str) -> None:
    """Refuse a model whose blocks and readout do not add up to its own forward pass. Leaves it in evaluation mode."""
    model.eval()
    ours, theirs = model(inputs), model.own_output(inputs)
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs, rtol=1e-4, atol=1e-4 * float(theirs.abs().max())):
        raise InputError(f"'{name}' is not supported: run block by block, it does not give its own output")
