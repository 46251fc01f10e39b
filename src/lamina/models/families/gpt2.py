"""GPT-2 and DistilGPT2."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from lamina.models.decoder import build_decoder, places_of, text_context
from lamina.models.hf import HfModel
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class Gpt2(HfModel):
    final_norms = ("transformer.ln_f",)
    adapter_sites = ("attn.c_proj", "mlp.c_proj")

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return list(self.body.h)

    def embed(self, inputs: Inputs) -> State:
        body = self.body
        return State(body.drop(body.wte(inputs["tokens"]) + body.wpe(places_of(inputs))), text_context(inputs))

    def block(self, layer: int, state: State, **caching: Any) -> State:
        return state.holding(self.blocks[layer - 1](state.hidden, **caching))


def build(blueprint: Blueprint) -> Network:
    return build_decoder(Gpt2, blueprint)
