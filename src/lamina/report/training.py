"""Curves of the training itself."""

from collections.abc import Iterator

import polars as pl

from lamina.report.canvas import BAND, Chart, line_charts, seed_lines
from lamina.report.groups import Layout
from lamina.report.tables import Tables

_CAPTION = f"The last layer's loss on the validation rows. One that still falls at the end asks for more steps. {BAND}"


def training_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    rows = tables["training"].filter(pl.col("metric") == "validation/loss")
    panels = seed_lines(rows, layout, "step")
    yield from line_charts("training", "Validation loss during training", _CAPTION, panels, "Step", "Loss")
