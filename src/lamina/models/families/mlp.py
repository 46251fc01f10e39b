"""A plain multi-layer perceptron on an image's pixels. `args` takes `depth`, `width` and `skip`."""

from collections import OrderedDict

from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network, from_scratch
from lamina.models.vision import ImageModel


class Block(nn.Module):
    """x + W relu(norm(x)), or without `skip` the second term alone. The two have the same weights from one seed."""

    def __init__(self, width: int, skip: bool) -> None:
        super().__init__()
        self.norm, self.linear, self.skip = nn.LayerNorm(width), nn.Linear(width, width), skip

    def forward(self, hidden: Tensor) -> Tensor:
        update: Tensor = self.linear(self.norm(hidden).relu())
        return hidden + update if self.skip else update


class Mlp(ImageModel):
    final_norms = ("norm",)

    def embed(self, inputs: Inputs) -> State:
        return State(self.network.embed(self.network.flatten(inputs["pixels"])))

    def feature(self, state: State) -> Tensor:
        return state.hidden


def perceptron(inputs: int, outputs: int, *, depth: int = 6, width: int = 256, skip: bool = True) -> nn.Module:
    if depth < 1 or width < 1 or not isinstance(skip, bool):
        raise InputError("an MLP's `depth` and `width` must be at least 1, and `skip` true or false")
    parts: dict[str, nn.Module] = {
        "flatten": nn.Flatten(),
        "embed": nn.Linear(inputs, width),
        "blocks": nn.Sequential(*(Block(width, skip) for _ in range(depth))),
        "norm": nn.LayerNorm(width),
        "head": nn.Linear(width, outputs),
    }
    return nn.Sequential(OrderedDict(parts))


def build(blueprint: Blueprint) -> Network:
    shape, images = blueprint.shape, from_scratch(blueprint)
    network = perceptron(images.size[0] * images.size[1] * shape.channels, len(shape.outputs), **blueprint.args)
    return Network(Mlp(network), images, shape)
