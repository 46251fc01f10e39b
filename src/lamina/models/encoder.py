"""What the text encoders share. Their blocks end in a norm, so they have no final one."""

from collections.abc import Sequence

from torch import Tensor

from lamina.models.hf import HfModel, configured, load_network, load_tokenizer
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class TextEncoder(HfModel):
    auto_class = "AutoModelForSequenceClassification"
    blocks_at = "encoder.layer"
    adapter_sites: Sequence[str] = ("attention.output.dense", "output.dense")
    unused_positions = 0

    @classmethod
    def build(cls, blueprint: Blueprint) -> Network:
        config = configured(blueprint)
        tokenizer = load_tokenizer(blueprint, config.max_position_embeddings - cls.unused_positions, config.vocab_size)
        return load_network(cls, blueprint, config, tokenizer=tokenizer)

    def arguments(self, inputs: Inputs) -> dict[str, Tensor]:
        """What the library's embedding takes."""
        return {"input_ids": inputs["tokens"]}

    def embed(self, inputs: Inputs) -> State:
        return State(self.body.embeddings(**self.arguments(inputs)), {key: inputs[key] for key in ("mask", "content")})

    def block(self, layer: int, state: State) -> State:
        return state.holding(self.blocks[layer - 1](state.hidden, state.context["mask"][:, None, None, :]))

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(**self.arguments(inputs), attention_mask=inputs["mask"].long()).logits
        return logits
