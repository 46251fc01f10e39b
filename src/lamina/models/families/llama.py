"""The Llama layout, which SmolLM2 and TinyLlama also have."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from lamina.models.decoder import build_decoder, places_of, text_context
from lamina.models.hf import HfModel
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class Llama(HfModel):
    final_norms = ("model.norm",)
    adapter_sites = ("self_attn.o_proj", "mlp.down_proj")

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return list(self.body.layers)

    def embed(self, inputs: Inputs) -> State:
        hidden = self.body.embed_tokens(inputs["tokens"])
        places = places_of(inputs)
        cos, sin = (part.expand(len(hidden), -1, -1) for part in self.body.rotary_emb(hidden, places))
        return State(hidden, {**text_context(inputs), "cos": cos, "sin": sin})

    def block(self, layer: int, state: State, **caching: Any) -> State:
        rotation = state.context["cos"], state.context["sin"]
        return state.holding(self.blocks[layer - 1](state.hidden, position_embeddings=rotation, **caching))


def build(blueprint: Blueprint) -> Network:
    return build_decoder(Llama, blueprint)
