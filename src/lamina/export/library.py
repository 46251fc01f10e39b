"""Saving a network as its own library would, with the settings that came with the base model."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from safetensors.torch import save_model

from lamina.errors import InputError
from lamina.export.classes import published_classes
from lamina.export.format import Export
from lamina.models.build import WEIGHTS_FILE, save_classifiers
from lamina.models.general.text import LastToken, Text
from lamina.models.hf import read_tokenizer
from lamina.models.preprocess import ImagePreprocess
from lamina.models.sentences import TEXT_SETTINGS, SentenceReadout
from lamina.models.waves import Waves
from lamina.models.words import needs_spaces
from lamina.study.places import Place

TRANSFORMERS, TIMM, SENTENCES = "transformers", "timm", "sentence-transformers"
_GENERATION, _ABOUT = "generation_config.json", "config_sentence_transformers.json"


def library_of(export: Export, *, needed: bool = False) -> str | None:
    """None for one of lamina's own families and, unless a library is `needed`, for a head that lamina added."""
    import transformers

    model = export.network.model
    if not export.settings.hf:
        return TIMM if hasattr(model.network, "pretrained_cfg") else None
    if export.settings.trust_remote_code:
        raise InputError("a saved model holds no code, so one with `trust_remote_code` cannot be saved as a folder")
    as_body = export.headless and not getattr(model.network, "encoder_alone", False)
    kind = type(model.network.base_model if as_body else model.network)
    if getattr(transformers, name := kind.__name__, None) is not kind:
        if model.classifiers and not (needed or export.headless):
            return None
        problem = f"transformers has no such class for {export.network.shape.task}, so nothing else could load it"
        raise InputError(f"{name} cannot be saved as a folder: {problem}; choose another model")
    if export.network.shape.traits.embeds or (export.headless and model.own_pooling):
        return SENTENCES
    if export.headless and model.classifiers and model.network.base_model is model.network:
        problem = "it has no trained head, and transformers cannot load its encoder alone"
        raise InputError(f"{name} cannot be saved as a folder: {problem}; train a head for it first")
    return TRANSFORMERS


def save(export: Export, labels: list[str], folder: Path) -> tuple[Export, list[str]]:
    """Returns the export as it was saved, and a sentence for each thing that a user of the base would not expect."""
    model, library, remarks = export.network.model, library_of(export), list[str]()
    if model.classifiers:
        model.name_outputs(["LABEL_0", "LABEL_1"] if export.headless else labels)
    if export.headless and library != SENTENCES:
        remarks.append("The base model has no head for this task, so it is saved without any head, and gives features.")
    if len(published_classes(export)) == 1 < len(labels):
        remarks.append("It has a logit for each of two classes, where the base model has one for both.")
    save_classifiers(model, folder)
    if library is None and export.settings.hf:
        remarks.append("transformers has no class with this head, so only `lamina.load` gives its predictions.")
    if library is None and not export.settings.hf:
        save_model(model.network, str(folder / WEIGHTS_FILE))
    elif library == TIMM:
        _save_timm(export, labels, folder)
    else:
        if export.network.tokenizer:
            export = _save_tokenizer(export, folder, remarks)
        _save_transformers(export, folder)
    if isinstance(waves := export.network.preprocess, Waves):
        cut = f", and cut at {export.max_seconds:g} s" if export.max_seconds else ""
        alone = "" if waves.window else " Give it one clip at a time, since padding can change its output."
        remarks.append(f"It was measured on clips of one channel, resampled to {waves.rate:,} Hz{cut}.{alone}")
    if library == SENTENCES and isinstance(model.own_pooling, SentenceReadout):
        _save_sentences(export, model.own_pooling, folder)
    return export, remarks


def _save_timm(export: Export, labels: list[str], folder: Path) -> None:
    from timm.models._hub import save_for_hf

    model, images = export.network.model, export.network.preprocess
    if not isinstance(images, ImagePreprocess):
        raise TypeError("timm's models have lamina's own preprocessing")
    data = {
        "input_size": (images.channels, *images.size),
        "mean": tuple(images.mean),
        "std": tuple(images.std),
        "interpolation": images.interpolation,
        "crop_pct": images.crop or 1.0,
        "crop_mode": "squash" if images.squash else "center",
    }
    if export.headless:
        model.network.reset_classifier(0)
    names = {} if export.headless else {"label_names": labels}
    save_for_hf(model.network, folder, names, model.cut_args, safe_serialization=True, data_config=data)


def _save_transformers(export: Export, folder: Path) -> None:
    from transformers import GenerationConfig

    network, base = export.network.model.network, export.blueprint.places[-1]
    network = network.base_model if export.headless else network
    if generates := network.can_generate():
        # The library refuses to save some settings that it loads, such as a temperature without sampling.
        network.generation_config = GenerationConfig()
    network.save_pretrained(folder, max_shard_size=2**62)
    if generates and (own := base.file(_GENERATION)):
        shutil.copyfile(own, folder / _GENERATION)
    elif generates:
        GenerationConfig.from_model_config(base.settings("config.json")).to_json_file(folder / _GENERATION)
    if export.network.preprocess is not None:
        _as_processor(export.network.preprocess).save_pretrained(folder)


def _as_processor(images: Any) -> Any:
    """The library's own processor, or else the one of its image processors that comes nearest."""
    from transformers import BitImageProcessor

    if not isinstance(images, ImagePreprocess):
        return images.processor
    height, width = (int(side / (images.crop or 1)) for side in images.size)
    return BitImageProcessor(
        size={"shortest_edge": height} if height == width and not images.squash else {"height": height, "width": width},
        resample=Image.Resampling[images.interpolation.upper()],
        crop_size={"height": images.size[0], "width": images.size[1]},
        image_mean=list(images.mean) * (images.channels // len(images.mean)),
        image_std=list(images.std) * (images.channels // len(images.std)),
        do_convert_rgb=images.channels == 3,
    )


def _save_tokenizer(export: Export, folder: Path, remarks: list[str]) -> Export:
    """It is read anew, because a tokenizer remembers how it last cut and padded, and would save that."""
    network, own = export.network, read_tokenizer(export.blueprint)
    if isinstance(network.model, Text):
        remarks += _agree_on_segments(own, "token_type_ids" in network.model.arguments(network.example()))
    if (tokenizer := network.tokenizer) is None or network.shape.traits.predicts_next_token:
        own.save_pretrained(folder)
        return export
    if isinstance(network.model, LastToken):
        tokenizer, before = network.model.agree_on_padding(replace(tokenizer, library=own)), own.pad_token
        if (own := tokenizer.library).pad_token != before:
            remarks.append(
                f"The tokenizer pads with the new token {own.pad_token}, by which the model finds a text's end."
            )
    if own.pad_token is None and own.eos_token:
        own.pad_token = own.eos_token
        remarks.append(f"The tokenizer pads with {own.pad_token}, since it had no token for that.")
    if network.shape.traits.has_tags and needs_spaces(own):
        remarks.append(_with_spaces(own))
        tokenizer = replace(tokenizer, library=own)
    for key, verb in (("padding_side", "pads"), ("truncation_side", "cuts")):
        if getattr(own, key) != "right":
            vars(own)[key] = own.init_kwargs[key] = "right"
            remarks.append(f"The tokenizer {verb} on the right, as it did when the model was measured.")
    if export.max_length and export.max_length < tokenizer.length(None):
        remarks.append(
            f"It was measured on texts cut at {export.max_length} tokens, and takes {tokenizer.length(None)}."
        )
    own.save_pretrained(folder)
    return replace(export, network=replace(network, tokenizer=tokenizer))


def _agree_on_segments(library: Any, measured_with: bool) -> list[str]:
    """Users hand the model all that the tokenizer gives."""
    if ("token_type_ids" in library.model_input_names) == measured_with:
        return []
    others = [name for name in library.model_input_names if name != "token_type_ids"]
    library.model_input_names = library.init_kwargs["model_input_names"] = others + ["token_type_ids"] * measured_with
    does, how = ("now gives", "with") if measured_with else ("no longer gives", "without")
    return [f"The tokenizer {does} token_type_ids, since the model was measured {how} them."]


def _with_spaces(library: Any) -> str:
    """Where the byte-level step follows a split, it would add a space to every part of a word."""
    from tokenizers.pre_tokenizers import ByteLevel

    if not isinstance(step := getattr(getattr(library, "backend_tokenizer", None), "pre_tokenizer", None), ByteLevel):
        return "Put a space before each word that you give the tokenizer, as was done when the model was measured."
    step.add_prefix_space = library.add_prefix_space = library.init_kwargs["add_prefix_space"] = True
    return "The tokenizer has `add_prefix_space`, since each word followed a space when the model was measured."


def _save_sentences(export: Export, readout: SentenceReadout, folder: Path) -> None:
    """The base's own files are kept where it has them, so that the same releases of the library read them."""
    base: Place | None = export.origin.place(*export.origin.sentences) if export.origin.sentences else None
    own = base.settings("modules.json") if base else []
    kinds = ["Transformer", *(type(step).__name__ for step in readout.steps)]
    modules = [
        {"idx": place, "name": str(place), "path": f"{place}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for place, kind in enumerate(kinds)
    ]
    modules[0]["path"] = ""
    for place, step in enumerate(readout.steps, start=1):
        (inner := folder / str(modules[place]["path"])).mkdir()
        step.save(str(inner))  # type: ignore[operator]
        if base and not export.origin.pooling and (settings := (base / own[place]["path"]).file("config.json")):
            shutil.copyfile(settings, inner / "config.json")
    text = (base and (base / own[0]["path"]).settings(*TEXT_SETTINGS)) or {}
    if tokenizer := export.network.tokenizer:
        text = text | {"max_seq_length": tokenizer.length(None)}
    about = (base and base.settings(_ABOUT)) or {}
    about = {key: value for key, value in about.items() if key != "truncate_dim" or readout.width}
    files = {"modules.json": modules, TEXT_SETTINGS[0]: text, _ABOUT: about}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2), encoding="utf-8")
