"""The splits of a data set in the Hub's layout, remote or in a folder."""

from pathlib import Path
from typing import Any

from lamina.errors import InputError, suggest
from lamina.study.configs import Config
from lamina.study.hub import pin_hub, remembered, split_revision
from lamina.study.hub_layout import layout_of
from lamina.study.schema.base import SplitName
from lamina.study.schema.prepare import Source
from lamina.study.sources import Sources

_USUAL_NAMES: dict[SplitName, tuple[str, ...]] = {
    "train": ("train",),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}


def pin_hub_splits(config: Config, name: str, sources: Sources) -> dict[SplitName, Source]:
    dataset, document, where = config.dataset, config.document, config.place("data", "hub")
    commit = None
    source: dict[str, Any]
    if name.startswith((".", "/", "~")) or any((base / name).is_dir() for base in document.bases(where)):
        version = sources.pin_files(document, where, [name])
        source, location = {"hub_folder": version}, str((sources.paths(document, where, [name]) or [Path(name)])[0])
    else:
        version = commit = pin_hub(sources, document, where, name, "dataset")
        location = split_revision(name)[0]
        source = {"hub": location, "commit": commit}

    def ask() -> list[str]:
        return list(layout_of(location, commit, dataset.subset).files)

    offered: list[str] | None = None
    if not version.startswith("provisional"):
        try:
            offered = remembered(sources, ["splits", version, dataset.subset or ""], ask)
        except InputError as error:
            sources.unavailable(document.error(where, str(error)), name)
    parts = _choose(config, offered, sources)
    return {split: Source(subset=dataset.subset, part=part, **source) for split, part in parts.items()}


def _choose(config: Config, offered: list[str] | None, sources: Sources) -> dict[SplitName, str]:
    wanted, where = config.dataset.hub_splits, config.place("data", "hub_splits")
    if offered is None:
        cut = {split for split in _USUAL_NAMES if getattr(config.dataset.split, split, None)}
        return wanted or {split: split for split in _USUAL_NAMES if split not in cut}
    if wanted:
        for part in wanted.values():
            if part not in offered:
                raise config.document.error(where, f"the data set has no split '{part}'; {suggest(part, offered)}")
        return wanted
    chosen = {split: name for split, names in _USUAL_NAMES.items() for name in reversed(names) if name in offered}
    if others := ", ".join(name for name in offered if name not in chosen.values()):
        if not chosen:
            raise config.document.error(where, f"is needed, since the data set's splits are: {others}")
        notice = f"The splits {others} of '{config.dataset_name}' are not used; `hub_splits` can choose them."
        sources.notices.append(notice)
    return chosen
