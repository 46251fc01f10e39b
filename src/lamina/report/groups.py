"""How runs are laid out: seeds are pooled into groups, and the other axes become panels and colours."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from matplotlib import colormaps
from matplotlib.colors import to_hex

from lamina.study.analysis import Metric
from lamina.study.report_specs import AxisRow
from lamina.study.titles import title_of

PALETTE = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's colours, which stay apart under the common kinds of colour blindness."""

_PANEL_KEYS = frozenset({"dataset", "data", "model", "model_args"})


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone."""

    runs: list[str]
    title: str
    label: str
    """What sets it apart within a panel."""
    colour: str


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

    def by_run(self) -> dict[str, Group]:
        return {run: group for group in self.groups for run in group.runs}


def lay_out(runs: pl.DataFrame, axes: Sequence[AxisRow], metrics: Iterable[tuple[str, Metric]] = ()) -> Layout:
    rows, levels = runs.to_dicts(), {"dataset", "model", "seed", *(axis.name for axis in axes)}
    axes = [axis for axis in axes if axis.sets != ["seed"] and len({row[axis.name] for row in rows}) > 1]
    names = [axis.name for axis in axes]
    across = [axis.name for axis in axes if any(key.split(".")[0] in _PANEL_KEYS for key in axis.sets)]
    coloured = [name for name in names if name not in across] or across[-1:]
    while len(coloured) > 1 and len({title_of(row, coloured) for row in rows}) > len(PALETTE):
        coloured.pop()
    across = [name for name in names if name not in coloured]

    def label(row: Mapping[str, Any]) -> str:
        return title_of(row, coloured) or ("other" if coloured else str(row["model"]))

    labels = list(dict.fromkeys(map(label, rows)))
    colours = dict(zip(labels, colours_for(len(labels)), strict=True))
    members: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in rows:
        members.setdefault(tuple(row[name] for name in names), []).append(row)
    groups = [
        (
            first,
            Group(
                [row["run"] for row in same],
                title_of(first, names) or label(first),
                label(first),
                colours[label(first)],
            ),
        )
        for same in members.values()
        for first in same[:1]
    ]
    return Layout(
        [group for _, group in groups],
        _panels(groups, across),
        [name for name in runs.columns if name in levels],
        dict(metrics),
    )


def colours_for(count: int) -> list[str]:
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return [to_hex(colormaps["viridis"](0.9 * position / (count - 1))) for position in range(count)]


def _panels(groups: list[tuple[dict[str, Any], Group]], across: list[str]) -> list[Panel]:
    """A group on which an axis has no effect is drawn in every panel that it fits."""

    def fits(place: tuple[Any, ...], panel: tuple[Any, ...]) -> bool:
        return all(mine is None or mine == theirs for mine, theirs in zip(place, panel, strict=True))

    places = [tuple(row[name] for name in across) for row, _ in groups]
    distinct = list(dict.fromkeys(places))
    covered = {place for place, other in itertools.permutations(distinct, 2) if None in place and fits(place, other)}
    return [
        Panel(
            title_of(dict(zip(across, panel, strict=True)), across),
            [group for place, (_, group) in zip(places, groups, strict=True) if fits(place, panel)],
        )
        for panel in distinct
        if panel not in covered
    ]
