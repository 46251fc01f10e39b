"""The five-layer Myrtle CNN, as Nakkiran et al. (2019) simplified it: four convolutions and a linear head.

`args.width` multiplies its 64, 128, 256 and 512 channels. The first convolution is layer 0.
"""

import itertools
from collections import OrderedDict

from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.layered import State
from lamina.models.network import Blueprint, Network, from_scratch
from lamina.models.vision import Cnn, check_width

SMALLEST_SIDE = 8
"""Three blocks each halve the map."""


class Myrtle(Cnn):
    def feature(self, state: State) -> Tensor:
        return state.hidden.amax(dim=(2, 3))


def myrtle(channels: int, outputs: int, *, width: float = 1) -> nn.Module:
    widths = [round(64 * check_width(width)) * 2**stage for stage in range(4)]
    blocks = (nn.Sequential(*_convolution(*pair), nn.MaxPool2d(2)) for pair in itertools.pairwise(widths))
    parts: dict[str, nn.Module] = {
        "embed": nn.Sequential(*_convolution(channels, widths[0])),
        "blocks": nn.Sequential(*blocks),
        "pool": nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten()),
        "head": nn.Linear(widths[-1], outputs),
    }
    return nn.Sequential(OrderedDict(parts))


def _convolution(before: int, after: int) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]


def build(blueprint: Blueprint) -> Network:
    shape, images = blueprint.shape, from_scratch(blueprint)
    if min(images.size) < SMALLEST_SIDE:
        raise InputError(
            f"the Myrtle CNN needs images of at least {SMALLEST_SIDE} pixels a side; set `preprocess.size`"
        )
    return Network(Myrtle(myrtle(shape.channels, len(shape.outputs), **blueprint.args)), images, shape)
