"""A sentence-transformers model's own readout: its pooling and later modules, and how it prepares a text."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from lamina.errors import InputError, notify
from lamina.models.layered import State
from lamina.models.network import Blueprint, Network
from lamina.models.tokens import Encoded, Tokenizer
from lamina.models.weight_files import read_folder
from lamina.study.places import Place

TEXT_SETTINGS = (
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_xlm-roberta_config.json",
)
_POOLINGS: dict[str, Any] = {
    "mean": ("mean", "the mean of its tokens, the special ones too"),
    "first": ("cls", "its first token"),
    "last": ("lasttoken", "its last token"),
}


@dataclass(frozen=True)
class SentenceTokenizer(Tokenizer):
    usual: int | None = None
    """Where texts are cut unless the data says otherwise."""
    prompt: str = ""

    def length(self, asked: int | None) -> int:
        return super().length(asked or min(self.usual or self.longest, self.longest))

    def encode(self, texts: Sequence[str], pairs: Sequence[str] | None, max_length: int | None) -> Encoded:
        return super().encode([self.prompt + text for text in texts] if self.prompt else texts, pairs, max_length)

    @property
    def prompt_length(self) -> int:
        """With the special tokens before it."""
        tokens = self.library(self.prompt)["input_ids"] if self.prompt else []
        return len(tokens) - bool(tokens and tokens[-1] in self.library.all_special_ids)


class SentenceReadout(nn.Module):
    def __init__(self, modules: Sequence[nn.Module], prompt_length: int, width: int | None) -> None:
        super().__init__()
        self.steps, self.prompt_length, self.width = nn.Sequential(*modules), prompt_length, width

    def forward(self, state: State) -> Tensor:
        given = {"token_embeddings": state.hidden.float(), "attention_mask": state.context["mask"].long()}
        vectors: Tensor = self.steps(given | {"prompt_length": self.prompt_length})["sentence_embedding"]
        return vectors[:, : self.width]


def with_sentence_readout(network: Network, blueprint: Blueprint, place: Place) -> Network:
    """`place` holds modules.json, whose modules planning has checked."""
    first, *later = place.settings("modules.json")
    about = place.settings("config_sentence_transformers.json") or {}
    text = (place / first["path"]).settings(*TEXT_SETTINGS) or {}
    if network.tokenizer is None:
        return network
    library = copy.deepcopy(network.tokenizer.library)
    if text.get("do_lower_case"):
        from tokenizers import normalizers

        own = library.backend_tokenizer.normalizer
        library.backend_tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *([own] if own else [])])
    tokenizer = SentenceTokenizer(
        **{field.name: getattr(network.tokenizer, field.name) for field in fields(Tokenizer)} | {"library": library},
        usual=text.get("max_seq_length") or library.model_max_length,
        prompt=(about.get("prompts") or {}).get(about.get("default_prompt_name")) or "",
    )
    note = f"Each text follows “{tokenizer.prompt}”." if tokenizer.prompt else ""
    if not blueprint.origin.pooling:
        kinds = [module["type"].rpartition(".")[2] for module in later]
        modules = [_module(kind, place / module["path"], blueprint) for kind, module in zip(kinds, later, strict=True)]
        network.model.own_pooling = SentenceReadout(modules, tokenizer.prompt_length, about.get("truncate_dim"))
        note = f"Read out by its own {', '.join(kinds)}. {note}"
    return replace(network, tokenizer=tokenizer, note=f"{network.note} {note}".strip())


def as_embedder(network: Network, blueprint: Blueprint) -> Network:
    """Its `own_pooling` is then always a `SentenceReadout`, whose `steps` are modules of sentence-transformers."""
    from sentence_transformers.sentence_transformer.modules import Pooling

    origin, model = blueprint.origin, network.model
    if origin.sentences:
        network = with_sentence_readout(network, blueprint, origin.place(*origin.sentences))
    if model.own_pooling is None:
        mode, words = _POOLINGS[origin.pooling or "mean"]
        with torch.no_grad():
            width = model.own_output(network.example()).shape[-1]
        model.own_pooling = SentenceReadout([Pooling(width, mode)], 0, None)
        network = replace(network, note=f"{network.note} A text's embedding is {words}.".strip())
    return network


def forget_pooling(network: Network) -> None:
    """Random weights for the modules that follow the pooling."""
    for part in network.model.own_pooling.modules() if network.model.own_pooling else ():
        if reset := getattr(part, "reset_parameters", None):
            reset()


def tell_body_alone(place: Place) -> None:
    """A classifier reads the transformer's own output, so the modules after the pooling are left out."""
    modules = place.settings("modules.json") or []
    if left := [module["path"] for module in modules if module["type"].endswith(("Dense", "LayerNorm"))]:
        notify(f"the classifier reads the transformer itself, so {', '.join(left)} is not used")


def _module(kind: str, place: Place, blueprint: Blueprint) -> nn.Module:
    from sentence_transformers.sentence_transformer import modules

    if kind in ("Dense", "LayerNorm"):
        if blueprint.settings.weights:
            cure = "save the tuned model with sentence-transformers, and name that folder under `hf`"
            raise InputError(f"`weights` replaces the transformer's, and not those of '{place}'; {cure}")
        read_folder(place)
    try:
        # Normalize has no files, and git keeps no empty folder.
        bare = kind == "Normalize" and not place.has("config.json")
        module: nn.Module = modules.Normalize() if bare else getattr(modules, kind).load(place.name, **place.options)
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"cannot load the {kind} module in '{place}' ({error}); copy or save it again") from error
    return module
