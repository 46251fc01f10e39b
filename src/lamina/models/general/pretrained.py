"""Any architecture of transformers: the class that holds its head for a task, and which of its modules that head is."""

import contextlib
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lamina.models.general.stack import find_blocks
from lamina.models.general.traced import Traced
from lamina.models.general.with_head import has_decoder, text_config, with_head
from lamina.models.hf import HfModel, load_network
from lamina.models.model_classes import class_for, from_config
from lamina.models.network import Blueprint, Network
from lamina.models.preprocess import Preprocess
from lamina.models.state_dicts import is_under
from lamina.models.tokens import Tokenizer

_OFF = {"use_cache": False, "output_router_logits": False}
_OTHER_TASKS = (
    "AutoModel",
    "AutoModelForPreTraining",
    "AutoModelForCausalLM",
    "AutoModelForMaskedLM",
    "AutoModelForSeq2SeqLM",
    "AutoModelForSequenceClassification",
    "AutoModelForTokenClassification",
    "AutoModelForMaskedImageModeling",
    "AutoModelForCTC",
)


class Pretrained(Traced, HfModel):
    def __init__(self, network: Any) -> None:
        super().__init__(network)
        blocks = find_blocks(network, self.stated_depth)
        parts = {name: part for name, part in network.named_children() if next(part.parameters(), None) is not None}
        self.head = [name for name in parts if not any(is_under(block, [name]) for block in blocks)]
        # Some bodies end in a dense layer for the classifier alone, which other tasks' checkpoints lack.
        pooler = getattr(self.body, "pooler", None)
        if self.body is not network and isinstance(pooler, nn.Module) and list(pooler.parameters()):
            self.head.insert(0, f"{network.base_model_prefix}.pooler")
        named = [(name, part) for name, part in network.named_modules() if is_under(name, self.head)]
        linears = [(name, part) for name, part in named if isinstance(part, nn.Linear)] if self.has_classes else []
        self.classifiers = [
            name
            for name, part in linears
            if part.out_features == network.config.num_labels
            and (part.in_features != part.out_features or name == linears[-1][0])
        ]

    @classmethod
    def load(
        cls, blueprint: Blueprint, config: Any, preprocess: Preprocess | None = None, tokenizer: Tokenizer | None = None
    ) -> Network:
        for part in (config, text_config(config)):
            # A block that is dropped at random would leave its layer undefined.
            for key in [key for key, value in vars(part).items() if "layerdrop" in key and value]:
                setattr(part, key, 0.0)
        network = load_network(cls, blueprint, config, preprocess, tokenizer)
        network.model.learn(network.example(), blueprint.name)  # type: ignore[operator]
        return network

    @classmethod
    def make(cls, config: Any, **options: Any) -> Self:
        """An architecture with no class for the task gets a linear head; so does an encoder without its decoder."""
        if cls.has_classes and (has_decoder(config) or not class_for(config, cls.auto_class)):
            return cls(with_head(config, cls.reads)._from_config(config, **options))
        return super().make(config, **options)

    @property
    def stated_depth(self) -> int | None:
        return getattr(self.blocks_config, "num_hidden_layers", None)

    @property
    def blocks_config(self) -> Any:
        return text_config(self.network.config)

    @functools.cached_property
    def other_heads(self) -> Sequence[str]:  # type: ignore[override]
        """The modules that the architecture's classes for other tasks have, and this one has not."""
        config, prefix, found = self.network.config, f"{self.network.base_model_prefix}.", set()
        own = {name.removeprefix(prefix) for name, _ in self.network.named_modules()}
        own |= {name.removeprefix(prefix) for name in self.network.state_dict()}
        for auto in _OTHER_TASKS:
            # Not every class takes every configuration.
            with contextlib.suppress(Exception), torch.device("meta"):
                other = from_config(type(config).from_dict(config.to_dict()), auto)
                for parts in (name.removeprefix(prefix).split(".") for name in other.state_dict()):
                    holders = (".".join(parts[: count + 1]) for count in range(len(parts)))
                    found.add(next((holder for holder in holders if holder not in own), ""))
        return sorted(name for name in found if name and not any(map(str.isdigit, name.split("."))))

    def takes(self, argument: str) -> bool:
        """A class with a head may name only some arguments, and hand the others on to its body."""
        own = _parameters(self.network.__class__)
        hands_on = any(one.kind is one.VAR_KEYWORD for one in own.values())
        return argument in own or (hands_on and argument in _parameters(self.body.__class__))

    def call(self, arguments: Mapping[str, Any]) -> Tensor:
        off = {key: value for key, value in _OFF.items() if self.takes(key)}
        output = self.network(**{**off, **arguments})
        logits: Tensor = output.logits if hasattr(output, "logits") else output[0]
        return logits


@functools.cache
def _parameters(kind: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(kind.forward).parameters
