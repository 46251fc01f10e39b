"""Models of images, from transformers and from timm: with one width, or with stages."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lamina.models.general.checks import agree, refusing
from lamina.models.general.pretrained import Pretrained
from lamina.models.general.traced import Traced
from lamina.models.general.wiring import UnsupportedError
from lamina.models.hf import configured
from lamina.models.hf_images import load_preprocess
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network
from lamina.models.timm_library import TimmModel, as_network, create, input_size
from lamina.models.vision import safely_laid_out

_MOST_PREFIX = 16


class Seeing(Traced):
    """A layer of stages is shown as a map, also where the library holds it with channels last or as tokens."""

    _channels_last = False
    _grids: Sequence[tuple[int, int] | None] = ()
    """By layer, where tokens are shown as a map."""

    def context_of(self, inputs: Inputs) -> Inputs:
        return {"pixels": inputs["pixels"]}

    def adapt(self, one: Inputs) -> None:
        shapes, (height, width) = self.wiring.shapes, one["pixels"].shape[-2:]
        if any(len(shape) not in (2, 3) for shape in shapes):
            raise UnsupportedError("its layers are neither tokens nor maps")
        # The two sides of a map keep the image's proportions.
        errors = [[abs(math.log(a * width / (b * height))) for a, b in (s[:2], s[1:])] for s in shapes if len(s) == 3]
        layouts = {last < first for last, first in errors if abs(last - first) > 0.3}
        if len(layouts) > 1:
            raise UnsupportedError("some of its maps have their channels first, and others last")
        self._channels_last = True in layouts
        if not self.shared_readout:
            self._grids = [_grid(shape[0], height / width) if len(shape) == 2 else None for shape in shapes]
        elif len(shapes[1]) == 2:
            extra = shapes[1][0] - (self.wiring.patches or shapes[1][0])
            self.prefix_tokens = getattr(self.network, "num_prefix_tokens", extra if 0 < extra <= _MOST_PREFIX else 0)
        if self.prefix_tokens and self._singles_out_first(self.embed(one)):
            self.reads = "first"

    def _singles_out_first(self, state: State) -> bool:
        """Whether the head reads the first token, and not as it reads any other. Its weights may all be zero."""
        hidden = torch.randn_like(state.hidden)
        changed, swapped = hidden.clone(), hidden.clone()
        changed[:, 0], swapped[:, [0, -1]] = -hidden[:, 0], hidden[:, [-1, 0]]
        own, *others = (torch.cat(self.classifier_inputs(state.holding(one)), -1) for one in (hidden, changed, swapped))
        return not any(agree(other, own) for other in others)

    def shown(self, hidden: Tensor, layer: int) -> Tensor:
        if self._grids and (grid := self._grids[layer]):
            return torch.unflatten(hidden, 1, grid).permute(0, 3, 1, 2)
        return hidden.permute(0, 3, 1, 2) if self._channels_last and hidden.ndim == 4 else hidden

    def native(self, hidden: Tensor, layer: int) -> Tensor:
        if self._grids and self._grids[layer]:
            return hidden.flatten(2).mT.contiguous()
        if hidden.ndim == 4:
            return hidden.permute(0, 2, 3, 1).contiguous() if self._channels_last else safely_laid_out(hidden)
        return hidden


def _grid(tokens: int, proportion: float) -> tuple[int, int] | None:
    height = round(math.sqrt(tokens * proportion))
    width = round(height / proportion)
    return (height, width) if height * width == tokens else None


class HfImages(Seeing, Pretrained):
    auto_class = "AutoModelForImageClassification"
    saved_as = ("ForImageClassificationWithTeacher",)

    @property
    def blocks_config(self) -> Any:
        return getattr(self.network.config, "vision_config", self.network.config)

    @property
    def stated_depth(self) -> int | None:
        return None if hasattr(self.blocks_config, "depths") else super().stated_depth

    def run(self, inputs: Inputs) -> Tensor:
        pixels, side = inputs["pixels"], getattr(self.blocks_config, "image_size", None)
        resized = side and list(pixels.shape[-2:]) != ([side, side] if isinstance(side, int) else list(side))
        given = {"interpolate_pos_encoding": True} if resized and self.takes("interpolate_pos_encoding") else {}
        return self.call({"pixel_values": pixels, **given})


class TimmImages(Seeing, TimmModel):
    def __init__(self, network: Any) -> None:
        super().__init__(network)
        own, names = network.get_classifier(), {part: name for name, part in network.named_modules()}
        heads = own if isinstance(own, tuple) else (own,)
        linears = [[part for part in head.modules() if isinstance(part, nn.Linear)] for head in heads]
        if not all(linears):
            raise UnsupportedError("its classifier is no linear layer")
        self.head, self.classifiers = [names[head] for head in heads], [names[found[-1]] for found in linears]

    def run(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["pixels"])
        return logits


def from_transformers(blueprint: Blueprint) -> Network:
    config = configured(blueprint)
    return HfImages.load(blueprint, config, load_preprocess(blueprint, getattr(config, "vision_config", config)))


def from_timm(blueprint: Blueprint) -> Network:
    import timm

    about, size = timm.get_pretrained_cfg(blueprint.settings.timm), input_size(blueprint)
    fixed = size and about and about.fixed_input_size
    library = create(blueprint, ({"img_size": tuple(size)} if size and fixed else {}) | blueprint.args)
    side = blueprint.args.get("img_size") or size or library.pretrained_cfg["input_size"][1:]
    height, width = (side, side) if isinstance(side, int) else side
    channels = blueprint.args.get("in_chans", 3 if blueprint.settings.published else blueprint.shape.channels)
    with refusing(blueprint.name):
        model = TimmImages(library)
    network = as_network(model, blueprint, (height, width), channels)
    model.learn(network.example(), blueprint.name)
    return network
