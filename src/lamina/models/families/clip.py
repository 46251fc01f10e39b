"""CLIP. A run studies one tower, `args.tower`: `image` (the default) or `text`. The other runs whole, as its head.

On image-text pairs the readout is the unit vector in the space that the towers share. On labelled images it is the
zero-shot logits, against a prompt for each class.
"""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lamina.errors import InputError
from lamina.models.classes import in_words
from lamina.models.hf import HfModel, configured, load_network, load_tokenizer
from lamina.models.hf_images import load_preprocess
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network

DEFAULT_PROMPT = "a photo of a {}."
_PROMPTS_AT_ONCE = 128


class Tower(HfModel):
    auto_class, has_classes = "AutoModel", False
    projection: str

    @property
    def scale(self) -> Tensor:
        """What turns a cosine into a logit."""
        scale: Tensor = self.network.logit_scale.exp()
        return scale

    def readout(self, state: State) -> Tensor:
        return normalize(self.network.get_submodule(self.projection)(super().readout(state)), dim=-1)

    def whole_image(self, inputs: Inputs) -> Tensor:
        output = self.network.get_image_features(inputs["pixels"], interpolate_pos_encoding=True)
        return normalize(output.pooler_output, dim=-1)

    def whole_text(self, inputs: Inputs) -> Tensor:
        output = self.network.get_text_features(inputs["tokens"], attention_mask=inputs["mask"].long())
        return normalize(output.pooler_output, dim=-1)


class ImageTower(Tower):
    blocks_at = "vision_model.encoder.layers"
    final_norms = ("vision_model.post_layernorm",)
    projection = "visual_projection"
    prefix_tokens = 1

    def embed(self, inputs: Inputs) -> State:
        tower = self.network.vision_model
        hidden = tower.pre_layrnorm(tower.embeddings(inputs["pixels"], interpolate_pos_encoding=True))
        return State(hidden, {"partner": self.whole_text(inputs)} if "tokens" in inputs else {})

    def block(self, layer: int, state: State) -> State:
        return state.holding(self.blocks[layer - 1](state.hidden, None))

    def own_output(self, inputs: Inputs) -> Tensor:
        return self.whole_image(inputs)


class TextTower(Tower):
    blocks_at = "text_model.encoder.layers"
    final_norms = ("text_model.final_layer_norm",)
    projection = "text_projection"

    def embed(self, inputs: Inputs) -> State:
        tower, tokens = self.network.text_model, inputs["tokens"]
        # Early configurations give a wrong id, 2, for the end of text; there it is the highest token.
        end = (tokens if tower.eos_token_id == 2 else (tokens == tower.eos_token_id).int()).argmax(dim=1)
        context = {"mask": inputs["mask"], "content": inputs["content"], "end": end}
        partner = {"partner": self.whole_image(inputs)} if "pixels" in inputs else {}
        return State(tower.embeddings(input_ids=tokens), context | partner)

    def block(self, layer: int, state: State) -> State:
        return state.holding(self.blocks[layer - 1](state.hidden, None, is_causal=True))

    def feature(self, state: State) -> Tensor:
        return state.at(state.context["end"])

    def own_output(self, inputs: Inputs) -> Tensor:
        return self.whole_text(inputs)


class ZeroShot(ImageTower):
    prompts: Inputs
    _classes: Tensor | None = None
    """The prompts' vectors. They are kept only in evaluation mode, where the weights stand still."""
    _made_for: tuple[torch.device, torch.dtype] | None = None

    def train(self, mode: bool = True) -> Self:
        self._classes = None
        return super().train(mode)

    def embed(self, inputs: Inputs) -> State:
        pixels = inputs["pixels"]
        if self.training or self._classes is None or self._made_for != (pixels.device, pixels.dtype):
            self._made_for = (pixels.device, pixels.dtype)
            pieces = {name: value.to(pixels.device).split(_PROMPTS_AT_ONCE) for name, value in self.prompts.items()}
            batches = (dict(zip(pieces, parts, strict=True)) for parts in zip(*pieces.values(), strict=True))
            with torch.set_grad_enabled(self.training and torch.is_grad_enabled()):
                self._classes = torch.cat([self.whole_text(batch) for batch in batches])
        return super().embed({"pixels": pixels})

    def readout(self, state: State) -> Tensor:
        if self._classes is None:
            raise RuntimeError("the state is from before the model's mode was set; embed the batch again")
        return self.scale * super().readout(state) @ self._classes.T

    def own_output(self, inputs: Inputs) -> Tensor:
        tokens, mask = (self.prompts[name].to(inputs["pixels"].device) for name in ("tokens", "mask"))
        output = self.network(tokens, inputs["pixels"], mask.long(), interpolate_pos_encoding=True)
        logits: Tensor = output.logits_per_image
        return logits


def build(blueprint: Blueprint) -> Network:
    args, zero_shot = blueprint.args, blueprint.shape.traits.has_classes
    towers: dict[Any, type[Tower]] = {"image": ZeroShot} if zero_shot else {"image": ImageTower, "text": TextTower}
    if (tower := args.pop("tower", "image")) not in towers:
        raise InputError(f"`args.tower` is {tower!r}; for {blueprint.shape.task}, choose from: {', '.join(towers)}")
    config = configured(blueprint, args)
    tokenizer = load_tokenizer(blueprint, config.text_config.max_position_embeddings, config.text_config.vocab_size)
    preprocess = load_preprocess(blueprint, config.vision_config)
    network = load_network(towers[tower], blueprint, config, preprocess, tokenizer)
    if not zero_shot:
        return network
    names = [in_words(name) for name in blueprint.shape.classes]
    prompt = blueprint.settings.preprocess.prompt
    if all(name.isdecimal() for name in names) and not prompt and blueprint.settings.head != "new":
        raise InputError(
            "zero-shot classification needs the classes' names, and these are numbers; name them in the data, "
            "give a `preprocess.prompt` that suits numbers, or set `head: new` for geometry and probes"
        )
    prompt = prompt or DEFAULT_PROMPT
    network.model.prompts = tokenizer([prompt.replace("{}", name) for name in names])  # type: ignore[assignment]
    return replace(network, note=f"Classes are prompted as “{prompt}”")
