"""How commands print messages, tables and times."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

MOST_ROWS = 24

# No markup, so that a label with brackets or colons stays text; no wrapping, so that a path can be copied.
OUT = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
ERR = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_error(message: str) -> None:
    ERR.print(f"error: {message}", style="red")


def print_warning(message: str) -> None:
    ERR.print(f"warning: {message}", style="yellow")


def print_table(header: list[str], rows: Sequence[Sequence[str | Text]], keys: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        whole = not position and all(len(row[0]) <= OUT.width // 3 for row in rows)
        table.add_column(name, justify="right" if position >= keys else "left", overflow="fold", no_wrap=whole)
    for row in rows:
        table.add_row(*row)
    OUT.print(table, soft_wrap=False)


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
