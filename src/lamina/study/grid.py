"""The grid: axes, their product, `exclude` and `include`."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lamina.errors import InputError, suggest
from lamina.study.document import Document, KeyPath, parse_value
from lamina.study.dotted import flatten
from lamina.study.keys import advice
from lamina.study.schema.base import check_label
from lamina.study.schema.run import Run

MAX_RUNS, MAX_AXES, MAX_ENTRIES = 100_000, 100, 1_000
RUN_FIGURES = (
    *("train_seconds", "step_seconds", "peak_memory_mb", "parameters", "trainable_parameters", "kept_step"),
    *("layer_bottom", "layer_top", "layer_head", "layers_tuned", "best_layer"),
)
RUN_COLUMNS = ("run", "state", "reason", "skipped", "tuning", *RUN_FIGURES)
"""Columns of the `runs` table, beside those of axes and analyses."""

Level = str | int | float | bool
"""An axis's value as the tables show it."""


@dataclass(frozen=True)
class Choice:
    """One value of one axis."""

    level: Level
    settings: dict[str, Any]
    """Dotted paths under `run`, and what they become."""
    where: KeyPath


@dataclass(frozen=True)
class Axis:
    name: str
    choices: tuple[Choice, ...]
    named: bool

    @property
    def keys(self) -> set[str]:
        return {key for choice in self.choices for key in choice.settings}

    @property
    def is_seed(self) -> bool:
        """Whether its runs are repeats, whatever it is called."""
        return self.keys == {"seed"}

    def find(self, value: Any) -> Choice | None:
        return next((choice for choice in self.choices if is_level(value, choice.level)), None)


Cell = dict[str, Choice]
"""A choice for each axis. One from `include` may leave axes out, which keep the value in `run`."""


def level_of(value: Any) -> Level:
    """Null is spelt out, because an empty cell in a table means that the axis has no effect there."""
    if value is None:
        return "none"
    return value if isinstance(value, Level) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def is_level(value: Any, level: Level) -> bool:
    """Whether `value` names this level. Labels are text, but `2` or `on` as a value is a number or a bool."""
    if level_of(value) == level:
        return True
    if isinstance(level, str) and isinstance(value, int | float):
        try:
            return bool(parse_value(level) == value)
        except InputError:
            return False
    return False


def expand_grid(document: Document, grid: Mapping[str, Any]) -> tuple[list[Axis], list[Cell]]:
    included = _entries(document, grid, "include")
    if len(set(grid).union(*(entry for _, entry in included)) - {"exclude", "include"}) > MAX_AXES:
        raise document.error(("grid",), f"has more than {MAX_AXES} axes, which is the limit; make some one named axis")
    axes = {name: _axis(document, name, values) for name, values in grid.items() if name not in ("exclude", "include")}
    if (size := math.prod(len(axis.choices) for axis in axes.values())) > MAX_RUNS:
        raise document.error(("grid",), f"makes {size:,} runs, and the limit is {MAX_RUNS:,}; split the study")
    _refuse_shared_keys(document, list(axes.values()))
    excluded = [_exclusion(document, axes, *entry) for entry in _entries(document, grid, "exclude")]
    product = (dict(zip(axes, row, strict=True)) for row in itertools.product(*(a.choices for a in axes.values())))
    cells = [cell for cell in product if not any(all(cell[n] in among for n, among in e.items()) for e in excluded)]
    for where, entry in included:
        cells.append({name: _include(document, axes, (*where, name), name, value) for name, value in entry.items()})
        _refuse_shared_keys(document, [Axis(name, (choice,), named=False) for name, choice in cells[-1].items()])
    if not cells:
        raise document.error(("grid", "exclude"), "leaves no run")
    return list(axes.values()), cells


def _axis(document: Document, name: str, values: Any) -> Axis:
    where = ("grid", name)
    if values is None or values in ([], {}):
        raise document.error(where, "the axis is empty; give it values, or remove it")
    if isinstance(values, list):
        _check_path(document, where, name)
        choices = [Choice(level_of(v), flatten({name: v}), (*where, i)) for i, v in enumerate(values)]
        return Axis(name, tuple(choices), named=False)
    if not isinstance(values, dict):
        raise document.error(
            where, f"an axis is a list of values, as in [{values}], or a mapping of labels to settings"
        )
    return Axis(name, tuple(_labelled(document, (*where, label), v) for label, v in values.items()), named=True)


def _labelled(document: Document, where: KeyPath, settings: Any) -> Choice:
    if not isinstance(settings, dict | None):
        dotted = ".".join(map(str, where[1:]))
        cure = f"; for a plain axis, write `{dotted}: [...]` on one line" if isinstance(settings, list) else ""
        raise document.error(where, f"a label holds settings, as in {{train.lr: 1e-3}}{cure}")
    for key in settings or {}:
        _check_path(document, (*where, key), key)
    try:
        return Choice(check_label(str(where[-1])), flatten(settings or {}), where)
    except ValueError as error:
        raise document.error(where[:-1], str(error)) from None


def _check_path(document: Document, where: KeyPath, dotted: str) -> None:
    """Only the first part: the rest is checked with the run that it leads to."""
    head, _, rest = dotted.partition(".")
    if head == "run":
        raise document.error(where, f"axes are paths under `run`; write '{rest}'")
    if head not in Run.model_fields:
        known = [*Run.model_fields, "exclude", "include"]
        hint = advice(document, ("run", *dotted.split(".")), in_grid=True) or suggest(head, known)
        raise document.error(where, f"'{head}' is not a key of `run`; {hint}")


def _entries(document: Document, grid: Mapping[str, Any], key: str) -> list[tuple[KeyPath, dict[str, Any]]]:
    entries = grid.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) and entry for entry in entries):
        raise document.error(("grid", key), "should be a list of mappings, as in [{model: large, seed: 2}]")
    if len(entries) > MAX_ENTRIES:
        raise document.error(
            ("grid", key), f"has {len(entries):,} entries, and the limit is {MAX_ENTRIES:,}; split the study"
        )
    return [(("grid", key, position), entry) for position, entry in enumerate(entries)]


def _exclusion(
    document: Document, axes: Mapping[str, Axis], where: KeyPath, entry: Mapping[str, Any]
) -> dict[str, list[Choice]]:
    among: dict[str, list[Choice]] = {}
    for name, value in entry.items():
        if name not in axes:
            raise document.error((*where, name), f"not an axis; {suggest(name, axes)}")
        several = isinstance(value, list) and value and not axes[name].find(value)
        found = [_existing(document, (*where, name), axes[name], one) for one in (value if several else [value])]
        among[name] = [choice for choice in axes[name].choices if any(choice.level == one.level for one in found)]
    return among


def _existing(document: Document, where: KeyPath, axis: Axis, value: Any) -> Choice:
    if choice := axis.find(value):
        return choice
    levels = [choice.level for choice in axis.choices]
    raise document.error(where, f"the axis has no value {value!r}; {suggest(value, levels)}")


def _include(document: Document, axes: dict[str, Axis], where: KeyPath, name: str, value: Any) -> Choice:
    """An included cell may bring a new value or a new axis, and `axes` grows so that the tables tell it apart."""
    axis = axes.get(name, Axis(name, (), named=False))
    if axis.named:
        return _existing(document, where, axis, value)
    if choice := axis.find(value):
        return choice
    _check_path(document, where, name)
    choice = Choice(level_of(value), flatten({name: value}), where)
    axes[name] = Axis(name, (*axis.choices, choice), named=False)
    return choice


def _refuse_shared_keys(document: Document, axes: list[Axis]) -> None:
    for first, second in itertools.combinations(axes, 2):
        for one, other in itertools.product(sorted(first.keys), sorted(second.keys)):
            if f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}."):
                key = max(one, other, key=len)
                problem = f"both this axis and '{first.name}' set {key}; make them one named axis"
                raise document.error(second.choices[0].where[:2], problem)
