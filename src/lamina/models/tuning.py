"""Training only a part of a network, and storing only that part."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.adapters import add_adapters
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


def reshape(network: Network, tuning: Tuning) -> None:
    """Drop blocks and add adapters, in place."""
    model = network.model
    if tuning.head < model.depth:
        if not model.shared_readout:
            raise InputError("the model's head fits only its last layer; end `train.layers` with `last`")
        model.cut_args = model.cut(tuning.head)
    if tuning.adapters:
        with torch.no_grad():
            width = model.embed(network.example()).hidden.shape[-1]
        add_adapters(model, tuning.layers, width, tuning.adapters)


def freeze(model: LayeredModel, tuning: Tuning) -> None:
    """Autograd records nothing until it meets a weight that trains, so there is no backward pass below `bottom`."""
    blocks = [model.blocks[layer - 1] for layer in tuning.layers]
    parts = [part for block in blocks for part in block.modules() if not tuning.adapters or _is_norm(part)]
    tuned = {*readout_weights(model), *(p for part in parts for p in part.parameters(recurse=False))}
    for parameter in model.network.parameters():
        parameter.requires_grad_(parameter.requires_grad and parameter in tuned)


def readout_weights(model: LayeredModel) -> list[nn.Parameter]:
    """Those of the head and the final norms, without any that is tied to the embedding."""
    named = list(model.network.named_parameters(remove_duplicate=False))
    elsewhere = {parameter for name, parameter in named if not is_under(name, (*model.head, *model.final_norms))}
    return [parameter for _, parameter in named if parameter not in elsewhere]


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


def checksum(tensors: list[Tensor]) -> int:
    """Blind to their names and order, which a library may change."""
    return sum(zlib.crc32(tensor.detach().cpu().contiguous().numpy().data) for tensor in tensors)


def _is_norm(module: nn.Module) -> bool:
    """Each library has its own classes for them."""
    return "Norm" in type(module).__name__
