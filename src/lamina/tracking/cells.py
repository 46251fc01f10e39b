"""What MLflow says of a grid cell beside its journals: its params, its summary metrics and its description."""

import re
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

from lamina.store.journal import Point
from lamina.store.skipped import Ending
from lamina.study.grid import level_of
from lamina.study.plan.build import RunPlan

NOT_USED = "not used"
PLACES = ("first", "middle", "last", "mean")

Curves = dict[tuple[str, str], dict[int, Point]]
"""By split and metric, and then by layer."""


def params_of(run: RunPlan) -> dict[str, Any]:
    """Every setting, and every axis as the tables have it. MLflow would pool all runs that lack one in a group."""
    params = dict(run.params)
    for axis, level in run.levels.items():
        if axis not in params or level_of(params[axis]) != level:
            params[axis] = NOT_USED if level is None else level
    return params


def curves_of(points: Iterable[Point]) -> Curves:
    curves: Curves = {}
    for point in points:
        if found := re.fullmatch(r"layers/([^/]+)/(.+)", point.key):
            curves.setdefault((found[1], found[2]), {})[point.step] = point
    return curves


def summarise(curves: Curves) -> Iterator[tuple[str, Point]]:
    """As in the `ablation` table: places count among the model's blocks, and a mean is over all of them or absent."""
    depth = max((layer for curve in curves.values() for layer in curve), default=0)
    layers = dict(zip(PLACES, ([1], [(depth + 1) // 2], [depth], list(range(1, depth + 1))), strict=True))
    for (split, metric), curve in curves.items():
        for place, among in layers.items():
            if depth and curve.keys() >= set(among):
                value = fmean(curve[layer].value for layer in among)
                yield split, Point(f"{split}/{metric}_{place}", 0, value, curve[among[-1]].time)


def describe(run: RunPlan, ending: Ending | None) -> str:
    """In Markdown. It holds no result, since a description that its reader has added to is never written again."""
    model, dataset = _quoted(run.model), _quoted(run.dataset)
    if run.training:
        objective = _quoted(run.params["train.objective"])
        sentences = [f"The model {model}, trained on {dataset} with the objective {objective}."]
        sentences += [f"This is its snapshot after epoch {run.snapshot}."] if run.snapshot else []
    else:
        sentences = [f"The model {model} on {dataset}, with no training."]
    if chosen := [f"{_quoted(axis)} is {_quoted(level)}" for axis, level in run.levels.items() if level is not None]:
        sentences.append(f"In the grid, {', '.join(chosen)}.")
    if idle := [_quoted(axis) for axis, level in run.levels.items() if level is None]:
        sentences.append(f"It is the same run for every {' and '.join(idle)}.")
    sentences += [f"Its state is {ending.state}: {_quoted(ending.reason)}."] if ending else []
    return " ".join([*sentences, f"The study's tables call it {_quoted(run.id)}."])


def _quoted(value: Any) -> str:
    """As code, within more backticks than it has in a row."""
    text = " ".join(str(value).splitlines())
    longest = max(map(len, re.findall("`+", text)), default=0)
    return f"{'`' * (longest + 1)} {text} {'`' * (longest + 1)}" if longest else f"`{text}`"
