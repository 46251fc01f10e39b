"""Splitting delimited text into records, with the delimiter and the quoting that it really has.

A file either quotes as RFC 4180 says, or has no quoting at all, like GLUE's. Read in the wrong way, either one loses
rows without an error. So both ways are tried, and the one that gives rows of one width is taken.
"""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from lamina.data.readers.decoding import LONGEST_ROW, TextFile
from lamina.errors import InputError

_DELIMITERS = ("\t", ";", "|", ",")
"""On a tie the earlier wins: a comma is the likeliest to be in every row by chance."""
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_SAMPLE_LINES = 200

Record = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""


class Records:
    """Rows that are not blank. Each pass over them reads them again."""

    def __init__(self, read: Callable[[], Iterable[Record]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Record]:
        return iter(self._read())

    @functools.cached_property
    def widths(self) -> Counter[int]:
        return Counter(len(cells) for _, cells in self)

    @functools.cached_property
    def filled(self) -> Counter[int]:
        """For each column, the rows that have something in it."""
        return Counter(index for _, cells in self for index, cell in enumerate(cells) if cell.strip())

    @property
    def count(self) -> int:
        return self.widths.total()

    @property
    def usual_width(self) -> int:
        widths = self.widths
        return max(widths, key=lambda width: (widths[width] if width > 1 else widths[width] / 3, width), default=0)

    @property
    def agreement(self) -> float:
        return self.widths[self.usual_width] / max(1, self.count)

    def cells(self) -> Iterator[str]:
        return (cell for _, cells in self for cell in cells)


def find_delimiter(file: TextFile) -> tuple[str, float]:
    """The delimiter, and the share of the first rows that it splits alike."""
    sample = "\n".join(_first(itertools.dropwhile(lambda line: not line.strip(), file.lines()))).lstrip().split("\n")

    def fit(delimiter: str) -> float:
        spaced = _is_spaced(sample, delimiter)
        ways = [Records(lambda: _quoted(sample, delimiter, spaced, strict=False))]
        # Inside quotes, any character may be in every row.
        if delimiter == "\t" or not any(line.startswith('"') or line.endswith('"') for line in sample):
            ways.append(Records(lambda: _literal(sample, delimiter, spaced)))
        return max(records.agreement if records.usual_width > 1 else 0 for records in ways)

    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    return (best, fits[best]) if fits[best] > 0.3 else ("\t", 0)


def split_records(file: TextFile) -> Records:
    declared = re.fullmatch(r'"?sep=(.)"?', next(file.lines()))  # Excel's hint
    delimiter = declared[1] if declared else find_delimiter(file)[0]

    def lines() -> Iterator[str]:
        return itertools.chain([""], itertools.islice(file.lines(), 1, None)) if declared else file.lines()

    spaced = _is_spaced(lines(), delimiter)
    literal = Records(lambda: _literal(lines(), delimiter, spaced))
    if not any('"' in line for line in lines()):
        return literal
    quoted = Records(lambda: _quoted(lines(), delimiter, spaced, strict=True))
    try:
        swallows = next((line for line, cells in quoted if _may_hold_rows(cells, delimiter)), None)
        width = quoted.usual_width if swallows or delimiter == "\t" else None
    except csv.Error as error:
        if (delimiter == "\t" or _is_even(literal)) and not _mostly_quoted(literal):
            return literal
        cure = "close the quote, and write a quote inside a quoted field as two"
        raise InputError(f"{file.path}, {error}; {cure}") from None
    whole_lines = width is not None and literal.usual_width == width and _is_even(literal)
    if delimiter == "\t" and whole_lines:
        return quoted if quoted.count == literal.count and _shows_quoting(literal) else literal
    if delimiter == "\t" and quoted.agreement < literal.agreement:
        return literal
    if swallows and (whole_lines or delimiter == "\t"):
        raise InputError(
            f"{file.path}, line {swallows}: a quote opens here and closes on a later line, and what is between may be "
            "rows; remove the stray quotes, or save the file as JSON Lines or Parquet"
        )
    return quoted


def _may_hold_rows(cells: list[str], delimiter: str) -> bool:
    return any("\n" in cell and cell.count(delimiter) >= len(cells) - 1 > 0 for cell in cells)


def _first(lines: Iterable[str], most: int = _SAMPLE_LINES, characters: int = LONGEST_ROW) -> Iterator[str]:
    for line in itertools.islice(lines, most):
        if (characters := characters - len(line) - 1) < -1:
            return
        yield line


def _is_even(records: Records) -> bool:
    """Whether all rows have one width, but for a title."""
    width, titles = records.usual_width, 0
    for _, cells in itertools.takewhile(lambda record: len(record[1]) != width, records):
        if any(cell.count('"') % 2 for cell in cells):
            return False
        titles += 1
    return titles + records.widths[width] == records.count


def _mostly_quoted(records: Records) -> bool:
    closed = Counter(bool(_QUOTED.fullmatch(cell)) for cell in records.cells() if cell.startswith('"'))
    return closed.total() > records.count / 2 and closed[True] > closed[False]


def _shows_quoting(records: Records) -> bool:
    """Whether a program put the quotes there, or they may as well be a text's own."""
    quoted, doubled, for_commas = 0, False, True
    for cell in records.cells():
        if '"' in cell and not _QUOTED.fullmatch(cell):
            return False
        quoted += '"' in cell
        doubled |= '""' in cell
        for_commas &= ('"' in cell) == ("," in cell)
    return doubled or for_commas or quoted >= records.count - 1


def _is_spaced(lines: Iterable[str], delimiter: str) -> bool:
    """Whether a space follows every delimiter, as typed by hand."""
    bare, mark = re.sub(r'"[^"]*"', '"', "\n".join(_first(lines, 20_000, 20_000))), re.escape(delimiter)
    return delimiter != "\t" and f"{delimiter} " in bare and not re.search(rf'{mark}[^\s"{mark}]', bare)


def _literal(lines: Iterable[str], delimiter: str, spaced: bool) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if any(map(str.strip, cells := line.split(delimiter))):
            yield number, [cell.lstrip(" ") for cell in cells] if spaced else cells


def _quoted(lines: Iterable[str], delimiter: str, spaced: bool, *, strict: bool) -> Iterator[Record]:
    line, length = 1, 0

    def fed() -> Iterator[str]:
        nonlocal length
        for text in lines:
            if (length := length + len(text) + 1) > LONGEST_ROW + 1:
                raise csv.Error
            yield f"{text}\n"

    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(fed(), delimiter=delimiter, strict=strict, skipinitialspace=spaced)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line, length = reader.line_num + 1, 0
    except csv.Error:
        where = (
            f"within a row's limit of {LONGEST_ROW:,} characters" if length > LONGEST_ROW else "where its field ends"
        )
        raise csv.Error(f"line {line}: a quote is not closed {where}") from None
