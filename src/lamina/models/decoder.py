"""What the causal language models share, as predictors of the next token and as classifiers of a whole text.

Blocks get no attention mask: padding is on the right, where a causal model never looks.
"""

import torch
from torch import Tensor

from lamina.models.hf import HfModel, configured, load_network, load_tokenizer
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network


class NextToken(HfModel):
    """The readout acts on each token alone, so it takes a state with any leading dimensions."""

    auto_class = "AutoModelForCausalLM"
    head = ("lm_head",)
    other_heads = ("score",)

    @property
    def vocabulary(self) -> int:
        return int(self.network.lm_head.out_features)

    def feature(self, state: State) -> Tensor:
        return state.hidden

    def readout(self, state: State) -> Tensor:
        logits: Tensor = self.network.lm_head(self.network.get_submodule(self.final_norms[0])(state.hidden))
        return logits

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["tokens"], use_cache=False).logits
        return logits


class LastToken(HfModel):
    auto_class = "AutoModelForSequenceClassification"
    head = classifiers = ("score",)
    other_heads = ("lm_head",)

    def feature(self, state: State) -> Tensor:
        return state.last()

    def readout(self, state: State) -> Tensor:
        logits: Tensor = self.network.score(self.network.get_submodule(self.final_norms[0])(state.last()))
        return logits

    def own_output(self, inputs: Inputs) -> Tensor:
        # One text at a time: in a batch the library finds the last token by the padding's id, which may not exist.
        texts = (tokens[mask][None] for tokens, mask in zip(inputs["tokens"], inputs["mask"], strict=True))
        return torch.cat([self.network(text, use_cache=False).logits for text in texts])


def text_context(inputs: Inputs) -> dict[str, Tensor]:
    return {key: inputs[key] for key in ("mask", "content") if key in inputs}


def build_decoder(blueprint: Blueprint, predictor: type[NextToken], classifier: type[LastToken]) -> Network:
    config = configured(blueprint)
    tokenizer = load_tokenizer(blueprint, config.max_position_embeddings, config.vocab_size)
    kind = predictor if blueprint.shape.task == "language-modelling" else classifier
    return load_network(kind, blueprint, config, tokenizer=tokenizer)
