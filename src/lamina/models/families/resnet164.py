"""The pre-activation bottleneck ResNet for CIFAR (He et al. 2016, "Identity Mappings in Deep Residual Networks").

`args` takes `blocks`, the number in each of the three stages, which makes 9 · blocks + 2 layers of weights; and
`width`, which multiplies every layer's channels. A layer is a residual block.
"""

from collections import OrderedDict

from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.layered import State
from lamina.models.network import Blueprint, Network, from_scratch
from lamina.models.vision import Cnn, check_width, convolution

EXPANSION = 4


class Bottleneck(nn.Module):
    """x + f(relu(norm(x))). Where the shape changes, the shortcut is a projection of relu(norm(x))."""

    def __init__(self, before: int, inner: int, stride: int) -> None:
        super().__init__()
        after = EXPANSION * inner
        self.activation = _activation(before)
        self.residual = nn.Sequential(
            convolution(before, inner, 1),
            _activation(inner),
            convolution(inner, inner, 3, stride),
            _activation(inner),
            convolution(inner, after, 1),
        )
        self.projection = convolution(before, after, 1, stride) if (before, stride) != (after, 1) else None

    def forward(self, hidden: Tensor) -> Tensor:
        active = self.activation(hidden)
        update: Tensor = self.residual(active)
        return update + (hidden if self.projection is None else self.projection(active))


class PreActivationResNet(Cnn):
    final_norms = ("norm",)

    def readout(self, state: State) -> Tensor:
        net = self.network
        logits: Tensor = net.head(net.pool(net.norm(state.hidden)))
        return logits


def resnet(channels: int, outputs: int, *, blocks: int = 18, width: float = 1) -> nn.Module:
    if type(blocks) is not int or blocks < 1:
        raise InputError(f"`args.blocks` counts the blocks of each stage, and must be at least 1, not {blocks!r}")
    stem = before = max(1, round(16 * check_width(width)))
    stack = nn.Sequential()
    for stage in range(3):
        for place in range(blocks):
            stack.append(Bottleneck(before, stem * 2**stage, stride=2 if stage and not place else 1))
            before = EXPANSION * stem * 2**stage
    parts: dict[str, nn.Module] = {
        "embed": convolution(channels, stem, 3),
        "blocks": stack,
        "norm": nn.BatchNorm2d(before),
        "pool": nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        "head": nn.Linear(before, outputs),
    }
    return nn.Sequential(OrderedDict(parts))


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def build(blueprint: Blueprint) -> Network:
    shape = blueprint.shape
    network = resnet(shape.channels, len(shape.outputs), **blueprint.args)
    return Network(PreActivationResNet(network), from_scratch(blueprint), shape)
