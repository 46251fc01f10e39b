"""What the tables of early exit and self-speculation say."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from lamina.report.curves import of_runs
from lamina.report.figures.exits import parameters_of
from lamina.report.groups import Layout
from lamina.report.tables import Tables
from lamina.study.schema.exits import CHOICE_DISAGREEMENT

_HEADER = ["Setting", "Parameters", "Rule", "Accuracy", "Changed", "Counted", "Measured"]


def exit_overviews(tables: Tables, layout: Layout) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """For each risk bound, the title, header and rows of a table of the calibrated thresholds."""
    for risk, calibrated in _by_risk(tables["exits"]):
        rows = []
        for group in layout.groups:
            for row in _pooled(of_runs(calibrated, group.runs), "rule"):
                shares = [f"{row[column]:.3f}" for column in ("accuracy", "disagreement")]
                speeds = [_times(row[column]) for column in ("speedup_layers", "speedup_measured")]
                rows.append([group.title, parameters_of(group, tables), row["rule"], *shares, *speeds])
        yield f"Early exit and its speed-up under a risk bound of {risk:g}, mean over seeds", _HEADER, rows


def exit_sentences(tables: Tables, layout: Layout) -> Iterator[str]:
    exits = tables["exits"]
    for risk, rows in _by_risk(exits):
        points = [(row, group) for group in layout.groups for row in _pooled(of_runs(rows, group.runs), "rule")]
        best, group = max(points, key=lambda point: point[0]["speedup_layers"])
        if rows["threshold"].is_null().all():
            yield f"No exit threshold could be calibrated for a risk bound of {risk:g}; the notices say why."
            continue
        measured = f" and {_times(best['speedup_measured'])} in measured time" if best["speedup_measured"] else ""
        yield (
            f"Under a risk bound of {risk:g}, early exit gains most for {group.title} with the {best['rule']} rule: "
            f"{_times(best['speedup_layers'])} by the count of layers{measured}, with accuracy {best['accuracy']:.3f} "
            f"and {best['disagreement']:.1%} of predictions changed."
        )
    yield from _choice_sentence(tables["exit_choice"], layout)
    yield from _speculation_sentence(tables["speculation"], layout)


def _choice_sentence(choices: pl.DataFrame, layout: Layout) -> Iterator[str]:
    if points := [(own, group) for group in layout.groups if len(own := of_runs(choices, group.runs))]:
        own, group = max(points, key=lambda point: point[0]["speedup_layers"].to_numpy().mean())
        speedup, changed = (own[column].to_numpy().mean() for column in ("speedup_layers", "disagreement"))
        yield (
            f"Aiming to change at most {CHOICE_DISAGREEMENT:.0%} of predictions, early exit reaches {_times(speedup)} "
            f"by the count of layers and changes {changed:.1%}, for {group.title} with the "
            f"{' or '.join(own['rule'].unique().sort())} rule. The threshold is picked on the reported rows of one "
            "random half, and measured on the other half; `risk_bounds` gives one with a promise."
        )


def _speculation_sentence(speculation: pl.DataFrame, layout: Layout) -> Iterator[str]:
    points = [(row, g) for g in layout.groups for row in _pooled(of_runs(speculation, g.runs), "layer")]
    if points:
        best, group = max(points, key=lambda point: point[0]["speedup_measured"])
        yield (
            f"Self-speculation is fastest for {group.title}, drafting from layer {best['layer']}: "
            f"{best['acceptance']:.0%} of drafts are accepted, at {_times(best['speedup_measured'])} the speed of "
            "plain decoding."
        )


def _by_risk(exits: pl.DataFrame) -> list[tuple[float, pl.DataFrame]]:
    return [(risk, exits.filter(risk_bound=risk)) for risk in exits["risk_bound"].drop_nulls().unique().sort()]


def _pooled(rows: pl.DataFrame, *keys: str) -> list[dict[str, Any]]:
    """Means over seeds. One that a seed lacks is null, since the others' mean would be of other runs than its row's."""
    values = pl.selectors.float() - pl.selectors.by_name(*keys)
    mean = pl.when(values.null_count() == 0).then(values.mean())
    return rows.group_by(*keys, maintain_order=True).agg(mean).to_dicts()


def _times(speedup: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}×"
