"""`python -m lamina.launch.fetch ID`: put a Hub model or data set in the shared cache, for nodes with no network."""

import json
import re
import sys
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from lamina.errors import InputError
from lamina.store.records import digest_of
from lamina.study.frozen import inherited_plan
from lamina.study.hub import cache_of
from lamina.study.hub_layout import layout_of, local_files
from lamina.study.places import ADAPTER_CONFIG, ADAPTER_FILES, WEIGHT_FILES, Place
from lamina.study.plan.build import Plan
from lamina.study.schema.prepare import Prepare, Source
from lamina.study.step import Step

_SMALL = (".json", ".txt", ".model", ".jinja", ".spm", ".codes", ".tiktoken")
_MODEL_FILES = (*WEIGHT_FILES, "open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_WITH_WEIGHTS = ("Transformer", "Dense", "LayerNorm")
"""Among the modules of sentence-transformers."""


def downloads_of(plan: Plan, step: Step) -> list[str]:
    """The ids of those that a step needs: a model's commit, or a digest for a split of a data set."""
    if step.kind == "prepare":
        return list(_splits(step))
    settings = "" if step.kind in ("tables", "report") else json.dumps(step.settings)
    return [commit for commit in plan.hub_models if commit in settings]


def fetch(plan: Plan, download: str) -> None:
    if download in plan.hub_models:
        repository, settings = plan.hub_models[download], json.dumps([step.settings for step in plan.steps.values()])
        subfolders = set(re.findall(rf'"{re.escape(repository)}:([^"]+)"', settings))
        readers = (step for step in plan.steps.values() if step.kind not in ("tokenise", "tables", "report"))
        fetch_model(repository, download, subfolders, weights=any(_loads(step.settings, download) for step in readers))
        return
    prepared = (step for step in plan.steps.values() if step.kind == "prepare")
    source = next(found for step in prepared if (found := _splits(step).get(download)))
    for files in layout_of(str(source.hub), source.commit, source.subset).read_for(str(source.part)).values():
        local_files(str(source.hub), source.commit, files)


def fetch_model(repository: str, commit: str, subfolders: Collection[str] = (), *, weights: bool = True) -> None:
    """Its settings and tokenizer, its weights and its adapter in one format, and its sentence-transformers modules.

    With no connection, the cache must hold all the weights that its own files call for.
    """
    top = Place(repository, commit)
    snapshot = cache_of(repository, "model") / "snapshots" / commit
    cached = (path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file())
    files = [PurePosixPath(name) for name in top.listed or cached]
    if not files:
        raise InputError(f"cannot download '{repository}' ({top.unanswered}); run once with a connection")
    folders = dict(_folders([top, *(top / name for name in subfolders)]))
    # Before the weights, so that a cache with all of those has all of these.
    for place in folders:
        for file in files:
            if file.parent == PurePosixPath(place.subfolder) and file.name.endswith(_SMALL):
                place.file(file.name)
    if not weights:
        return
    found = {place: _weights(place, _MODEL_FILES) + _weights(place, ADAPTER_FILES) for place in folders}
    for place, names in found.items():
        for name in names:
            _fetch_weights(place, name)
    if top.unanswered:
        lacking = [place for place, has_weights in folders.items() if has_weights and not found[place]]
        lacking += [place for place in folders if place.has(ADAPTER_CONFIG) and not place.has(*ADAPTER_FILES)]
        if lacking or not any(found.values()):
            problem = f"cannot download the weights of '{[*lacking, top][0]}' ({top.unanswered})"
            raise InputError(f"{problem}; run once with a connection")


def _splits(step: Step) -> dict[str, Source]:
    settings = step.spec(Prepare)
    return {digest_of(one.identity())[:16]: one for one in (settings.source, settings.classes_from) if one and one.hub}


def _loads(settings: Any, commit: str) -> bool:
    """Whether these settings read the commit's weights, and not only its architecture or its tokenizer."""
    if isinstance(settings, list):
        return any(_loads(item, commit) for item in settings)
    if not isinstance(settings, dict):
        return bool(settings == commit)
    model = settings.get("model")
    if isinstance(model, dict) and (model.get("weights") or model.get("pretrained") is False or settings.get("random")):
        settings = settings | {"commit": None}
    return _loads(list(settings.values()), commit)


def _folders(tops: list[Place]) -> Iterator[tuple[Place, bool]]:
    """Each with whether it is known to hold weights. A later answer about a folder wins."""
    for top in tops:
        modules = top.settings("modules.json") or ()
        yield top, not modules and len(tops) == 1 and top.has("config.json") and not top.has(ADAPTER_CONFIG)
        for module in modules:
            if not (place := top / module["path"]).has("config.json") and module["type"].endswith("Pooling"):
                raise InputError(f"cannot download the config.json of '{place}'; run once with a connection")
            yield place, module["type"].endswith(_WITH_WEIGHTS)


def _weights(place: Place, formats: tuple[str, ...]) -> list[str]:
    """The files of the format that the libraries prefer, with every shard that its index names."""
    name = next(filter(place.has, formats), None)
    if name and name.endswith(".index.json"):
        return sorted(set(place.settings(name)["weight_map"].values()))
    return [name] if name else []


def _fetch_weights(place: Place, name: str) -> None:
    if (path := place.file(name)) is None:
        cause = place.unanswered or "the repository lacks it"
        raise InputError(f"cannot download the {name} of '{place}' ({cause}); run once with a connection")
    if not _is_whole(path) and not _is_whole(place.download(name, again=True)):
        raise InputError(f"the {name} of '{place}' is damaged, also when downloaded again; choose another revision")


def _is_whole(path: Path) -> bool:
    """A copy that was cut short is noticed, with no need to read it all."""
    from safetensors import SafetensorError, safe_open

    if path.suffix != ".safetensors":
        with path.open("rb") as file:
            return zipfile.is_zipfile(path) or file.read(1) == b"\x80"  # A pickle, as torch wrote before 1.6.
    try:
        safe_open(path, "numpy")
    except SafetensorError:
        return False
    return True


if __name__ == "__main__":
    try:
        fetch(inherited_plan().plan, sys.argv[1])
    except InputError as error:
        sys.exit(str(error))
