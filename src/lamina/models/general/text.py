"""Models of text, with each head that a task may need."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from lamina.errors import InputError
from lamina.models.general.checks import agree
from lamina.models.general.pretrained import Pretrained
from lamina.models.general.traced import Reads, Recording
from lamina.models.general.wiring import UnsupportedError
from lamina.models.general.with_head import has_decoder, text_config, with_head
from lamina.models.hf import configured, load_tokenizer
from lamina.models.layered import Inputs, State
from lamina.models.model_classes import class_for
from lamina.models.network import Blueprint, Network
from lamina.models.tokens import Tokenizer

_LONGEST = 2**17
"""For a model that states no limit."""


class Text(Pretrained):
    """A classifier of whole texts."""

    auto_class = "AutoModelForSequenceClassification"
    masked = True
    """False for a causal model. Padding is on the right, where it never looks."""

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        given = {"input_ids": inputs["tokens"]}
        if self.masked and "mask" in inputs:
            given["attention_mask"] = inputs["mask"].long()
        segments = getattr(self.network.config, "type_vocab_size", 0)
        if segments > 1 and "segments" in inputs and self.takes("token_type_ids"):
            given["token_type_ids"] = inputs["segments"].clamp(max=segments - 1)
        return given

    def run(self, inputs: Inputs) -> Tensor:
        return self.call(self.arguments(inputs))

    def adapt(self, one: Inputs) -> None:
        tokens, width = one["tokens"].shape[1], self.wiring.shapes[0][-1]
        if set(self.wiring.shapes) != {(tokens, width)}:
            raise UnsupportedError("its layers do not hold one vector for each token")
        if self.reads != "each" and self.has_classes:
            self.reads = self._read_positions(self.embed(one))

    def _read_positions(self, state: State) -> Reads:
        hidden = torch.randn_like(state.hidden)
        whole = super().readout(state.holding(hidden))
        places: dict[Reads, int] = {"first": 0, "last": -1}
        for reads, place in places.items():
            others = torch.randn_like(hidden)
            others[:, place] = hidden[:, place]
            if agree(super().readout(state.holding(others)), whole):
                return reads
        return "mean"

    def embed(self, inputs: Inputs) -> State:
        state = super().embed(inputs)
        if state.hidden.shape[:2] != inputs["tokens"].shape:
            length = inputs["tokens"].shape[1]
            raise InputError(f"'{self.title}' adds positions to a text of {length} tokens; lower `max_length`")
        return state

    def feature(self, state: State) -> Tensor:
        """A head that takes the mean takes it over the special tokens too."""
        if self.reads == "mean":
            return self.mean(State(state.hidden, {"content": state.context["mask"]}))
        return super().feature(state)

    def readout(self, state: State) -> Tensor:
        """A head that reads single tokens gets each as a text of its own, so the state may have any shape."""
        if self.reads == "mean":
            return super().readout(state)
        read = self.feature(state)
        hidden = read.reshape(-1, 1, read.shape[-1])
        with self._on_lone_tokens():
            logits = self.finish({"tokens": hidden.new_zeros(len(hidden), 1, dtype=torch.long)}, hidden, {})
        return logits.reshape(*read.shape[:-1], logits.shape[-1])

    def classifier_inputs(self, state: State) -> list[Tensor]:
        places = self.feature(state).shape[:-1]
        return [read.reshape(*places, -1) for read in super().classifier_inputs(state)]

    @contextlib.contextmanager
    def _on_lone_tokens(self) -> Iterator[None]:
        """The embedding is thrown away, so it draws no random numbers. A batch needs some id for padding."""
        front = (part for name in self.wiring.front for part in self.network.get_submodule(name).modules())
        config = self.blocks_config
        with contextlib.ExitStack() as restore:
            for part in (part for part in front if part.training):
                restore.callback(vars(part).update, training=True)
                vars(part)["training"] = False
            if self.classifiers and getattr(config, "pad_token_id", 0) is None:
                restore.callback(setattr, config, "pad_token_id", None)
                config.pad_token_id = 0
            yield

    def longest(self) -> int | None:
        """The most tokens that it takes. Some count their positions from just after the padding token's id."""
        config, words = self.blocks_config, self.network.get_input_embeddings()
        stated = (getattr(config, key, None) or 0 for key in ("max_position_embeddings", "n_positions", "max_seq_len"))
        longest = next((value for value in stated if value > 0), None)
        for name, part in self.network.named_modules():
            if "position" in name and isinstance(part, nn.Embedding) and part is not words and longest:
                return longest if part.padding_idx is None else longest - max(2, part.padding_idx + 1)
        return longest


class LastToken(Text):
    """A language model as a classifier."""

    reads: Reads = "last"

    def adapt(self, one: Inputs) -> None:
        """Some models of this layout are set to read both ways."""
        super().adapt(one)
        start = {name: value[:, :2] for name, value in one.items()}
        alone, whole = (self.advance(self.embed(inputs)).hidden[:, :2] for inputs in (start, one))
        if agree(alone, whole):
            self.masked = False

    def own_output(self, inputs: Inputs) -> Tensor:
        # One text at a time: in a batch the library finds the last token by the padding's id, which may not exist.
        texts = (tokens[mask][None] for tokens, mask in zip(inputs["tokens"], inputs["mask"], strict=True))
        return torch.cat([self.run({"tokens": text}) for text in texts])

    @torch.no_grad()
    def agree_on_padding(self, tokenizer: Tokenizer) -> Tokenizer:
        """For the library, which reads a text at its last token that does not have the padding's id."""
        tokenizer = tokenizer.with_own_padding()
        if tokenizer.vocabulary > (known := self.blocks_config.vocab_size):
            self.network.resize_token_embeddings(tokenizer.vocabulary, mean_resizing=False).weight[known:] = 0
        self.blocks_config.pad_token_id = tokenizer.library.pad_token_id
        return tokenizer


class NextToken(Text):
    """A language model. Inputs that hold `places`, `[1, tokens]`, continue a text whose start is in a KV cache."""

    auto_class = "AutoModelForCausalLM"
    reads: Reads = "each"
    has_classes = masked = False

    def record(self, inputs: Inputs, run: Any = None) -> Recording:
        if "places" not in inputs:
            return super().record(inputs)
        from transformers import DynamicCache

        # Masks and positions need only the cache's length, and the real one's layers may differ in that.
        past, seen = DynamicCache(), int(inputs["places"][0, 0])
        past.update(*torch.zeros(2, 1, 1, seen, 1, device=inputs["places"].device), 0)
        caching = {"use_cache": True, "cache" if self.takes("cache") else "past_key_values": past}
        recording = super().record(inputs, lambda inputs: self.call(self.arguments(inputs) | caching))
        recording.past = past
        return recording

    def cached_block(self, layer: int, state: State, cache: Any) -> State:
        """As `block`, for tokens without padding that follow those in the library's KV cache, which they then join."""
        recording = self.recording_of(state, self.blocks[layer - 1])
        return self.block(layer, replace(state, context=recording), (recording.past, cache))

    def own_greedy(self, prompt: Tensor, length: int, stop: int | None = None) -> list[int]:
        """The library's greedy continuation of `[tokens]`, without the model's own stops and penalties."""
        from transformers import GenerationConfig

        net, own = self.network, self.network.generation_config
        net.generation_config = GenerationConfig(
            do_sample=False, max_new_tokens=length, use_cache=True, eos_token_id=stop
        )
        try:
            tokens = net.generate(prompt[None], attention_mask=torch.ones_like(prompt)[None])
        finally:
            net.generation_config = own
        return list(tokens[0, len(prompt) :].tolist())


class Tagger(Text):
    """A classifier of each token."""

    auto_class = "AutoModelForTokenClassification"
    reads: Reads = "each"

    @classmethod
    def make(cls, config: Any, **options: Any) -> Self:
        own = _without_decoder(cls.auto_class, config)
        return cls(own._from_config(config, **options)) if own else super().make(config, **options)


class Embedder(Text):
    """A body alone. Its `own_pooling`, which it gets once it is built, makes one vector of the library's output."""

    auto_class = "AutoModel"
    has_classes = False

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        # No embedding reads it, and other tasks' checkpoints lack it.
        self.head = [name for name in self.head if name == "pooler"]

    @classmethod
    def make(cls, config: Any, **options: Any) -> Self:
        """An encoder without its decoder, in the class that sentence-transformers gives it if there is one."""
        if not has_decoder(config):
            return super().make(config, **options)
        own = _without_decoder("AutoModelForTextEncoding", config) or with_head(config, None)
        return cls(own._from_config(config, **options))

    def run(self, inputs: Inputs) -> Tensor:
        tokens = super().run(inputs)
        return tokens if self.own_pooling is None else self.own_pooling(State(tokens, inputs))


def _without_decoder(auto_class: str, config: Any) -> Any:
    """The library's class for the encoder of T5 or a relative. Those with a configuration in parts need a decoder."""
    return class_for(config, auto_class) if has_decoder(config) and not config.sub_configs else None


ENCODER_HEADS: dict[str, type[Text]] = {"row": Text, "word": Tagger, "embedding": Embedder}
DECODER_HEADS = ENCODER_HEADS | {"row": LastToken, "next-token": NextToken}
"""By `Traits.head`."""


def encoder(blueprint: Blueprint) -> Network:
    return _build(ENCODER_HEADS[blueprint.shape.traits.head], blueprint)


def decoder(blueprint: Blueprint) -> Network:
    return _build(DECODER_HEADS[blueprint.shape.traits.head], blueprint)


def _build(kind: type[Text], blueprint: Blueprint) -> Network:
    config = configured(blueprint)
    tokenizer = load_tokenizer(blueprint, _LONGEST, text_config(config).vocab_size)
    network = kind.load(blueprint, config, tokenizer=tokenizer)
    longest = network.model.longest() or min(tokenizer.library.model_max_length, _LONGEST)  # type: ignore[operator]
    return replace(network, tokenizer=replace(tokenizer, longest=longest))
