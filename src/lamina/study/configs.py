"""A grid cell resolved into checked settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lamina.errors import InputError, suggest
from lamina.registry import INPUTS
from lamina.study.document import Document, KeyPath
from lamina.study.dotted import lookup, merged, nest
from lamina.study.grid import Axis, Cell, Choice, Level, level_of
from lamina.study.keys import advice
from lamina.study.schema.base import Settings, validate
from lamina.study.schema.data import Dataset
from lamina.study.schema.model import Model
from lamina.study.schema.run import Run
from lamina.study.schema.study import StudyFile
from lamina.traits import InputKind

Levels = dict[str, Level | None]
"""A run's value on each axis; None where the axis has no effect on it."""
_SHARED = ("dataset", "model", "model_args", "seed")
_NOT_THE_SOURCE_S = ("start_from", "frozen_layers", "frozen_last", "layers", "adapters", "snapshots")
"""The run in `start_from` shares the first with this run, and all of `train` but the second."""


@dataclass(frozen=True)
class Config:
    """All that decides one run, with `run.data` and `run.model_args` laid over the data set and the model."""

    document: Document
    cell: Cell
    run: Run
    dataset_name: str
    dataset: Dataset
    model_name: str
    model: Model
    within: KeyPath = ()
    """For one of the two below, the path under `run` that asked for it."""
    source: "Config | None" = None
    """The run of `train.start_from`."""
    shifted: "Config | None" = None
    """The data set of `test_on`."""

    @property
    def seed(self) -> int | None:
        """None where nothing is drawn at random."""
        return self.run.seed if self.run.train or not (self.model.published or self.model.weights) else None

    @property
    def input_kind(self) -> InputKind:
        """What the studied layers read: for two towers, the input of the one in `args.tower`."""
        return INPUTS.entries[self.dataset.traits.input_of(self.model.args)]

    def resolved(self) -> dict[str, Any]:
        """Every setting that has an effect, in the shape of `run`."""
        return {
            "dataset": self.dataset_name,
            "model": self.model_name,
            **({} if self.seed is None else {"seed": self.seed}),
            "train": self.run.train.resolved() if self.run.train else None,
            **({"snapshot": self.run.snapshot} if self.run.train else {}),
            "test_on": self.run.test_on,
            "cache": self.run.cache.resolved(),
            "selection": self.run.selection.resolved(),
            "model_args": self.model.args,
            "data": self.dataset.resolved(),
        }

    def levels(self, axes: list[Axis]) -> Levels:
        """Where this run lies on each axis, and its data set, model and seed, which can be selected like axes."""
        resolved = self.resolved()
        levels: Levels = {name: resolved.get(name) for name in ("dataset", "model", "seed")}
        for axis in axes:
            choice = self.cell.get(axis.name)
            if not (axis.named and choice) and not any(map(self.has_effect, axis.keys)):
                levels[axis.name] = None
            elif choice := choice or next((one for one in axis.choices if _holds(one, resolved)), None):
                levels[axis.name] = choice.level
            else:  # An included cell that keeps what `run` says, or the others beside it.
                value = _value(resolved, axis.name) if not axis.named else {}
                levels[axis.name] = "default" if isinstance(value, Mapping) else level_of(value)
        return levels

    @property
    def sections(self) -> dict[str, Settings | None]:
        return {"train": self.run.train, "cache": self.run.cache, "selection": self.run.selection, "data": self.dataset}

    def has_effect(self, dotted: str) -> bool:
        head, key, *_ = [*dotted.split("."), None]
        if head in ("train", "data") and self.source and self.source.has_effect(dotted):
            return True
        if head in self.sections and key:
            return (section := self.sections[head]) is not None and key not in section.unused()
        return {"seed": self.seed is not None, "snapshot": bool(self.run.train)}.get(head, head in Run.model_fields)

    def model_error(self, key: str, problem: str) -> InputError:
        return self.document.error(("models", self.model_name, *key.split(".")), problem)

    def place(self, *path: str | int) -> KeyPath:
        """Where the user wrote the setting at this path under `run`."""
        where = _place(self.cell, (*self.within, *path))
        if where[0] == "run" and path[0] == "data" and not _is_written(self.document, where):
            return ("datasets", self.dataset_name, *path[1:])
        return where


def resolve_cell(document: Document, file: StudyFile, cell: Cell, plugins: Mapping[str, str]) -> Config:
    settings = document.values.get("run") or {}
    for choice in cell.values():
        for dotted, value in choice.settings.items():
            settings = merged(settings, nest(dotted, value))
    return _resolve(document, file, cell, plugins, settings, ())


def _resolve(
    document: Document,
    file: StudyFile,
    cell: Cell,
    plugins: Mapping[str, str],
    settings: Mapping[str, Any],
    within: KeyPath,
) -> Config:
    def refuse(path: KeyPath, problem: str) -> InputError:
        return document.error(_place(cell, (*within, *path)), problem)

    def advise(path: KeyPath) -> str | None:
        return advice(document, ("run", *within, *path), in_grid=_place(cell, (*within, *path))[0] == "grid")

    def pick(key: str, name: str | None, section: str) -> str:
        defined = getattr(file, section)
        if name is None and len(defined) == 1:
            return str(next(iter(defined)))
        if name is None:
            raise refuse((key,), f"is not set, here or in the grid; choose from: {', '.join(defined)}")
        if name not in defined:
            raise refuse((key,), f"'{name}' is not under `{section}`; {suggest(name, defined)}")
        return name

    run = validate(Run, settings, refuse, plugins, advise)
    dataset_name, model_name = pick("dataset", run.dataset, "datasets"), pick("model", run.model, "models")
    dataset, model = file.datasets[dataset_name], file.models[model_name]
    if run.data:
        values = merged(document.values["datasets"][dataset_name], run.data)
        dataset = validate(Dataset, values, lambda path, problem: refuse(("data", *path), problem), plugins)
    model = model.model_copy(update={"args": merged(model.args, run.model_args)})
    config = Config(document, cell, run, dataset_name, dataset, model_name, model, within)
    if run.test_on and pick("test_on", run.test_on, "datasets") != dataset_name:
        shifted = file.datasets[run.test_on]
        if "max_length" in run.data or shifted.max_length is None:
            shifted = shifted.model_copy(update={"max_length": dataset.max_length})
        second = Config(document, {}, Run(), run.test_on, shifted, model_name, model, ("test_on",))
        config = replace(config, shifted=second)
    if run.train and run.snapshot and run.snapshot not in run.train.snapshots:
        raise refuse(("snapshot",), f"epoch {run.snapshot} is not stored; add it to `train.snapshots`")
    if run.train and run.train.frozen_layers is not None and not run.train.start_from:
        raise refuse(("train", "frozen_layers"), "takes layers from `start_from`; to freeze the model's, use `layers`")
    if run.train and (changes := run.train.start_from):
        # `data` is laid over one data set's settings, and means nothing for another's.
        same_data = str(changes.get("dataset", dataset_name)) == dataset_name
        shared = {key: v for key, v in settings.items() if key in _SHARED or (key == "data" and same_data)}
        shared["train"] = {key: value for key, value in settings["train"].items() if key not in _NOT_THE_SOURCE_S}
        source = _resolve(document, file, cell, plugins, merged(shared, changes), (*within, "train", "start_from"))
        if source.run.train is None:
            problem = "names a run that does not train; to start from the model as it comes, remove it"
            raise refuse(("train", "start_from"), problem)
        if source.run.train.adapters or source.run.train.layers[-1] != "last":
            problem = "names a run with adapters or with blocks dropped, which is no longer this model; remove those"
            raise refuse(("train", "start_from"), problem)
        config = replace(config, source=source)
    return config


def _value(settings: Mapping[str, Any], dotted: str) -> Any:
    """An empty mapping stands for a key that is not set."""
    try:
        return lookup(settings, dotted)
    except KeyError:
        return {}


def _holds(choice: Choice, resolved: Mapping[str, Any]) -> bool:
    return bool(choice.settings) and all(_value(resolved, key) == value for key, value in choice.settings.items())


def _place(cell: Cell, path: KeyPath) -> KeyPath:
    """The axis that sets this path, if one does."""
    dotted = ".".join(map(str, path))
    for choice in cell.values():
        if any(f"{key}.".startswith(f"{dotted}.") or dotted.startswith(f"{key}.") for key in choice.settings):
            return choice.where
    return ("run", *path)


def _is_written(document: Document, where: KeyPath) -> bool:
    return where in document.lines or document.is_overridden(where)
