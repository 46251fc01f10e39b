"""Which layers to tune, in sentences."""

from collections.abc import Iterator

from lamina.report.groups import Layout
from lamina.report.tables import Tables


def selection_sentences(tables: Tables, layout: Layout) -> Iterator[str]:
    yield from ()
