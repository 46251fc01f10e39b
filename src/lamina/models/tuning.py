"""Training only a part of a network, and storing only that part."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from lamina.errors import InputError
from lamina.models.layered import LayeredModel, frozen_norms
from lamina.models.network import Network
from lamina.models.state_dicts import is_under


@dataclass(frozen=True)
class Tuning:
    """The readout and blocks `bottom` to `top` train, and the embedding does not. Blocks above `head` are dropped."""

    bottom: int
    top: int
    head: int
    adapters: int | None = None
    """The width of their bottleneck. With them, of a block's own weights only the norms train."""

    @property
    def layers(self) -> range:
        return range(self.bottom, self.top + 1)


class Adapter(nn.Module):
    """x + W_up gelu(W_down x) (Houlsby et al. 2019). `up` starts at zero, so at first it changes nothing."""

    def __init__(self, width: int, bottleneck: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, bottleneck), nn.Linear(bottleneck, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, hidden: Tensor) -> Tensor:
        update: Tensor = self.up(gelu(self.down(hidden)))
        return hidden + update

    def follow(self, site: nn.Module, given: object, output: Tensor) -> Tensor:
        """A forward hook. It is a method so that a deep copy of the model calls the copy's own adapter."""
        adapted: Tensor = self(output)
        return adapted


def reshape(network: Network, tuning: Tuning) -> None:
    """Drop blocks and add adapters, in place."""
    model = network.model
    if tuning.head < model.depth:
        if not model.shared_readout:
            raise InputError("the model's head fits only its last layer; end `train.layers` with `last`")
        model.keep(range(1, tuning.head + 1))
    if not tuning.adapters:
        return
    if not model.adapter_sites:
        raise InputError(
            "the model has no `adapter_sites`, after a plain attention and feed-forward; remove `train.adapters`"
        )
    with torch.no_grad():
        width = model.embed(network.example()).hidden.shape[-1]
    # Through hooks, so that the library's model keeps its weights' names, and its own forward pass has them too.
    for layer in tuning.layers:
        adapters = [Adapter(width, tuning.adapters) for _ in model.adapter_sites]
        model.adapters[str(layer)] = nn.ModuleList(adapters)
        for site, adapter in zip(model.adapter_sites, adapters, strict=True):
            model.blocks[layer - 1].get_submodule(site).register_forward_hook(adapter.follow)


def freeze(model: LayeredModel, tuning: Tuning) -> None:
    """Autograd records nothing until it meets a weight that trains, so there is no backward pass below `bottom`."""
    named = list(model.network.named_parameters(remove_duplicate=False))
    # A head that is tied to the embedding stays frozen with it.
    body = {parameter for name, parameter in named if not is_under(name, (*model.head, *model.final_norms))}
    parts = [part for layer in tuning.layers for part in model.blocks[layer - 1].modules()]
    if tuning.adapters:  # Each library has its own classes for norms.
        parts = [part for part in parts if "Norm" in type(part).__name__]
    frozen = body - {parameter for part in parts for parameter in part.parameters(recurse=False)}
    for parameter in frozen:
        parameter.requires_grad_(False)


def changing(model: nn.Module) -> dict[str, Tensor]:
    """All of a model that training changes."""
    fixed = {buffer for norm in frozen_norms(model) for buffer in norm.buffers()}
    buffers = {name: buffer for name, buffer in model.named_buffers() if buffer not in fixed}
    return {name: p for name, p in model.named_parameters() if p.requires_grad} | buffers


def copy_changing(model: nn.Module) -> dict[str, Tensor]:
    """On the host."""
    return {name: value.detach().to("cpu", copy=True) for name, value in changing(model).items()}


@torch.no_grad()
def load_changing(model: nn.Module, values: dict[str, Tensor]) -> None:
    for name, tensor in changing(model).items():
        tensor.copy_(values[name])
