"""Accuracy against the mean exit layer, and what the thresholds save."""

from collections.abc import Iterator, Sequence

import polars as pl

from lamina.analyses.exits.settings import CHOICE_DISAGREEMENT
from lamina.report.canvas import Chart, Line, line_charts
from lamina.report.curves import Curve, at_chance, of_runs, seed_means
from lamina.report.findings import Overview
from lamina.report.groups import Group, Layout
from lamina.report.tables import Tables

_HEADER = ["Setting", "Parameters", "Rule", "Accuracy", "Changed", "Counted", "Measured"]
_CAPTION = (
    "Each sample leaves at the first layer where the rule is met, and a line follows the rule's threshold from strict "
    "(right) to loose (left). A diamond is a threshold that was calibrated on validation rows for a risk bound; any "
    "other point that you pick here is chosen on the rows that it is reported on."
)


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    panels = []
    for panel in layout.panels:
        for (rule,), rows in tables["exits"].partition_by("rule", as_dict=True).items():
            # One legend serves all panels, and their models may differ in size.
            sized = [(g, _parameters(g, tables) if len(layout.panels) == 1 else "") for g in panel.groups]
            lines = [_line(group, size, own) for group, size in sized if len(own := of_runs(rows, group.runs))]
            panels.append((", ".join(filter(None, [panel.title, f"rule: {rule}"])), lines))
    labels, limits = ("Mean exit layer", layout.words("Accuracy", "accuracy")), layout.limits("accuracy")
    yield from line_charts("exits", "Early exit: accuracy against depth", _CAPTION, panels, *labels, limits=limits)


def _parameters(group: Group, tables: Tables) -> str:
    """Empty if no step counted them."""
    counts = of_runs(tables["runs"], group.runs)["parameters"].drop_nulls()
    return f"{counts[0]:,}" if len(counts) else ""


def _line(group: Group, parameters: str, rows: pl.DataFrame) -> Line:
    accuracy, on_sweep = pl.col("accuracy"), pl.col("risk_bound").is_null()
    sweep = rows.filter(on_sweep).group_by("threshold", maintain_order=True)
    pooled = sweep.agg(pl.mean("mean_layer"), mean=accuracy.mean(), low=accuracy.min(), high=accuracy.max())
    marks = rows.filter(~on_sweep, pl.col("threshold").is_not_null()).select("mean_layer", "accuracy").rows()
    label = f"{group.label} ({parameters} parameters)" if parameters else group.label
    x, mean, low, high = (column.to_numpy() for column in pooled.drop("threshold"))
    return Line(label, group.pen, Curve(x, mean, low, high, "seeds" if (low < high).any() else None), marks)


def _overviews(tables: Tables, layout: Layout) -> Iterator[Overview]:
    """For each risk bound, a table of the calibrated thresholds."""
    for risk, calibrated in _by_risk(tables["exits"]):
        rows = []
        for group in layout.groups:
            for row in seed_means(of_runs(calibrated, group.runs), "rule"):
                shares = [f"{row[column]:.3f}" for column in ("accuracy", "disagreement")]
                speeds = [_times(row[column]) for column in ("speedup_layers", "speedup_measured")]
                rows.append([group.title, _parameters(group, tables), row["rule"], *shares, *speeds])
        yield Overview(f"Early exit and its speed-up under a risk bound of {risk:g}, mean over seeds", _HEADER, rows)


def findings(tables: Tables, layout: Layout) -> Iterator[str | Overview]:
    yield from _overviews(tables, layout)
    # A network that gives every row one answer can leave at its first layer, and would always gain most.
    guessing = at_chance(tables["runs"])
    groups = [group for group in layout.groups if guessing.isdisjoint(group.runs)]
    for risk, rows in _by_risk(of_runs(tables["exits"], (run for group in groups for run in group.runs))):
        points = [(row, group) for group in groups for row in seed_means(of_runs(rows, group.runs), "rule")]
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
    yield from _choice_sentence(tables["exit_choice"], groups)


def _choice_sentence(choices: pl.DataFrame, groups: Sequence[Group]) -> Iterator[str]:
    if points := [(own, group) for group in groups if len(own := of_runs(choices, group.runs))]:
        own, group = max(points, key=lambda point: point[0]["speedup_layers"].to_numpy().mean())
        speedup, changed = (own[column].to_numpy().mean() for column in ("speedup_layers", "disagreement"))
        yield (
            f"Aiming to change at most {CHOICE_DISAGREEMENT:.0%} of predictions, early exit reaches {_times(speedup)} "
            f"by the count of layers and changes {changed:.1%}, for {group.title} with the "
            f"{' or '.join(own['rule'].unique().sort())} rule. The threshold is picked on the reported rows of one "
            "random half, and measured on the other half; `risk_bounds` gives one with a promise."
        )


def _by_risk(exits: pl.DataFrame) -> list[tuple[float, pl.DataFrame]]:
    return [(risk, exits.filter(risk_bound=risk)) for risk in exits["risk_bound"].drop_nulls().unique().sort()]


def _times(speedup: float | None) -> str:
    return "" if speedup is None else f"{speedup:.2f}×"
