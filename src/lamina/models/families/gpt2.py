"""GPT-2 and DistilGPT2."""

from typing import Any

from lamina.models.decoder import Decoder, places_of, text_context
from lamina.models.layered import Inputs, State


class Gpt2(Decoder):
    blocks_at = "h"
    final_norms = ("transformer.ln_f",)
    adapter_sites = ("attn.c_proj", "mlp.c_proj")

    def embed(self, inputs: Inputs) -> State:
        body = self.body
        return State(body.drop(body.wte(inputs["tokens"]) + body.wpe(places_of(inputs))), text_context(inputs))

    def block(self, layer: int, state: State, **caching: Any) -> State:
        return state.holding(self.blocks[layer - 1](state.hidden, **caching))


build = Gpt2.build
