"""What the text encoders share. Their blocks end in a norm, so they have no final one."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from lamina.models.hf import HfModel, configured, load_network, load_tokenizer
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class TextEncoder(HfModel):
    auto_class = "AutoModelForSequenceClassification"
    adapter_sites: Sequence[str] = ("attention.output.dense", "output.dense")
    unused_positions = 0

    @classmethod
    def build(cls, blueprint: Blueprint) -> Network:
        config = configured(blueprint)
        tokenizer = load_tokenizer(blueprint, config.max_position_embeddings - cls.unused_positions, config.vocab_size)
        return load_network(cls, blueprint, config, tokenizer=tokenizer)

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return list(self.body.encoder.layer)

    @abstractmethod
    def arguments(self, inputs: Inputs) -> dict[str, Tensor]:
        """What the library's embedding takes."""

    def embed(self, inputs: Inputs) -> State:
        return State(self.body.embeddings(**self.arguments(inputs)), {key: inputs[key] for key in ("mask", "content")})

    def block(self, layer: int, state: State) -> State:
        return state.holding(self.blocks[layer - 1](state.hidden, state.context["mask"][:, None, None, :]))

    def feature(self, state: State) -> Tensor:
        return state.hidden[:, 0]

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(**self.arguments(inputs), attention_mask=inputs["mask"].long()).logits
        return logits
