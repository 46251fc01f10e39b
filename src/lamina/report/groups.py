"""How runs are laid out: seeds are pooled into groups, and the other axes become panels and pens."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from lamina.report.style import PALETTE, Pen, pens_for
from lamina.study.analysis import Metric
from lamina.study.grid import is_level
from lamina.study.report_specs import AxisRow
from lamina.study.schema.report import Report
from lamina.study.titles import Names

_SUBJECT_KEYS = frozenset({"dataset", "data", "model", "model_args"})
_PLAIN = Report()


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone."""

    runs: list[str]
    title: str
    label: str
    """What sets it apart within a panel."""
    pen: Pen
    levels: Mapping[str, Any]
    """Its value on each axis that has several. None where the axis has no effect on it."""
    words: Mapping[str, str]
    """The parts of its title, by axis."""
    dataset: str

    def apart_from(self, other: "Group") -> str:
        return ", ".join(own for axis, own in self.words.items() if own not in ("", other.words[axis])) or self.title


@dataclass(frozen=True)
class Panel:
    title: str
    groups: list[Group]


@dataclass(frozen=True)
class Layout:
    groups: list[Group]
    panels: list[Panel]
    axes: Sequence[str] = ()
    """The columns of `runs` that hold values of axes."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    """How to show each metric of the `layers` table."""
    look: Report = _PLAIN
    subjects: Sequence[str] = ()
    """The axes that choose a model or data, and not what is done with them."""
    columns: int | None = None
    """Where the panels fill a grid of axes, the number of values of the last one."""

    @property
    def names(self) -> Names:
        return Names(self.look.labels)

    def by_run(self) -> dict[str, Group]:
        return {run: group for group in self.groups for run in group.runs}

    def value(self, axis: str, group: Group, beside: Iterable[Group]) -> str:
        """A group's value on an axis. Beside figures of other data, it says which its own are of."""
        words = self.names.value(axis, group.levels[axis])
        is_plain = group.levels[axis] == group.dataset or all(other.dataset == group.dataset for other in beside)
        return words if is_plain else f"{words} on {self.names.value('dataset', group.dataset)}"

    def words(self, usual: str, *names: str) -> str:
        """The study's own for a quantity with these names, if it has any."""
        return next((self.look.labels[name] for name in names if name in self.look.labels), usual)

    def limits(self, *names: str) -> Sequence[float | None]:
        return next((self.look.limits[name] for name in names if name in self.look.limits), (None, None))


def lay_out(
    runs: pl.DataFrame, axes: Sequence[AxisRow], metrics: Iterable[tuple[str, Metric]] = (), look: Report = _PLAIN
) -> Layout:
    rows, words = runs.to_dicts(), Names(look.labels)
    levels = {"dataset", "model", "seed", *(axis.name for axis in axes)}
    axes = [axis for axis in axes if axis.sets != ["seed"] and len({row[axis.name] for row in rows}) > 1]
    names = [axis.name for axis in axes]
    rows = _in_order(rows, names, look.order) if look.order else rows
    subjects = [axis.name for axis in axes if any(key.split(".")[0] in _SUBJECT_KEYS for key in axis.sets)]
    across = _across(rows, names, subjects) if look.panels is None else [n for n in look.panels if n in names]
    drawn = [name for name in names if name not in across]

    def label(row: Mapping[str, Any]) -> str:
        return words.title(row, drawn) or ("other" if drawn else "" if across else words.value("model", row["model"]))

    labels = list(dict.fromkeys(map(label, rows)))
    pens = dict(zip(labels, pens_for(len(labels)), strict=True))
    members: dict[tuple[Any, ...], Group] = {}
    for row in rows:
        own = {name: row[name] for name in names}
        title, parts = words.title(row, names) or label(row) or "other", {n: words.title(row, [n]) for n in names}
        group = Group([], title, label(row), pens[label(row)], own, parts, row["dataset"])
        members.setdefault(tuple(own.values()), group).runs.append(row["run"])
    groups = list(members.values())
    places = _places(groups, across)
    panels = [Panel(words.title(place, across), [g for g in groups if _fits(g.levels, place)]) for place in places]
    columns = _period([place[across[-1]] for place in places]) if len(across) > 1 else None
    shown = {name: replace(metric, axis=look.labels.get(name, metric.axis)) for name, metric in metrics}
    return Layout(groups, panels, [n for n in runs.columns if n in levels], shown, look, subjects, columns)


def _period(values: list[Any]) -> int | None:
    """How many distinct values there are, if the list repeats them in one order."""
    count = len(set(values))
    return count if values and values == values[:count] * (len(values) // count) else None


def _in_order(rows: list[dict[str, Any]], axes: Sequence[str], order: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    ranks = {}
    for axis in axes:
        seen = [level for level in dict.fromkeys(row[axis] for row in rows) if level is not None]
        first = [level for value in order.get(axis, ()) for level in seen if is_level(value, level)]
        ranks[axis] = [None, *first, *seen]
    return sorted(rows, key=lambda row: [ranks[axis].index(row[axis]) for axis in axes])


def _across(rows: Sequence[Mapping[str, Any]], axes: Sequence[str], subjects: Sequence[str]) -> list[str]:
    """The axes that get panels: those of models and data, and as many more as leave a colour for every line."""
    drawn = [axis for axis in axes if axis not in subjects] or list(subjects[-1:])
    while len(drawn) > 1 and len({tuple(row[axis] for axis in drawn) for row in rows}) > len(PALETTE):
        drawn.pop()
    return [axis for axis in axes if axis not in drawn]


def _fits(levels: Mapping[str, Any], place: Mapping[str, Any]) -> bool:
    """A group on which an axis has no effect is drawn in every panel that it fits."""
    return all(levels[axis] is None or levels[axis] == level for axis, level in place.items())


def _places(groups: Sequence[Group], across: Sequence[str]) -> list[dict[str, Any]]:
    """Each panel's values of axes. The first of these axes varies slowest."""
    keys = list(dict.fromkeys(tuple(group.levels[axis] for axis in across) for group in groups))
    seen = [list(dict.fromkeys(column)) for column in zip(*keys, strict=True)]
    keys.sort(key=lambda key: [levels.index(level) for levels, level in zip(seen, key, strict=True)])
    places = [dict(zip(across, key, strict=True)) for key in keys]
    covered = [one for one, other in itertools.permutations(places, 2) if None in one.values() and _fits(one, other)]
    return [place for place in places if place not in covered]
