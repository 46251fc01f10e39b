"""A trace, as tables for the terminal and as a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

_GAP = 3


class Cell(NamedTuple):
    text: str
    probability: float | None = None

    @property
    def share(self) -> str:
        return "" if self.probability is None else f"{self.probability:.0%}"


@dataclass(frozen=True)
class Trace:
    """All its text is `printable`."""

    model: str
    text: str
    what: str
    """Such as "next token"."""
    positions: Sequence[str]
    layers: Sequence[Sequence[Cell]]
    """From layer 1, a cell for each position."""

    @property
    def caption(self) -> str:
        if self.layers[0][0].probability is None:
            return "The value that the model's own head reads from each layer."
        return (
            f"The most likely {self.what} that the model's own head reads from each layer, with its probability. "
            "Bold agrees with the last layer."
        )


def tables(trace: Trace, width: int, encoding: str) -> Iterator[Table]:
    """A row for each layer, and in each table as many positions as fit."""

    def text(words: str, style: str = "") -> Text:
        return Text(words.encode(encoding, "backslashreplace").decode(encoding), style)

    lots: list[list[list[Text]]] = []
    room = 0
    for position, cells in zip(trace.positions, zip(*trace.layers, strict=True), strict=True):
        column = [text(position)]
        column += [text(f"{c.share:>4} {c.text}", "bold" * (c.text == cells[-1].text)) for c in cells]
        if (needed := max(cell_len(cell.plain) for cell in column) + _GAP) > room:
            lots.append([])
            room = width - len("layer")
        lots[-1].append(column)
        room -= needed
    for lot in lots:
        table = Table("layer", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for column in lot:
            table.add_column(column[0], overflow="fold")
        for layer in range(1, len(trace.layers) + 1):
            table.add_row(str(layer), *(column[layer] for column in lot))
        yield table


def page(trace: Trace) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lamina.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("trace.html").render(trace=trace)
