"""Freeze training: the error of networks whose outer layers came from another run and stayed as they were."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from lamina.report.canvas import Chart, Line, line_charts
from lamina.report.curves import pool
from lamina.report.style import pens_for
from lamina.report.tables import Tables

_FROZEN, _LAST, _SOURCE = "train.frozen_layers", "train.frozen_last", "train.start_from"
_IDLE = ("seed", _FROZEN, "train.snapshots")
_CAPTION = (
    "This many layers are taken from the run in `train.start_from` and frozen, and the rest is trained anew. At 0 is "
    "the run that learns them all itself, if the study has it. A flat line means that the layers were as good."
)


def freezing_charts(tables: Tables) -> Iterator[Chart]:
    settings: dict[str, dict[str, str]] = {}
    for run, setting, value in tables["settings"].iter_rows():
        settings.setdefault(run, {})[setting] = value
    families: dict[frozenset[Any], dict[str, int]] = {}
    for run, own in settings.items():
        if own.get(_FROZEN, "null") != "null" and own.get(_SOURCE) != "null":
            families.setdefault(_recipe(own, _IDLE), {})[run] = int(own[_FROZEN]) + int(own.get(_LAST, 0))
    accuracy = tables["layers"].filter(metric="accuracy", split="test")
    errors = accuracy.filter(pl.col("layer") == pl.col("layer").max().over("run"))
    errors = errors.select("run", value=100 * (1 - pl.col("value")))
    common, lines = frozenset.intersection(*families) if families else frozenset(), []
    for (recipe, depths), pen in zip(families.items(), pens_for(len(families)), strict=True):
        plain = _recipe(dict(recipe), (_LAST, _SOURCE))
        scratch = [run for run, own in settings.items() if own.get(_SOURCE) == "null"]
        depths |= {run: 0 for run in scratch if _recipe(settings[run], (*_IDLE, _LAST, _SOURCE)) == plain}
        rows = errors.join(pl.DataFrame({"run": list(depths), "frozen": list(depths.values())}), on="run")
        shown = sorted(item for item in recipe if item not in common or item[0].startswith(_SOURCE))
        if curve := pool(rows, "frozen"):
            label = ", ".join(f"{key.removeprefix('train.')}={value}" for key, value in shown if "rows." not in key)
            lines.append(Line(label, pen, curve))
    yield from line_charts("freezing", "Freeze training", _CAPTION, [("", lines)], "Frozen layers", "Test error (%)")


def _recipe(settings: dict[str, str], without: tuple[str, ...]) -> frozenset[tuple[str, str]]:
    return frozenset(
        (key, value) for key, value in settings.items() if not any(f"{key}.".startswith(f"{one}.") for one in without)
    )
