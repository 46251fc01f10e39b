"""Pinning a model to its content: digests for the user's files, and a commit for the Hub."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lamina.errors import InputError
from lamina.registry import PLUGIN
from lamina.study.architectures import TRAITS, Family, hf_family, timm_family, timm_module
from lamina.study.configs import Config
from lamina.study.hub import pin_hub, remembered, split_revision
from lamina.study.sources import Sources
from lamina.study.timm_source import find_published

_HEADS = {
    "image-classification": ("ForImageClassification", "CLIPModel"),
    "text-classification": ("ForSequenceClassification",),
    "regression": ("ForSequenceClassification",),
    "detection": ("ForObjectDetection",),
}
"""For each task that has a head of its own, how the names of the classes that hold one end."""


@dataclass(frozen=True)
class PinnedModel:
    words: str
    identity: dict[str, Any]
    """The model's settings, with a digest in place of each path."""
    commit: str | None
    family: Family | None
    """None for a plug-in, and for a source that a preview cannot reach."""
    has_trained_head: bool | None
    """None if only loading it can tell."""


@dataclass(frozen=True)
class _Source:
    words: str
    changes: dict[str, str]
    commit: str | None = None
    family: str | None = None
    has_head: bool | None = None


def pin_model(config: Config, sources: Sources) -> PinnedModel:
    model = config.model
    if model.family in TRAITS and not model.timm and TRAITS[model.family].timm_modules:
        raise config.model_error("family", "needs `timm`, the name of an architecture")
    if model.family in TRAITS and not model.hf and TRAITS[model.family].model_types:
        raise config.model_error("family", "needs `hf`: a Hub id, or a folder")
    if model.timm:
        source = _timm(config, model.timm, sources)
    elif model.hf:
        source = _hf(config, model.hf, sources)
    else:
        source = _Source(str(model.family).partition("@")[0], {})
    identity = model.identity() | source.changes
    has_head = source.has_head if model.published or PLUGIN.fullmatch(model.family or "") else False
    if model.weights:
        where = ("models", config.model_name, "weights")
        identity["weights"], has_head = [sources.pin_files(config.document, where, model.weights)], None
    family = TRAITS.get(model.family or source.family or "")
    return PinnedModel(source.words, identity, source.commit, family, False if model.head == "new" else has_head)


def _timm(config: Config, name: str, sources: Sources) -> _Source:
    model = config.model
    if not model.pretrained:
        return _Source(name, {}, family=model.family or timm_family(name))
    if model.family and model.family not in TRAITS:
        return _own_timm(config, name, sources)
    try:
        published = find_published(timm_module(name), name)
    except InputError as error:
        raise config.model_error("timm", str(error)) from None
    name = published.name if published else name
    if model.weights:
        return _Source(name, {"timm": name}, family=timm_family(name))
    if not published or not published.repository:
        raise config.model_error("timm", f"'{name}' has no weights on the Hub; give `weights`, or `pretrained: false`")
    commit = pin_hub(sources, config.document, ("models", config.model_name, "timm"), published.repository, "model")
    return _Source(name, {"timm": name}, commit, timm_family(name), published.has_head)


def _own_timm(config: Config, name: str, sources: Sources) -> _Source:
    if config.model.weights:
        return _Source(name, {})
    if "." not in name:
        raise config.model_error(
            "timm", "with a family of your own, add the tag of the weights, as in resnet18.a1_in1k"
        )
    where = ("models", config.model_name, "timm")
    return _Source(name, {}, pin_hub(sources, config.document, where, f"timm/{name}", "model"))


def is_folder(name: str, bases: Iterable[Path]) -> bool:
    """Whether a model's name means a folder, and not a Hub id."""
    written = Path(name).expanduser() if name.startswith("~/") else Path(name)
    is_path = name.startswith((".", "/", "~")) or split_revision(name)[0].count("/") > 1
    return is_path or any((base / written).exists() for base in bases)


def _hf(config: Config, name: str, sources: Sources) -> _Source:
    where, commit = ("models", config.model_name, "hf"), None
    if is_folder(name, config.document.bases(where)):
        pinned = sources.pin_files(config.document, where, [name])
        found = sources.paths(config.document, where, [name])
        about = _about_folder(config, found[0]) if found else None
        words = str(about["model_type"]) if about else "folder"
    else:
        commit, pinned = pin_hub(sources, config.document, where, name, "model"), split_revision(name)[0]
        about, words = _about_repository(config, pinned, commit, sources), pinned.rpartition("/")[2]
    if about is None or config.model.family:
        return _Source(words, {"hf": pinned}, commit)
    try:
        family = hf_family(about["model_type"])
    except InputError as error:
        raise config.model_error("hf", str(error)) from None
    endings = _HEADS.get(config.dataset.task)
    has_head = any(saved.endswith(endings) for saved in about["architectures"]) if endings else None
    return _Source(words, {"hf": pinned}, commit, family, has_head)


def _about_folder(config: Config, folder: Path) -> dict[str, Any]:
    try:
        return _about(folder / "config.json")
    except (OSError, ValueError, AttributeError):
        problem = f"{folder} has no readable config.json; name a folder made by `save_pretrained`"
        raise config.model_error("hf", f"{problem}, and give a lone checkpoint as `weights`") from None


def _about_repository(config: Config, repository: str, commit: str, sources: Sources) -> dict[str, Any] | None:
    def ask() -> dict[str, Any]:
        from huggingface_hub import hf_hub_download

        return _about(Path(hf_hub_download(repository, "config.json", revision=commit)))

    if commit.startswith("provisional"):
        return None
    try:
        about: dict[str, Any] = remembered(sources, ["config", repository, commit], ask)
    except Exception as error:  # The HTTP client's errors share no base with the Hub's own.
        problem = f"cannot read the config.json of '{repository}' ({' '.join(str(error).split())})"
        sources.unavailable(config.model_error("hf", f"{problem}; is it a model for transformers?"), repository)
        return None
    return about


def _about(path: Path) -> dict[str, Any]:
    settings = json.loads(path.read_bytes())
    return {"model_type": settings.get("model_type"), "architectures": settings.get("architectures") or []}
