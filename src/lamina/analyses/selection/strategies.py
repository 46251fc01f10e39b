"""Runs that tune some of their layers, pooled over seeds: what they score, and what they cost."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lamina.report.curves import of_runs
from lamina.report.groups import Group, Layout
from lamina.report.tables import Tables

COSTS = ("layers_tuned", "trainable_parameters", "step_seconds", "peak_memory_mb")
"""Columns of `runs`."""
METRICS = {
    "accuracy": "accuracy",
    "pearson": "Pearson correlation",
    "ap50": "AP50",
    "retrieval": "recall at 1",
    "loss": "loss",
    "matthews": "Matthews correlation",
    "f1": "F1",
}
"""A task's score is one that its data set asks for under `metrics`, or else the first of these that it has."""
_PROBLEM = re.compile(r"(dataset|data|model|model_args|train\.(samples|subset|label_noise|sample_seed|start_from))\b")


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and its standard error, which is 0 for a single one."""

    mean: float
    error: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Estimate | None":
        """None if a seed lacks the value, since the others' mean would be of other runs."""
        found = np.array(list(values), dtype=np.float64)
        if not len(found) or np.isnan(found).any():
            return None
        return cls(float(found.mean()), float(found.std(ddof=1)) / math.sqrt(len(found)) if len(found) > 1 else 0.0)


@dataclass(frozen=True)
class Outcome:
    split: str
    metric: str
    value: Estimate

    @property
    def words(self) -> str:
        return f"{self.split} {METRICS[self.metric]}"

    @property
    def merit(self) -> float:
        """Higher is better."""
        return -self.value.mean if self.metric == "loss" else self.value.mean


@dataclass(frozen=True)
class Strategy:
    group: Group
    label: str
    """What sets it apart from its rivals."""
    seeds: int
    layers: list[tuple[int, int, int]]
    """Bottom, top and head. There are several only if the seeds start from different networks."""
    reported: Outcome | None
    """At the head, on the most held-out split."""
    validation: Outcome | None
    costs: dict[str, Estimate | None]


def rival_strategies(tables: Tables, layout: Layout) -> list[tuple[str, list[Strategy]]]:
    """Sets of groups that tune one model on the same rows, and not all of it in every one, each with a title.

    The layout's panels will not do: they follow the order of the axes and the number of colours.
    """
    runs = tables["runs"]
    if "tuning" not in runs.columns or not (runs["tuning"] != "full").any():
        return []
    trained, problems = runs.filter(pl.col("tuning").is_not_null()), _problems(tables["settings"])
    # Freeze training tests another run's layers, and is no way to tune this model.
    borrowing = tables["settings"].filter(pl.col("value") != "null", setting="train.frozen_layers")["run"]
    trained = trained.filter(~pl.col("run").is_in(borrowing.to_list()))
    sets: dict[Any, list[tuple[Group, pl.DataFrame]]] = {}
    for group in layout.groups:
        if len(own := of_runs(trained, group.runs)):
            sets.setdefault(problems.get(own["run"][0]), []).append((group, own))
    pooled = [own for members in sets.values() for _, own in members]
    axes = [name for name in layout.axes if name != "seed" and _varies(name, pooled)]
    axes = [name for name in axes if not any(_varies(name, [own]) for own in pooled)]
    found = []
    for members in sets.values():
        if any((own["tuning"] != "full").any() for _, own in members):
            inner = [name for name in axes if _varies(name, [own for _, own in members])]
            title = _words(members[0][1], [name for name in axes if name not in inner], layout)
            rivals = [_strategy(g, _words(own, inner, layout) or g.label or g.title, own, tables) for g, own in members]
            found.append((title, rivals))
    return found


def skipped_runs(runs: pl.DataFrame) -> dict[str, str]:
    """Each with its reason."""
    return dict(runs.select("run", "skipped").drop_nulls().rows()) if "skipped" in runs.columns else {}


def setting_of(tables: Tables, run: str, name: str) -> str | None:
    """As the `settings` table spells it: text as it is, and all else as JSON."""
    return next(iter(tables["settings"].filter(run=run, setting=name)["value"]), None)


def recommended(strategies: Sequence[Strategy]) -> tuple[Strategy, Strategy] | None:
    """The strategy to use and the best, both by validation rows; None unless all have such a figure.

    It trains the fewest parameters of those within one standard error of the best (Breiman et al. 1984).
    """
    judged = [(one, one.validation) for one in strategies if one.validation]
    if len(judged) < len(strategies) or len({outcome.metric for _, outcome in judged}) != 1:
        return None
    best, top = max(judged, key=lambda pair: pair[1].merit)
    close = [(one, outcome) for one, outcome in judged if outcome.merit >= top.merit - top.value.error]

    def cost(pair: tuple[Strategy, Outcome]) -> tuple[float, float]:
        parameters = pair[0].costs["trainable_parameters"]
        return parameters.mean if parameters else math.inf, -pair[1].merit

    return min(close, key=cost)[0], best


def _problems(settings: pl.DataFrame) -> dict[str, frozenset[tuple[str, str]]]:
    """For each run, the settings that say what is learnt, and not how."""
    found: dict[str, set[tuple[str, str]]] = {}
    for run, setting, value in settings.select("run", "setting", "value").iter_rows():
        if _PROBLEM.match(setting):
            found.setdefault(run, set()).add((setting, value))
    return {run: frozenset(own) for run, own in found.items()}


def _varies(column: str, parts: Sequence[pl.DataFrame]) -> bool:
    return len({level for part in parts for level in part[column]}) > 1


def _words(runs: pl.DataFrame, axes: Sequence[str], layout: Layout) -> str:
    """A named axis may repeat the name of the data set that it sets."""
    levels = runs.row(0, named=True)
    return ", ".join(filter(None, dict.fromkeys(layout.names.title(levels, [axis]) for axis in axes)))


def _strategy(group: Group, label: str, runs: pl.DataFrame, tables: Tables) -> Strategy:
    metrics = [*reversed(json.loads(setting_of(tables, runs["run"][0], "data.metrics") or "[]")), *METRICS]
    rows = of_runs(tables["layers"], runs["run"])
    at_head = rows.filter(pl.col("layer") == pl.col("layer").max().over("run"))
    outcomes = {
        split: _outcome(at_head.filter(split=split), split, metrics, len(runs))
        for split in ("test", "validation", "train")
    }
    validation = outcomes["validation"] or _outcome(_validated(runs, tables), "validation", metrics, len(runs))
    return Strategy(
        group,
        label,
        len(runs),
        runs.select("layer_bottom", "layer_top", "layer_head").unique(maintain_order=True).rows(),
        next(filter(None, outcomes.values()), None),
        validation,
        {name: Estimate.of(runs[name]) if name in runs.columns else None for name in COSTS},
    )


def _outcome(rows: pl.DataFrame, split: str, metrics: Sequence[str], seeds: int) -> Outcome | None:
    metric = next((name for name in metrics if name in rows["metric"]), None)
    if metric is None or len(values := rows.filter(metric=metric)["value"]) != seeds:
        return None
    return Outcome(split, metric, value) if (value := Estimate.of(values)) else None


def _validated(runs: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """What training measured on validation rows, for the weights that it kept. A snapshot's are other weights."""
    rows = of_runs(tables["training"], runs["run"]).filter(pl.col("metric").str.starts_with("validation/"))
    if setting_of(tables, runs["run"][0], "snapshot") not in (None, "null"):
        return rows.clear()
    step = pl.col("step").max().over("run")
    if "kept_step" in runs.columns:
        rows, step = rows.join(runs.select("run", "kept_step"), on="run"), pl.coalesce("kept_step", step)
    return rows.filter(pl.col("step") == step).with_columns(pl.col("metric").str.strip_prefix("validation/"))
