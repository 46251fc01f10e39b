"""The Llama layout, which SmolLM2 and TinyLlama also have."""

from typing import Any

from lamina.models.decoder import Decoder, places_of, text_context
from lamina.models.layered import Inputs, State


class Llama(Decoder):
    blocks_at = "layers"
    final_norms = ("model.norm",)
    adapter_sites = ("self_attn.o_proj", "mlp.down_proj")

    def embed(self, inputs: Inputs) -> State:
        hidden = self.body.embed_tokens(inputs["tokens"])
        cos, sin = (part.expand(len(hidden), -1, -1) for part in self.body.rotary_emb(hidden, places_of(inputs)))
        return State(hidden, {**text_context(inputs), "cos": cos, "sin": sin})

    def block(self, layer: int, state: State, **caching: Any) -> State:
        rotation = state.context["cos"], state.context["sin"]
        return state.holding(self.blocks[layer - 1](state.hidden, position_embeddings=rotation, **caching))


build = Llama.build
