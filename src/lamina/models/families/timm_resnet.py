"""timm's ResNets. A layer is a residual block.

Beside timm's own, `args` takes `width`, which multiplies every layer's channels, and `stem`: `cifar` is one 3 × 3
convolution with no stride or pooling, and `imagenet` the architecture's own.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network
from lamina.models.timm_library import TimmModel, as_network, create, input_size
from lamina.models.vision import Cnn, check_width, convolution

SMALL_IMAGE = 64
"""From scratch, images of up to this side get the CIFAR stem."""


class TimmResNet(Cnn, TimmModel):
    head = classifiers = ("fc",)

    @property
    def blocks(self) -> Sequence[nn.Module]:
        net = self.network
        return [*net.layer1, *net.layer2, *net.layer3, *net.layer4]

    def embed(self, inputs: Inputs) -> State:
        net = self.network
        return State(net.maxpool(net.act1(net.bn1(net.conv1(inputs["pixels"])))))

    def readout(self, state: State) -> Tensor:
        logits: Tensor = self.network.forward_head(state.hidden)
        return logits


def build(blueprint: Blueprint) -> Network:
    settings, args, size = blueprint.settings, blueprint.args, input_size(blueprint)
    small = not settings.published and size is not None and max(size) <= SMALL_IMAGE
    stem, width = args.pop("stem", "cifar" if small else "imagenet"), check_width(args.pop("width", 1))
    if stem not in ("cifar", "imagenet"):
        raise InputError(f"`args.stem` is {stem!r}; choose from: cifar, imagenet")
    if blueprint.fetch and (stem, width) != ("imagenet", 1):
        raise InputError("published weights fit neither another `stem` nor another `width`; set `pretrained: false`")
    network = create(blueprint, args) if width == 1 else _widened(blueprint, args, width)
    if stem == "cifar":
        network.conv1, network.maxpool = convolution(network.in_chans, network.bn1.num_features, 3), nn.Identity()
    height, side = size or network.pretrained_cfg["input_size"][1:]
    return as_network(TimmResNet(network), blueprint, (height, side), network.in_chans)


def _widened(blueprint: Blueprint, args: dict[str, Any], width: float) -> Any:
    with torch.device("meta"):
        plain = create(blueprint, args)
    channels = [2 * round(count * width / 2) for count in args.get("channels", (64, 128, 256, 512))]
    args = args | {"channels": channels, "stem_width": round(plain.bn1.num_features * width / 2)}
    if isinstance(plain.conv1, nn.Sequential):
        return create(blueprint, args)
    # timm lets only a deep stem have another width, so one is asked for and then swapped for the plain kind.
    network = create(blueprint, args | {"stem_type": "deep"})
    network.conv1 = convolution(network.in_chans, network.bn1.num_features, 7, stride=2)
    return network
