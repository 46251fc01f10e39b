"""Splitting delimited text into records, with the delimiter and the quoting that it really has.

A file either quotes as RFC 4180 says, or has no quoting at all, like GLUE's. Read in the wrong way, either one loses
rows without an error. So both ways are tried, and the one that gives rows of one width is taken.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lamina.errors import InputError

_DELIMITERS = ("\t", ";", "|", ",")
"""On a tie the earlier wins: a comma is the likeliest to be in every row by chance."""
_QUOTED = re.compile(r'"([^"]|"")*"')
_SAMPLE_LINES = 200


class Record(NamedTuple):
    line: int
    cells: list[str]


def find_delimiter(text: str) -> tuple[str, float]:
    """The delimiter, and the share of the first rows that it splits alike."""
    sample = "\n".join(text.lstrip().split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES])

    def fit(delimiter: str) -> float:
        ways = [_quoted(sample, delimiter, strict=False)]
        # Inside quotes, any character may be in every row.
        if delimiter == "\t" or not any(line.startswith('"') or line.endswith('"') for line in sample.split("\n")):
            ways.append(_literal(sample, delimiter))
        return max(_agreement(records) if usual_width(records) > 1 else 0 for records in ways)

    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS}
    best = max(fits, key=lambda delimiter: fits[delimiter])
    return (best, fits[best]) if fits[best] > 0.3 else ("\t", 0)


def split_records(text: str, name: str) -> list[Record]:
    """Without blank rows."""
    if declared := re.match(r'"?sep=(.)"?(?=\n)', text):  # Excel's hint
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = find_delimiter(text)[0]
    literal = _literal(text, delimiter)
    if '"' not in text:
        return literal
    try:
        quoted = _quoted(text, delimiter, strict=True)
    except csv.Error as error:
        if (delimiter == "\t" or _is_even(literal)) and not _mostly_quoted(literal):
            return literal
        raise InputError(f"{name}, {error}; close the quote, and write a quote inside a quoted field as two") from None
    whole_lines = _is_even(literal) and usual_width(literal) == usual_width(quoted)
    if delimiter == "\t" and whole_lines:
        return quoted if len(quoted) == len(literal) and _shows_quoting(literal) else literal
    if delimiter == "\t" and _agreement(quoted) < _agreement(literal):
        return literal
    for line, cells in quoted if whole_lines or delimiter == "\t" else ():
        if any("\n" in cell and cell.count(delimiter) >= len(cells) - 1 > 0 for cell in cells):
            raise InputError(
                f"{name}, line {line}: a quote opens here and closes on a later line, and what is between may be "
                "rows; remove the stray quotes, or save the file as JSON Lines or Parquet"
            )
    return quoted


def usual_width(records: Sequence[Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width] if width > 1 else widths[width] / 3, width), default=0)


def _agreement(records: Sequence[Record]) -> float:
    width = usual_width(records)
    return sum(len(record.cells) == width for record in records) / max(1, len(records))


def _is_even(records: Sequence[Record]) -> bool:
    """Whether all rows have one width, but for a title."""
    width = usual_width(records)
    first = next((row for row, record in enumerate(records) if len(record.cells) == width), 0)
    return all(len(record.cells) == width for record in records[first:]) and not any(
        cell.count('"') % 2 for record in records[:first] for cell in record.cells
    )


def _mostly_quoted(records: Sequence[Record]) -> bool:
    opened = [cell for record in records for cell in record.cells if cell.startswith('"')]
    return len(opened) > len(records) / 2 and sum(bool(_QUOTED.fullmatch(cell)) for cell in opened) > len(opened) / 2


def _shows_quoting(records: Sequence[Record]) -> bool:
    """Whether a program put the quotes there, or they may as well be a text's own."""
    cells = [cell for record in records for cell in record.cells if '"' in cell]
    if not all(_QUOTED.fullmatch(cell) for cell in cells):
        return False
    with_commas = [cell for record in records for cell in record.cells if "," in cell]
    return any('""' in cell for cell in cells) or len(cells) >= len(records) - 1 or cells == with_commas


def _is_spaced(text: str, delimiter: str) -> bool:
    """Whether a space follows every delimiter, as typed by hand."""
    bare, mark = re.sub(r'"[^"]*"', '"', text[:20_000].rpartition("\n")[0] or text), re.escape(delimiter)
    return delimiter != "\t" and f"{delimiter} " in bare and not re.search(rf'{mark}[^\s"{mark}]', bare)


def _literal(text: str, delimiter: str) -> list[Record]:
    spaced = _is_spaced(text, delimiter)
    rows = (line.split(delimiter) for line in text.split("\n"))
    return [
        Record(number, [cell.lstrip(" ") for cell in cells] if spaced else cells)
        for number, cells in enumerate(rows, 1)
        if any(map(str.strip, cells))
    ]


def _quoted(text: str, delimiter: str, *, strict: bool) -> list[Record]:
    csv.field_size_limit(2**31 - 1)
    spaced = _is_spaced(text, delimiter)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=spaced)
    records, line = [], 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                records.append(Record(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise csv.Error(f"line {line}: a quote is not closed where its field ends") from None
    return records
