"""The plain readout and the lens in one figure, for all settings of a panel, and in a sentence."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from lamina.report.canvas import Chart, Line, line_charts, seed_lines
from lamina.report.curves import of_runs, pool
from lamina.report.groups import Layout
from lamina.report.style import pens_for
from lamina.report.tables import Tables

_MOST_SENTENCES = 4
_CAPTION = (
    "Solid lines read each layer with the last layer's head. Dashed lines first translate the layer with an affine map "
    "that was fitted on other rows. What the lens gains was already in the layer, in a form that the head cannot read."
)


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    for metric in ("accuracy", "loss"):
        by_split = tables["layers"].filter(metric=f"lens_{metric}").partition_by("split", as_dict=True)
        for (split,), lens in by_split.items():
            plain = tables["layers"].filter(metric=metric, split=split)
            both = zip(seed_lines(plain, layout, "layer"), seed_lines(lens, layout, "layer"), strict=True)
            yield from line_charts(
                f"{metric}-with-lens-{split}",
                f"{metric.capitalize()} by layer, with and without the tuned lens",
                f"{_CAPTION} Measured on the {split} split.",
                [(title, _paired(own, tuned, layout)) for (title, own), (_, tuned) in both],
                "Layer",
                layout.words(metric.capitalize(), metric),
                limits=layout.limits(metric),
                columns=layout.columns,
            )


def _paired(plain: list[Line], tuned: list[Line], layout: Layout) -> list[Line]:
    """A setting keeps its colour and its marker. A lone one has a colour to spare."""
    lines = []
    for line in plain if tuned else ():
        lead = f"{line.label}, " * bool(line.label)
        lines.append(replace(line, label=f"{lead}plain readout", pen=replace(line.pen, dashes="-")))
        pen = replace(pens_for(2)[1] if len(layout.groups) == 1 else line.pen, dashes="--")
        lines += [replace(own, label=f"{lead}tuned lens", pen=pen) for own in tuned if own.label == line.label]
    return lines


def findings(tables: Tables, layout: Layout) -> Iterator[str]:
    layers, found = tables["layers"], []
    for group in layout.groups:
        own = of_runs(layers, group.runs)
        splits = own.filter(metric="lens_loss")["split"]
        if split := next((name for name in ("test", "validation", "shifted") if name in splits), None):
            plain, lens = (pool(own.filter(pl.col("split") == split, metric=n), "layer") for n in ("loss", "lens_loss"))
            if plain and lens and len(plain.x) == len(lens.x) > 1:
                at, lead = lens.middle, f"For {group.title}, the" if len(layout.groups) > 1 else "The"
                change = f"{split} loss at layer {lens.x[at]} from {plain.mean[at]:.3f} to {lens.mean[at]:.3f}"
                found.append(f"{lead} tuned lens takes the {change}; the last layer has {plain.mean[-1]:.3f}.")
    yield from found if len(found) <= _MOST_SENTENCES else ()
