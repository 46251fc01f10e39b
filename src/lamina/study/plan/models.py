"""Pinning a model to its content: digests for the user's files, and a commit for the Hub."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lamina.errors import InputError
from lamina.registry import PLUGIN
from lamina.study.architectures import FAMILIES, Family, hf_family, timm_family
from lamina.study.catalogues import find_published
from lamina.study.configs import Config
from lamina.study.hub import pin_hub
from lamina.study.places import ADAPTER_CONFIG, ADAPTER_FILES
from lamina.study.plan.hf_source import HfSource, Pinned, foreign_modules, pin_adapter, pin_hf
from lamina.study.remote_code import family_of, references, repositories
from lamina.study.sources import Sources


@dataclass(frozen=True)
class PinnedModel:
    words: str
    identity: dict[str, Any] = field(default_factory=dict)
    """The model's settings, with a digest in place of each path."""
    commit: str | None = None
    family: Family | None = None
    """None for a plug-in, and for a source that a preview cannot reach."""
    has_trained_head: bool | None = None
    """None if only loading it can tell."""
    reading: dict[str, Any] = field(default_factory=dict)
    """What else decides how its files are read, as fields of `Origin`. Empty for most models."""
    labels: tuple[str, ...] = ()
    """The classes that its configuration names."""


def pin_model(config: Config, sources: Sources) -> PinnedModel:
    config, wrapped = _adapter_files(_as_trained(config), sources)
    model = config.model
    named = FAMILIES.entries.get(model.family or "")
    if named and named.source and not getattr(model, named.source):
        what = {"timm": "the name of an architecture", "hf": "a Hub id, or a folder"}[named.source]
        raise config.model_error("family", f"needs `{named.source}`: {what}")
    if model.hf:
        wanted = False if not model.adapter and (wrapped or not model.published) else model.adapter
        found = pin_hf(config, model.hf, sources, wanted=wanted)
        source, adapter = _hf(config, found, sources), found.adapter
    else:
        source = _timm(config, model.timm, sources) if model.timm else PinnedModel(str(model.family).partition("@")[0])
        adapter = pin_adapter(config, model.adapter, sources) if model.adapter else None
    identity, reading = model.identity() | source.identity, source.reading | wrapped
    has_head = source.has_trained_head if model.published or PLUGIN.fullmatch(model.family or "") else False
    if adapter:
        identity["adapter"], has_head = adapter.name, has_head or None
        reading |= {"adapter_commit": adapter.commit} if adapter.commit else {}
    if model.weights:
        where = ("models", config.model_name, "weights")
        identity["weights"], has_head = [sources.pin_files(config.document, where, model.weights)], None
    if (model.weights or adapter) and _has_numbered_folders(config, sources):
        reading["numbered_folders"] = True
    family = named if model.family else source.family
    has_head = False if model.head == "new" else has_head
    if config.dataset.traits.embeds:
        # The pooling is then the model's head, in training and in an export too.
        has_head, pooling = True, config.run.cache.pooling
        reading |= {} if pooling == "readout" else {"pooling": pooling}
    return replace(source, identity=identity, family=family, has_trained_head=has_head, reading=reading)


def _as_trained(config: Config) -> Config:
    """Half precision would round small updates away."""
    if not config.run.train or (dtype := config.model.dtype) == "float32":
        return config
    if dtype != "auto":
        cure = "set it to `auto`, and `train.precision: bfloat16` for a quicker forward pass"
        raise config.model_error("dtype", f"is {dtype}, and a run that trains keeps its weights in float32; {cure}")
    return replace(config, model=config.model.model_copy(update={"dtype": "float32"}))


def _adapter_files(config: Config, sources: Sources) -> tuple[Config, dict[str, str]]:
    """`weights` may name an adapter's own file, or a wrapped state dict with the adapter's settings beside it."""
    model, where = config.model, ("models", config.model_name, "weights")
    paths = sources.paths(config.document, where, model.weights) if model.weights else []
    if not paths or not (beside := paths[0].absolute().with_name(ADAPTER_CONFIG)).is_file():
        return config, {}
    if paths[0].name in ADAPTER_FILES and model.published:
        return replace(config, model=model.model_copy(update={"weights": None, "adapter": str(beside.parent)})), {}
    return config, {"adapter_config": sources.pin_files(config.document, where, [str(beside)])}


def _has_numbered_folders(config: Config, sources: Sources) -> bool:
    """Whether the classes are folders, such as 1, 2 and 10, that sort otherwise as text than as numbers."""
    if config.model.head != "by-name":
        return False
    for split, patterns in (config.dataset.files or {}).items():
        paths = sources.paths(config.document, config.place("data", "files", split), patterns)
        if all(map(Path.is_dir, paths)):
            names = sorted({one.name for path in paths for one in path.iterdir() if one.name.isdecimal()})
            if names != sorted(names, key=int):
                return True
    return False


def _timm(config: Config, name: str, sources: Sources) -> PinnedModel:
    model, where = config.model, ("models", config.model_name, "timm")
    if not model.pretrained:
        return PinnedModel(name, family=None if model.family else FAMILIES.entries[timm_family(name)])
    if model.family and model.family not in FAMILIES.entries:
        if model.weights:
            return PinnedModel(name)
        if "." not in name:
            problem = "with a family of your own, add the tag of the weights, as in resnet18.a1_in1k"
            raise config.model_error("timm", problem)
        return PinnedModel(name, commit=pin_hub(sources, config.document, where, f"timm/{name}", "model"))
    try:
        family, published = FAMILIES.entries[timm_family(name)], find_published(name)
    except InputError as error:
        raise config.model_error("timm", str(error)) from None
    # With the user's weights, the ids of timm's QuickGELU variants hold the name as it was written.
    name = published.name if published and not (model.weights and "quickgelu" in name) else name
    if model.weights:
        return PinnedModel(name, {"timm": name}, family=family)
    if not published or not published.repository:
        raise config.model_error("timm", f"'{name}' has no weights on the Hub; give `weights`, or `pretrained: false`")
    commit = pin_hub(sources, config.document, where, published.repository, "model")
    return PinnedModel(name, {"timm": name}, commit, family, published.has_head)


def _hf(config: Config, found: HfSource, sources: Sources) -> PinnedModel:
    model, task = config.model, config.dataset.traits
    base, about = found.base, found.base.about.get("config")
    words = base.name.rpartition("/")[2] if base.commit else str(about["model_type"]) if about else "folder"
    configs = (one.about.get("config") or {} for one in (base, found.adapter) if one)
    labels = tuple(name for settings in configs for name in settings.get("labels", ()))
    source = PinnedModel(words, {"hf": base.name}, base.commit, labels=labels)
    if about is None:
        return source
    has_head = any(saved.endswith(task.saved_as) for saved in about["architectures"]) if task.saved_as else None
    matched = bool(has_head) and model.published and model.head != "new" and task.has_classes
    reading = _of_head(config, about, sources) if matched else {}
    if found.adapter and model.head == "by-name" and task.has_row_classes:
        _check_labels(config, found.adapter.about.get("config") or {})
    code = _of_code(config, found, sources) if model.trust_remote_code else {}
    if model.family:
        return replace(source, reading=reading | code)
    try:
        family = FAMILIES.entries[_family(base, trusted=model.trust_remote_code)]
    except InputError as error:
        raise config.model_error("hf", str(error)) from None
    if not family.reads_saved_heads:
        has_head, reading = False, {}
    reading |= _of_sentences(config, found) if task.embeds or (has_head is False and not task.has_tags) else {}
    return replace(source, family=family, has_trained_head=has_head, reading=reading | code)


def _family(base: Pinned, *, trusted: bool) -> str:
    """What a store remembers of a repository is enough for the library's own models."""
    if not trusted:
        with contextlib.suppress(InputError):
            return hf_family(base.about["config"]["model_type"])
    return family_of((base.place and base.place.settings("config.json")) or base.about["config"], trusted=trusted)


def _of_code(config: Config, found: HfSource, sources: Sources) -> dict[str, Any]:
    """Code beside the weights is in their digest or commit. Code in other repositories is pinned here."""
    places = [one.place for one in (found.base, found.adapter) if one and one.place]
    names = repositories(reference for place in places for reference in references(place).values())
    where, own = ("models", config.model_name, "hf"), {found.base.name: found.base.commit}
    commits = {name: own.get(name) or pin_hub(sources, config.document, where, name, "model") for name in names}
    return {"code_commits": commits} if commits else {}


def _of_head(config: Config, about: dict[str, Any], sources: Sources) -> dict[str, Any]:
    by_name = config.model.head == "by-name"
    if by_name:
        _check_labels(config, about)
    traits = {
        "one_logit": about.get("one_logit") and config.dataset.traits.has_row_classes,
        "named_by_label2id": about.get("named_by_label2id") and by_name,
    }
    reading: dict[str, Any] = {"head": found} if (found := [name for name, holds in traits.items() if holds]) else {}
    if about.get("unnamed") and _has_numbered_folders(config, sources):
        reading["numbered_folders"] = True
    return reading


def _check_labels(config: Config, about: dict[str, Any]) -> None:
    if problem := about.get("disagreement"):
        cure = "correct the stale one, or list the outputs' names in order under the model's `head`"
        raise config.model_error("hf", f"in its config.json, {problem}; {cure}")


def _of_sentences(config: Config, found: HfSource) -> dict[str, Any]:
    """A classifier that trains is that of transformers, with the pooling that belongs to that."""
    if not found.sentences or (config.run.train and not config.dataset.traits.embeds):
        return {}
    if not (foreign := foreign_modules(found.sentences.about["modules"])):
        return {"sentences": [found.sentences.name, found.sentences.commit]}
    if config.run.cache.pooling == "readout":
        cure = "choose a pooling, as in `run.cache.pooling: mean`"
        raise config.model_error("hf", f"its module {foreign[0]} cannot read out a layer; {cure}")
    return {}
