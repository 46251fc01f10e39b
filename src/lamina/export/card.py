"""The model card: README.md, with the metadata that the Hugging Face Hub reads."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load

import lamina
from lamina.errors import a_few
from lamina.export.format import Export
from lamina.export.library import SENTENCES, TIMM, TRANSFORMERS, library_of
from lamina.export.onnx_file import ONNX_FILE
from lamina.export.plain import Plain, auto_class_of
from lamina.study.places import Place

_INHERITED = ("license", "license_name", "license_link", "language")
_PIPELINES = {
    "AutoModel": "zero-shot-image-classification",
    "AutoModelForAudioClassification": "audio-classification",
    "AutoModelForCausalLM": "text-generation",
    "AutoModelForImageClassification": "image-classification",
    "AutoModelForSequenceClassification": "text-classification",
    "AutoModelForTokenClassification": "token-classification",
}


@dataclass(frozen=True)
class Card:
    """What only the command knows. All of it is plain text, and none may be a path of this machine."""

    done: Sequence[str] = ()
    """Sentences that say what was done to the base model."""
    figures: Sequence[Mapping[str, str]] = ()
    """The rows of a table, each from heading to cell."""
    measured: str = ""
    """A sentence on the rows that the figures are of."""


def write_card(export: Export, card: Card, remarks: Sequence[str], onnx: Plain | None, folder: Path) -> None:
    model, base = export.network.model, _base(export)
    metadata = {
        "library_name": library_of(export),
        "pipeline_tag": _pipeline(export),
        "base_model": base,
        **_inherited(export),
        "tags": ["lamina", *(["onnx"] if onnx else [])],
    }
    saved = getattr(model.network, "base_model", model.network) if export.headless else model.network
    kind = export.settings.timm or (type(saved).__name__ if export.settings.hf else export.settings.family)
    start = _start(export, base, kind)
    weights = list(saved.parameters())
    size = f"{sum(one.numel() for one in weights):,} parameters in {str(weights[0].dtype).partition('.')[2]}"
    parts = [
        f"---\n{yaml.safe_dump({key: value for key, value in metadata.items() if value}, sort_keys=False)}---",
        f"# {_text(base or kind)} with {model.depth} block{'s' * (model.depth > 1)}",
        f"lamina {lamina.__version__} made this model from {start}. {_text(' '.join(card.done))} It saved {size}.",
        *(["## Figures", _text(card.measured), _table(card.figures)] if card.figures else []),
        "## Use",
        f"```python\n{_loading(export)}\n```",
        _text(" ".join([*_classes(export), *remarks])),
        _onnx(onnx, export) if onnx else "",
    ]
    (folder / "README.md").write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")


def _pipeline(export: Export) -> str:
    if library_of(export) == SENTENCES:
        return "sentence-similarity"
    if export.headless:
        return "image-feature-extraction" if "pixels" in export.network.example() else "feature-extraction"
    if not export.settings.hf:
        return "image-classification"
    return _PIPELINES.get(auto := auto_class_of(export), auto)


def _start(export: Export, base: str | None, kind: str | None) -> str:
    """What the model was made from, in Markdown."""
    settings = export.settings
    link = f"[{_text(base)}](https://huggingface.co/{base})" if base else None
    if settings.weights:
        start = f"a checkpoint of {link or _text(kind)} with weights of its own"
    else:
        start = link or ("a model that is not on the Hub" if settings.published else "random weights")
    return f"{start}, with a PEFT adapter merged in" if settings.adapter or export.origin.adapter_config else start


def _place(export: Export) -> Place | None:
    if export.origin.sentences:
        return export.origin.place(*export.origin.sentences)
    return export.blueprint.places[-1] if export.settings.hf else None


def _base(export: Export) -> str | None:
    """The base model's id on the Hub."""
    if not export.settings.published:
        return None
    if place := _place(export):
        return place.name if place.commit else None
    return getattr(export.network.model.network, "pretrained_cfg", {}).get("hf_hub_id")


def _inherited(export: Export) -> dict[str, Any]:
    """The base model's licence and languages, if its card can be read."""
    about = getattr(export.network.model.network, "pretrained_cfg", {})
    with contextlib.suppress(ValueError, OSError, yaml.YAMLError):
        if (place := _place(export)) and (readme := place.file("README.md")):
            about = metadata_load(readme) or {}
    return {key: about[key] for key in _INHERITED if key in about and export.settings.published}


def _loading(export: Export) -> str:
    if (library := library_of(export)) == TRANSFORMERS:
        network = export.network
        names = {"model": auto_class_of(export)} | ({"tokenizer": "AutoTokenizer"} if network.tokenizer else {})
        if network.preprocess:
            names["processor"] = "AutoImageProcessor" if "pixels" in network.example() else "AutoFeatureExtractor"
        lines = [f"{name} = transformers.{auto}.from_pretrained(folder)" for name, auto in names.items()]
    else:
        calls = {
            TIMM: 'timm.create_model(f"local-dir:{folder}", pretrained=True).eval()',
            SENTENCES: "sentence_transformers.SentenceTransformer(folder)",
        }
        lines = [f"model = {calls.get(library or '', 'lamina.load(folder)')}"]
        if library == TIMM:
            lines.append("transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))")
    module = (library or "lamina").replace("-", "_")
    return "\n".join([f"import {module}", "", 'folder = "."  # the one with this card', *lines])


def _classes(export: Export) -> list[str]:
    network = export.network
    if export.headless or not network.shape.traits.has_classes:
        return []
    config = getattr(network.model.network, "config", None) if network.model.classifiers else None
    named = getattr(config, "id2label", None)
    return [f"Its outputs, in order, are: {a_few(list(named.values()) if named else network.outputs, 20, '; ')}."]


def _onnx(plain: Plain, export: Export) -> str:
    ports = ", ".join(f"`{name}`" for name in plain.ports)
    free = "number of rows" + " and any length" * bool({"input_ids", "input_values"} & set(plain.ports))
    words = f"`{ONNX_FILE}` takes {ports}, with any {free}, and gives `{plain.output}`."
    if prompt := getattr(export.network.tokenizer, "prompt", ""):
        words += f" Put “{_text(prompt)}” before each text."
    return words + " It has no KV cache." * export.network.shape.traits.predicts_next_token


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [
        map(_text, headings),
        ["---"] * len(headings),
        *([_text(row.get(one, "")) for one in headings] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(words: object) -> str:
    """So that Markdown shows it as it is."""
    return re.sub(r"([\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(str(words).split()))
