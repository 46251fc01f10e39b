"""A saved folder as someone without lamina loads it, and the check that it gives what lamina measured."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from lamina.errors import InputError
from lamina.export.format import Export
from lamina.export.library import SENTENCES, TIMM, library_of
from lamina.models.layered import Inputs
from lamina.models.network import Network
from lamina.models.precision import HALVES, Widening, exactly
from lamina.models.pruning import same_logits
from lamina.models.waves import Waves

_TEXTS = ("A dog.", "The cat sat on the very good mat, under a tree.", "Naïve  CAFÉ 12 東京 , a bird ran")
_LONG, _NEW_TOKENS = 160, 8
_OF_TEXT = {"input_ids": "tokens", "attention_mask": "mask", "token_type_ids": "segments"}


class Plain(nn.Module):
    """A library's model as a function of the tensors in `ports`, which go by the library's names."""

    def __init__(self, export: Export, model: nn.Module, batch: Inputs) -> None:
        super().__init__()
        self.model, self.library, network = model, library_of(export), export.network
        self.takes_names = bool(export.settings.hf)
        self.halved = network.model.dtype in HALVES
        self.output = "sentence_embedding" if self.library == SENTENCES else "logits"
        if export.headless and self.library != SENTENCES:
            self.output = "features" if self.library == TIMM else "last_hidden_state"
        called = _call_of(network, batch) if export.settings.hf else {}
        self.ports: dict[str, str] = {"pixel_values": "pixels"}
        """For each, the key in lamina's batches."""
        if network.preprocess is None:
            segments = called.get("token_type_ids") is not None
            self.ports = {name: key for name, key in _OF_TEXT.items() if segments or key != "segments"}
        elif "waves" in batch:
            self.ports = {network.model.network.main_input_name: "waves"}
        self.fixed = {name: value for name, value in called.items() if name not in self.ports}
        """Such as the prompts of a zero-shot classifier."""
        if self.library == SENTENCES:
            prompt = getattr(network.tokenizer, "prompt_length", 0)
            self.fixed = {"prompt_length": prompt} if prompt else {}

    def given(self, batch: Inputs) -> list[Tensor]:
        segments = getattr(getattr(self.model, "config", None), "type_vocab_size", 2)
        ready = {key: value.long() if key == "mask" else value for key, value in batch.items()}
        return [ready[key].clamp(max=segments - 1) if key == "segments" else ready[key] for key in self.ports.values()]

    def forward(self, *tensors: Tensor) -> Any:
        with Widening() if self.halved else contextlib.nullcontext():
            return self._output(*tensors)

    def _output(self, *tensors: Tensor) -> Any:
        if not self.takes_names:
            return self.model(*tensors)
        named = dict(zip(self.ports, tensors, strict=True)) | self.fixed
        if self.library == SENTENCES:
            return self.model(named)[self.output][:, : self.model.truncate_dim]
        found = self.model(**named | {"return_dict": True})
        return found[self.output] if self.output in found else found["logits_per_image"]


def _call_of(network: Network, batch: Inputs) -> dict[str, Any]:
    """The arguments with which lamina runs the library's model."""
    called, own = dict[str, Any](), network.model.network

    def note(_: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        called.update(zip(inspect.signature(own.forward).parameters, args, strict=False), **kwargs)

    with own.register_forward_pre_hook(note, with_kwargs=True):
        network.model.own_output(batch)
    return called


def samples(export: Export) -> list[Inputs]:
    """Batches of three rows, one and two. Where rows have lengths, those differ, and the last batch is the longest."""
    network = export.network
    if isinstance(waves := network.preprocess, Waves):
        # A batch's clips are of one length, since padding changes what the library computes.
        noise, short = np.random.default_rng(0), 12 * waves.shortest + 800
        shapes = ((3, 2 * short), (1, short), (2, 3 * short))
        return [waves(list(noise.random(shape, np.float32) - 0.5)) for shape in shapes]
    if network.preprocess is not None or (tokenizer := network.tokenizer) is None:
        example = (network.preprocess or network).example()
        return [{key: value[rows] for key, value in example.items()} for rows in ([0, 1, 1], [0], [1, 0])]
    lots = (_TEXTS, ["good"], [" ".join(_TEXTS * _LONG), _TEXTS[0]])
    length, pairs = min(_LONG, tokenizer.length(None)), export.pairs and not network.shape.traits.embeds
    encoded = (tokenizer.encode(texts, texts[::-1] if pairs else None, length) for texts in lots)
    return [tokenizer.pad(one, np.arange(len(one.lengths))) for one in encoded]


def expect(export: Export, found: Tensor, batch: Inputs, where: str) -> None:
    """Refuse the model unless `found` is what it gives block by block, as lamina measures it."""
    with exactly(model := export.network.model):
        last = model.advance(model.embed(batch))
        if export.headless and export.settings.hf:
            expected = model.pool(last, "readout") if model.own_pooling else model.normed(last).hidden
        else:
            expected = model.readout(last)
    if expected.ndim == 3 and found.shape == expected.shape and "tokens" in batch:
        found, expected = found[batch["mask"]], expected[batch["mask"]]
    if not same_logits(found, expected):
        refuse(export, f"{where}, it does not give what lamina measured")


class _RefusedError(InputError):
    """Already says which model cannot be saved, and why."""


def refuse(export: Export, problem: str) -> NoReturn:
    raise _RefusedError(f"{type(export.network.model.network).__name__} cannot be saved as a folder: {problem}")


@contextlib.contextmanager
def refusing(export: Export, where: str) -> Iterator[None]:
    try:
        yield
    except (_RefusedError, MemoryError):
        raise
    except Exception as error:  # The libraries' errors share no narrower class.
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        cause = str(error).strip().partition("\n")[0]
        refuse(export, f"{where}, it fails ({type(error).__name__}: {cause:.300})")


def check_plain(export: Export, folder: Path) -> Plain:
    network, library, batch = export.network, library_of(export), samples(export)[0]
    where = f"loaded again by {library}"
    with refusing(export, where), torch.random.fork_rng(devices=[]):
        plain = Plain(export, model := _load(export, folder), batch).eval()
        expect(export, plain(*plain.given(batch)), batch, where)
        if library == SENTENCES and network.tokenizer:
            with exactly(network.model):
                encoded = model.encode(list(_TEXTS), convert_to_tensor=True)
            expect(export, encoded, network.tokenizer(_TEXTS), where)
        elif network.tokenizer:
            _check_tokenizer(export, plain, folder)
        if network.shape.traits.predicts_next_token:
            check_generation(export, plain)
    return plain


def _check_tokenizer(export: Export, plain: Plain, folder: Path) -> None:
    from transformers import AutoTokenizer

    tokenizer: Any = export.network.tokenizer
    texts = [list(_TEXTS), list(_TEXTS[::-1])][: 1 + export.pairs]
    found = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)(*texts)
    expected = tokenizer.library(*texts, return_token_type_ids=True)
    if any(found.get(name) != expected[name] for name in {"input_ids"} | ({"token_type_ids"} & set(plain.ports))):
        refuse(export, f"loaded again by {plain.library}, its tokenizer gives other tokens")


def auto_class_of(export: Export) -> str:
    return "AutoModel" if export.headless else str(export.network.model.auto_class)


def _load(export: Export, folder: Path) -> Any:
    if (library := library_of(export)) == TIMM:
        import timm

        return timm.create_model(f"local-dir:{folder}", pretrained=True)
    if library == SENTENCES:
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    import transformers

    auto = getattr(transformers, auto_class_of(export))
    model, report = auto.from_pretrained(folder, trust_remote_code=False, output_loading_info=True)
    if missing := [name for name in report["missing_keys"] if not (export.headless and "pooler" in name)]:
        refuse(export, f"loaded again by {library}, it lacks {min(missing)}")
    return model


@torch.no_grad()
def check_generation(export: Export, plain: Plain | None = None) -> None:
    """Refuse a model that generates otherwise with its KV cache. It needs no folder.

    Logits are compared, since in text a fault can hide and a tie can look like one.
    """
    batch = samples(export)[0]
    plain = plain or Plain(export, export.network.model.network, batch).eval()
    greedy = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "max_new_tokens": _NEW_TOKENS}
    options = greedy | {"use_cache": True, "output_logits": True, "return_dict_in_generate": True, "stop_strings": None}
    model: Any = plain.model
    prompt = batch["tokens"][1:2, :4]
    with refusing(export, "generating with these blocks"), exactly(export.network.model):
        cached = model.generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), **options)
    tokens = cached.sequences[:, :-1]
    whole = plain(*plain.given({"tokens": tokens, "mask": torch.ones_like(tokens), "segments": 0 * tokens}))
    if not same_logits(torch.stack(cached.logits, dim=1), whole[:, prompt.shape[1] - 1 :], 1e-3):
        refuse(export, "it generates otherwise with its KV cache than without")
