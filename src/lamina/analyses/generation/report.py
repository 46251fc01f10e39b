"""The quality of the text that each layer generates, and what self-speculation saves."""

from collections.abc import Iterator

from lamina.report.canvas import Chart, line_charts, seed_lines
from lamina.report.curves import of_runs, seed_means
from lamina.report.groups import Layout
from lamina.report.tables import Tables

_TEXT = {
    "perplexity": ("Perplexity", "How well each layer predicts the real continuations; lower is better."),
    "diversity": (
        "Diversity",
        "The product of the shares of distinct 2-, 3- and 4-grams in text sampled from a layer.",
    ),
    "coherence": ("Coherence", "The cosine between the sentence vectors of a prefix and of a layer's continuation."),
}


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    for column, (name, caption) in _TEXT.items():
        rows = tables["generation"].select("run", "layer", value=column).drop_nulls()
        panels, title = seed_lines(rows, layout, "layer"), f"Generated text: {column}"
        labels, limits = ("Layer", layout.words(name, column)), layout.limits(column)
        yield from line_charts(
            f"generation-{column}", title, caption, panels, *labels, limits=limits, log=column == "perplexity"
        )


def findings(tables: Tables, layout: Layout) -> Iterator[str]:
    points = [(row, g) for g in layout.groups for row in seed_means(of_runs(tables["speculation"], g.runs), "layer")]
    if points:
        best, group = max(points, key=lambda point: point[0]["speedup_measured"])
        yield (
            f"Self-speculation is fastest for {group.title}, drafting from layer {best['layer']}: "
            f"{best['acceptance']:.0%} of drafts are accepted, at {best['speedup_measured']:.2f}× the speed of "
            "plain decoding."
        )
