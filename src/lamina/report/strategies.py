"""Runs that tune some of their layers, pooled over seeds: what they score, and what they cost."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from lamina.report.curves import of_runs
from lamina.report.groups import Group, Layout, Panel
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
    seeds: int
    layers: list[tuple[int, int, int]]
    """Bottom, top and head. There are several only if the seeds start from different networks."""
    reported: Outcome | None
    """At the head, on the most held-out split."""
    validation: Outcome | None
    costs: dict[str, Estimate | None]


def strategies_by_panel(tables: Tables, layout: Layout) -> list[tuple[Panel, list[Strategy]]]:
    """The groups that trained, in the panels where some tune less than the whole model."""
    runs = tables["runs"]
    if "tuning" not in runs.columns:
        return []
    trained = runs.filter(pl.col("tuning").is_not_null())
    selective = set(trained.filter(pl.col("tuning") != "full")["run"])
    return [
        (panel, [_strategy(g, own, tables) for g in panel.groups if len(own := of_runs(trained, g.runs))])
        for panel in layout.panels
        if any(selective.intersection(group.runs) for group in panel.groups)
    ]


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


def _strategy(group: Group, runs: pl.DataFrame, tables: Tables) -> Strategy:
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
