"""Settings that the user wrote, and that no run reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lamina.registry import OBJECTIVES
from lamina.study.configs import Config
from lamina.study.document import KeyPath
from lamina.study.dotted import flatten
from lamina.study.schema.base import Settings
from lamina.study.schema.study import StudyFile
from lamina.study.schema.train import Train

_NEEDS = {
    "seed": "a run that trains, or a model with random weights",
    "snapshot": "a run that trains",
    "train.steepness": "`weighting: power` or `exponential`, under an objective that weights the layers",
    "train.drops": "`schedule: step`",
    "train.select": "`best` in `layers`",
    "train.sample_seed": "`samples` or `label_noise`",
    "selection.subset": "`rows`",
    "data.max_length": "a task that reads text",
    "data.encoding": "`files` that lamina reads itself",
    "data.header": "`files` that lamina reads itself",
}
_TRUE_ANYWAY = (("pretrained", False), ("head", "new"))
"""Of a model that has no weights to start from."""


@dataclass(frozen=True)
class Idle:
    place: KeyPath
    key: tuple[Any, ...]
    """The same wherever the setting is written: in `run`, in an axis, or in a data set."""
    problem: str


def idle_settings(file: StudyFile, configs: Sequence[Config]) -> Iterator[Idle]:
    """Those that are not at their default, and have no effect in any of the runs that they reach."""
    found: dict[tuple[KeyPath, str], Config] = {}
    for config in configs:
        for run, dotted in _unread(config):
            found.setdefault((_place(run, dotted), dotted), run)
    for (place, dotted), run in found.items():
        if not any(one.has_effect(dotted) and _place(one, dotted) == place for one in _with_others(configs)):
            key = "run", dotted, run.dataset_name if dotted.startswith("data.") else None
            yield Idle(place, key, f"{dotted} has no effect in any run; remove it{_cure(run, dotted)}")
    for place, section in _sections(file):
        for name in _given_in_vain(section):
            about = type(section).model_fields[name].description
            yield Idle(
                (*place, name), (*place, name), f"has no effect, given the settings beside it; remove it. {about}"
            )


def is_read(key: tuple[Any, ...], file: StudyFile, configs: Sequence[Config]) -> bool:
    """Whether this study would read the setting with an `Idle`'s key."""
    if key[0] == "run":
        return any(run.has_effect(key[1]) and key[2] in (None, run.dataset_name) for run in _with_others(configs))
    return any(place == key[:-1] and key[-1] not in section.unused() for place, section in _sections(file))


def _with_others(configs: Sequence[Config]) -> Iterator[Config]:
    for config in configs:
        yield config
        yield from _with_others([other for other in (config.source, config.shifted) if other])


def _unread(config: Config) -> Iterator[tuple[Config, str]]:
    """A run to start from answers only for what `start_from` gives it. The rest it has from this run."""
    yield from ((config, dotted) for dotted in _changed(config) if not config.has_effect(dotted))
    if config.source and config.run.train:
        own = [f"{key}." for key in flatten(config.run.train.start_from or {})]
        yield from (
            (run, dotted)
            for run, dotted in _unread(config.source)
            if run is not config.source or any(key.startswith(f"{dotted}.") for key in own)
        )


def _changed(config: Config) -> Iterator[str]:
    yield from (name for name in ("seed", "snapshot") if getattr(config.run, name))
    for head, section in config.sections.items():
        yield from (f"{head}.{name}" for name in (_given_in_vain(section) if section else ()))


def _given_in_vain(section: Settings) -> list[str]:
    values = {name: getattr(section, name) for name in sorted(section.unused() & section.model_fields_set)}
    fields = type(section).model_fields
    return [
        name for name, value in values.items() if value != fields[name].default and (name, value) not in _TRUE_ANYWAY
    ]


def _place(config: Config, dotted: str) -> KeyPath:
    """The values of a plain axis stand or fall together."""
    place = config.place(*dotted.split("."))
    return place[:2] if place[0] == "grid" and len(place) == 3 and isinstance(place[2], int) else place


def _cure(config: Config, dotted: str) -> str:
    if dotted in _NEEDS:
        return f", or add what it needs: {_NEEDS[dotted]}"
    if not dotted.startswith("train.") or not config.run.train:
        return ""
    name = dotted.removeprefix("train.")
    able = [objective for objective in OBJECTIVES.entries if name not in Train(objective=objective).unused()]
    return f", or use an `objective` that reads it: {', '.join(able)}" if able else ""


def _sections(file: StudyFile) -> Iterator[tuple[KeyPath, Settings]]:
    """The settings that are the same for all runs."""

    def within(place: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Settings]]:
        if isinstance(value, Settings):
            yield place, value
        if isinstance(value, Settings | dict | list):
            for name, inner in enumerate(value) if isinstance(value, list) else dict(value).items():
                yield from within((*place, name), inner)

    yield from within(("models",), file.models)
    yield from within(("analyses",), file.analyses)
