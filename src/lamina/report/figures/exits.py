"""Accuracy against the mean exit layer, and the quality of the text that each layer generates."""

from collections.abc import Iterator

import polars as pl

from lamina.report.curves import Curve, of_runs
from lamina.report.figures.canvas import BAND, Chart, Line, line_charts, seed_lines
from lamina.report.groups import Group, Layout
from lamina.report.tables import Tables

_CAPTION = (
    "Each sample leaves at the first layer where the rule is met, and a line follows the rule's threshold from strict "
    "(right) to loose (left). A diamond is a threshold that was calibrated on validation rows for a risk bound; any "
    f"other point that you pick here is chosen on the rows that it is reported on. {BAND}"
)
_TEXT = {
    "perplexity": ("Perplexity", "How well each layer predicts the real continuations; lower is better."),
    "diversity": (
        "Diversity",
        "The product of the shares of distinct 2-, 3- and 4-grams in text sampled from a layer.",
    ),
    "coherence": ("Coherence", "The cosine between the sentence vectors of a prefix and of a layer's continuation."),
}


def exit_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    panels = []
    for panel in layout.panels:
        for (rule,), rows in tables["exits"].partition_by("rule", as_dict=True).items():
            # One legend serves all panels, and their models may differ in size.
            sized = [(g, parameters_of(g, tables) if len(layout.panels) == 1 else "") for g in panel.groups]
            lines = [_line(group, size, own) for group, size in sized if len(own := of_runs(rows, group.runs))]
            panels.append((", ".join(filter(None, [panel.title, f"rule: {rule}"])), lines))
    yield from line_charts(
        "exits", "Early exit: accuracy against depth", _CAPTION, panels, "Mean exit layer", "Accuracy"
    )


def generation_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    for column, (name, caption) in _TEXT.items():
        rows = tables["generation"].select("run", "layer", value=column).drop_nulls()
        if column == "perplexity":
            rows, name = rows.with_columns(pl.col("value").log10()), f"{name} (log 10)"
        panels, title = seed_lines(rows, layout, "layer"), f"Generated text: {column}"
        yield from line_charts(f"generation-{column}", title, f"{caption} {BAND}", panels, "Layer", name)


def parameters_of(group: Group, tables: Tables) -> str:
    """Empty if no step counted them."""
    counts = of_runs(tables["runs"], group.runs)["parameters"].drop_nulls()
    return f"{counts[0]:,}" if len(counts) else ""


def _line(group: Group, parameters: str, rows: pl.DataFrame) -> Line:
    accuracy, on_sweep = pl.col("accuracy"), pl.col("risk_bound").is_null()
    sweep = rows.filter(on_sweep).group_by("threshold", maintain_order=True)
    pooled = sweep.agg(pl.mean("mean_layer"), mean=accuracy.mean(), low=accuracy.min(), high=accuracy.max())
    marks = rows.filter(~on_sweep, pl.col("threshold").is_not_null()).select("mean_layer", "accuracy").rows()
    label = f"{group.label} ({parameters} parameters)" if parameters else group.label
    return Line(label, group.colour, Curve(*(column.to_numpy() for column in pooled.drop("threshold"))), marks=marks)
