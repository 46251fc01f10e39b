"""Curves of the training itself."""

from collections.abc import Iterator

import polars as pl

from lamina.report.canvas import Chart, line_charts, seed_lines
from lamina.report.groups import Layout
from lamina.report.tables import Tables

_LOSS = "validation/loss"
_CAPTION = "The last layer's loss on the validation rows. One that still falls at the end asks for more steps."


def training_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    rows = tables["training"].filter(pl.col("metric") == _LOSS)
    panels = seed_lines(rows, layout, "step")
    labels, limits = ("Step", layout.words("Validation loss", _LOSS)), layout.limits(_LOSS)
    title = "Validation loss during training"
    yield from line_charts("training", title, _CAPTION, panels, *labels, limits=limits, columns=layout.columns)
