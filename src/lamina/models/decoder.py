"""What the causal language models share, as predictors of the next token and as classifiers of a whole text.

Blocks get no attention mask: padding is on the right, where a causal model never looks.
"""

from typing import Any

import torch
from torch import Tensor

from lamina.models.hf import HfModel, configured, load_network, load_tokenizer
from lamina.models.layered import Inputs, State
from lamina.models.network import Blueprint, Network
from lamina.models.tokens import Tokenizer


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

    def own_output(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs["tokens"], use_cache=False).logits
        return logits

    def cached_block(self, layer: int, state: State, cache: Any) -> State:
        """As `block`, for tokens without padding that follow those in the library's KV cache, which they then join."""
        new, seen = state.hidden.shape[1], cache.get_seq_length(layer - 1)
        # Without a mask, SDPA takes several queries for the first of the text, and not for its last.
        mask = state.hidden.new_ones(1, 1, new, seen + new, dtype=torch.bool).tril(seen) if seen and new > 1 else None
        return self.block(layer, state, cache=cache, attention_mask=mask)  # type: ignore[call-arg]

    def own_greedy(self, prompt: Tensor, length: int) -> list[int]:
        """The library's greedy continuation of `[tokens]`, without the model's own stops and penalties."""
        from transformers import GenerationConfig

        net, own = self.network, self.network.generation_config
        net.generation_config = GenerationConfig(do_sample=False, max_new_tokens=length, use_cache=True)
        try:
            tokens = net.generate(prompt[None], attention_mask=torch.ones_like(prompt)[None])
        finally:
            net.generation_config = own
        return list(tokens[0, len(prompt) :].tolist())


class LastToken(HfModel):
    auto_class = "AutoModelForSequenceClassification"
    head = classifiers = ("score",)
    other_heads = ("lm_head",)

    def feature(self, state: State) -> Tensor:
        return state.last()

    def own_output(self, inputs: Inputs) -> Tensor:
        # One text at a time: in a batch the library finds the last token by the padding's id, which may not exist.
        texts = (tokens[mask][None] for tokens, mask in zip(inputs["tokens"], inputs["mask"], strict=True))
        return torch.cat([self.network(text, use_cache=False).logits for text in texts])

    @torch.no_grad()
    def agree_on_padding(self, tokenizer: Tokenizer) -> Tokenizer:
        """For the library, which reads a text at its last token that does not have the padding's id."""
        tokenizer = tokenizer.with_own_padding()
        if tokenizer.vocabulary > (known := self.network.config.vocab_size):
            self.network.resize_token_embeddings(tokenizer.vocabulary, mean_resizing=False).weight[known:] = 0
        self.network.config.pad_token_id = tokenizer.library.pad_token_id
        return tokenizer


def places_of(inputs: Inputs) -> Tensor:
    """`[1, tokens]`: where in the text the tokens are. They start it, unless the inputs hold `places`."""
    tokens = inputs["tokens"]
    return inputs["places"] if "places" in inputs else torch.arange(tokens.shape[1], device=tokens.device)[None]


def text_context(inputs: Inputs) -> dict[str, Tensor]:
    return {key: inputs[key] for key in ("mask", "content") if key in inputs}


class Decoder(HfModel):
    """A family has the embedding and the blocks, and gets the head that the task needs."""

    @classmethod
    def build(cls, blueprint: Blueprint) -> Network:
        config = configured(blueprint)
        tokenizer = load_tokenizer(blueprint, config.max_position_embeddings, config.vocab_size)
        head = NextToken if blueprint.shape.traits.predicts_next_token else LastToken
        return load_network(type(cls.__name__, (cls, head), {}), blueprint, config, tokenizer=tokenizer)
