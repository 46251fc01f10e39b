"""What the families that read images share."""

from collections.abc import Sequence

from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.layered import Inputs, LayeredModel, State

_NARROW = 8


class ImageModel(LayeredModel):
    """Its network takes the pixels alone."""

    head: Sequence[str] = ("head",)
    classifiers: Sequence[str] = ("head",)

    def embed(self, inputs: Inputs) -> State:
        return State(self.network.embed(inputs["pixels"]))

    def feature(self, state: State) -> Tensor:
        return self.mean(state)

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["pixels"])
        return logits


class Cnn(ImageModel):
    shared_readout = False

    def block(self, layer: int, state: State) -> State:
        return super().block(layer, state.holding(safely_laid_out(state.hidden)))


def safely_laid_out(maps: Tensor) -> Tensor:
    """With AVX2, torch 2.14 corrupts memory in the backward pass of a strided 1 × 1 convolution of 2 to 7 channels
    that are stored last, as they are after a grey image."""
    return maps.contiguous() if maps.is_cpu and maps.shape[1] < _NARROW else maps


def check_width(width: object) -> float:
    """`args.width` means the same to every CNN, so that one axis serves them all."""
    if isinstance(width, bool) or not isinstance(width, int | float) or width < 1 / 32:
        raise InputError(f"`args.width` multiplies the channels, and must be at least 1/32, not {width!r}")
    return width


def convolution(before: int, after: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    """As in a ResNet."""
    layer = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer
