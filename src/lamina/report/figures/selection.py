"""Which layers set the classes apart."""

from collections.abc import Iterator

from lamina.report.figures.canvas import Chart
from lamina.report.groups import Layout
from lamina.report.tables import Tables


def selection_charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    yield from ()
