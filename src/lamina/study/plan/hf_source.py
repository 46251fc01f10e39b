"""What `hf` and `adapter` name: a model's own files, a PEFT adapter on a base, or a sentence-transformers model."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lamina.errors import InputError
from lamina.study.configs import Config
from lamina.study.document import KeyPath
from lamina.study.hub import pin_hub, remembered, split_revision
from lamina.study.labels import disagreement, is_placeholder, output_names
from lamina.study.places import ADAPTER_CONFIG, WEIGHT_FILES, Place
from lamina.study.sources import Sources


@dataclass(frozen=True)
class Pinned:
    name: str
    """The digest of a folder; or a Hub id, with `:subfolder` if it has one."""
    commit: str | None
    place: Place | None
    """None if a preview cannot reach it."""
    about: dict[str, Any]
    """Of `config`, `adapter` and `modules`, those that it holds."""


@dataclass(frozen=True)
class HfSource:
    base: Pinned
    adapter: Pinned | None = None
    sentences: Pinned | None = None
    """The folder with modules.json."""


def is_folder(name: str, bases: Iterable[Path]) -> bool:
    """Whether a model's name means a folder, and not a Hub id."""
    written = Path(name).expanduser() if name.startswith("~/") else Path(name)
    is_path = name.startswith((".", "/", "~")) or split_revision(name)[0].count("/") > 1
    return is_path or any((base / written).exists() for base in bases)


def pin_hf(config: Config, name: str, sources: Sources, *, wanted: str | bool | None) -> HfSource:
    """`wanted` is as the model's `adapter`."""
    pins = _Pins(config, sources, "hf")
    top = base = pins.named(name)
    body = pins.transformer(top)
    adapter = _adapter(pins, body, wanted)
    # An adapter that is not to be merged still says what its base is.
    names_base = body if "adapter" in body.about else adapter
    if names_base and body.place and not _is_whole(body, pins):
        body = pins.transformer(base := _base_of(pins, names_base))
    if body.place and not body.about.get("config"):
        cure = "name a folder made by `save_pretrained`, and give a lone checkpoint as `weights`"
        raise pins.error(f"{body.place} has no readable config.json; {cure}")
    sentences = next((one for one in (adapter, top, base) if one and len(one.about.get("modules", ())) > 1), None)
    return HfSource(body, adapter, sentences)


def pin_adapter(config: Config, name: str, sources: Sources, within: Pinned | None = None) -> Pinned:
    """A subfolder of `within`, or else a folder or a Hub id."""
    pins = _Pins(config, sources, "adapter")
    inside = within and within.place and not Path(name).is_absolute() and (within.place / name).has(ADAPTER_CONFIG)
    found = pins.within(within, name) if within and inside else pins.named(name)
    if found.place and "adapter" not in found.about:
        raise pins.error(f"{found.place} has no {ADAPTER_CONFIG}; name a folder made by peft's `save_pretrained`")
    return found


def _is_whole(found: Pinned, pins: "_Pins") -> bool:
    """An adapter is often saved with its base's configuration, and without its weights."""
    return bool(found.about.get("config")) and bool(found.about.get("whole", True) or pins.config.model.weights)


def _adapter(pins: "_Pins", body: Pinned, wanted: str | bool | None) -> Pinned | None:
    if wanted is not None:
        return pin_adapter(pins.config, wanted, pins.sources, body) if isinstance(wanted, str) else None
    folder = Path(body.place.name) if body.place and not body.commit else None
    inner = sorted(path.parent.name for path in folder.glob(f"*/{ADAPTER_CONFIG}")) if folder else []
    if "adapter" in body.about:
        if pins.config.model.weights:
            cure = "set `adapter: .` to lay it over them, or `adapter: false` to leave it out"
            raise pins.error(f"{body.place} holds an adapter, and `weights` replaces what it was trained on; {cure}")
        notice = f"the adapter in {folder} is used, and none in its subfolders ({', '.join(inner)}); `adapter` chooses"
        pins.sources.notices += [notice] if inner else []
        return body
    if body.about.get("config"):
        # A trainer's snapshots lie beside the model that it merged at the end, and `weights` replaces the whole.
        inner = [] if pins.config.model.weights else [name for name in inner if not name.startswith("checkpoint-")]
    if len(inner) == 1 and not _is_whole(body, pins):
        return pins.within(body, inner[0])
    if inner:
        cure = f"choose one, as in `adapter: {inner[-1]}`, or set `adapter: false` for the model without"
        raise pins.error(f"{folder} holds adapters in subfolders ({', '.join(inner)}); {cure}")
    return None


def _base_of(pins: "_Pins", adapter: Pinned) -> Pinned:
    """A relative path is from where training ran: commonly a folder above the adapter, or the study's."""
    name, revision = adapter.about["adapter"]["base"], adapter.about["adapter"]["revision"]
    cure = f"name the base under `hf`, and {adapter.place} under `adapter`"
    if not name:
        raise pins.error(f"the adapter does not say what it was trained on; {cure}")
    own = Path(adapter.place.name).absolute() if adapter.place and not adapter.commit else None
    starts = [*pins.config.document.bases(pins.where), *((own, *own.parents) if own else ())]
    paths = (start / Path(name).expanduser() for start in starts)
    found = {path.resolve() for path in paths if (path / "config.json").is_file() or (path / "modules.json").is_file()}
    bases = {base.name: base for base in (pins.named(str(path)) for path in sorted(found))}
    if len(bases) > 1:
        raise pins.error(f"the adapter's base, '{name}', may be {' or '.join(map(str, sorted(found)))}; {cure}")
    if not bases and is_folder(name, ()):
        raise pins.error(f"the adapter was trained on '{name}', and no model is there; {cure}")
    try:
        base = next(iter(bases.values()), None) or pins.on_hub(f"{name}@{revision}" if revision else name)
    except InputError as error:
        raise InputError(f"{error}. It is the adapter's base; if that is elsewhere, {cure}") from None
    if base.about.get("adapter") and not _is_whole(base, pins):
        raise pins.error(f"the adapter's base, '{name}', is itself only an adapter; {cure}")
    return base


class _UnansweredError(Exception):
    """So that what the cache alone says of a repository is not remembered as the Hub's answer."""


@dataclass(frozen=True)
class _Pins:
    config: Config
    sources: Sources
    key: str

    @property
    def where(self) -> KeyPath:
        return ("models", self.config.model_name, self.key)

    def error(self, problem: str) -> InputError:
        return self.config.model_error(self.key, problem)

    def named(self, name: str) -> Pinned:
        document = self.config.document
        if not is_folder(name, document.bases(self.where)):
            return self.on_hub(name)
        digest = self.sources.pin_files(document, self.where, [name])
        if not (found := self.sources.paths(document, self.where, [name])):
            return Pinned(digest, None, None, {})
        with self._reading():
            return Pinned(digest, None, place := Place(str(found[0])), _about(place))

    def on_hub(self, name: str) -> Pinned:
        commit = pin_hub(self.sources, self.config.document, self.where, name, "model")
        return self._in_repository(Place(split_revision(name)[0], commit))

    def within(self, parent: Pinned, subfolder: str) -> Pinned:
        if parent.place is None or (place := parent.place / subfolder) == parent.place:
            return parent
        return self._in_repository(place) if place.commit else self.named(str(Path(place.name).absolute()))

    def transformer(self, found: Pinned) -> Pinned:
        """A sentence-transformers model may keep it in a subfolder."""
        return self.within(found, modules[0]["path"]) if (modules := found.about.get("modules")) else found

    def _in_repository(self, place: Place) -> Pinned:
        commit, sources = str(place.commit), self.sources

        def ask() -> dict[str, Any]:
            about = _about(place)
            if place.unanswered:
                raise _UnansweredError(about)
            return about

        if commit.startswith("provisional"):
            return Pinned(str(place), commit, None, {})
        try:
            with self._reading():
                about = remembered(sources, ["contents", str(place), commit], ask)
        except _UnansweredError as error:
            about = error.args[0] or {"config": remembered(sources, ["config", str(place), commit], None)}
            inner = self.config.model.adapter
            if not any(about.values()) and not (inner and (place / inner).has(ADAPTER_CONFIG)):
                problem = f"cannot read the config.json of '{place}' ({place.unanswered})"
                sources.unavailable(self.error(f"{problem}; is it a model for transformers?"), str(place))
                return Pinned(str(place), commit, None, {})
            # Only a body without a head can be a sentence-transformers model whose modules were never downloaded.
            kinds = (about.get("config") or {}).get("architectures") or ()
            if "modules" not in about and any(kind.endswith(("BertModel", "RobertaModel")) for kind in kinds):
                notice = f"the Hub cannot be asked whether '{place}' has its own pooling, and its cache holds none"
                sources.notices.append(notice)
        return Pinned(str(place), commit, place, about)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.error(str(error)) from None
        except (KeyError, TypeError, AttributeError) as error:
            raise self.error(
                f"its JSON files are not as their library writes them ({error!r}); save it again"
            ) from None


def _about(place: Place) -> dict[str, Any]:
    about: dict[str, Any] = {}
    if (config := place.settings("config.json")) and "model_type" in config:
        names = output_names(config)
        about["config"] = {
            "model_type": config["model_type"],
            "architectures": config.get("architectures") or [],
            "labels": names,
            "one_logit": len(names) == 1 and config.get("problem_type") != "regression",
            "unnamed": all(is_placeholder(name, number) for number, name in enumerate(names)),
            "named_by_label2id": names != output_names(config | {"label2id": None}),
            "disagreement": disagreement(config),
        }
    if modules := place.settings("modules.json"):
        about["modules"] = [{"path": module["path"], "type": module["type"]} for module in modules]
    if (adapter := place.settings(ADAPTER_CONFIG)) is not None:
        about["adapter"] = {"base": adapter.get("base_model_name_or_path"), "revision": adapter.get("revision")}
    if "adapter" in about or not place.commit:
        about["whole"] = place.has(*WEIGHT_FILES)
    return about


def foreign_modules(modules: Sequence[dict[str, str]]) -> list[str]:
    """Those of a sentence-transformers model, after its first, that cannot read out a layer."""
    kinds = [module["type"].rpartition(".")[2] for module in modules[1:]]
    own = [module["type"].startswith("sentence_transformers.") for module in modules[1:]]
    fitting = [("Pooling",), *[("Dense", "Normalize", "LayerNorm", "Dropout")] * len(kinds)]
    return [kind for kind, is_own, fits in zip(kinds, own, fitting, strict=False) if not is_own or kind not in fits]
