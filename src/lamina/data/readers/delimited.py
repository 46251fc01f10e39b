"""CSV and TSV."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lamina.data.cells import is_number, tidy
from lamina.data.columns import USUAL_NAMES
from lamina.data.readers.records import Record, split_records, usual_width
from lamina.data.source import Reading, plain_name
from lamina.data.table import Table, column_of
from lamina.errors import InputError, Notice
from lamina.study.plan.companions import IMAGE_SUFFIXES

_TITLE_ROWS = 10


def read_delimited(path: Path, text: str, reading: Reading) -> Table:
    records = split_records(text, str(path))
    header = _find_header(path, records, reading) if records else None
    names: Sequence[str | None] = [None] * usual_width(records)
    if header is not None:
        if header:
            title = f"'{' '.join(records[0].cells).strip()[:60]}'"
            where = f"{path}, line {records[header].line}"
            warnings.warn(f"{where} is the header, and what is above it is passed over: {title}", Notice, 1)
        top = records[header].cells
        names, records = [cell.strip() or None for cell in top], records[header + 1 :]
        if repeated := [record.line for record in records if record.cells == top]:
            warnings.warn(f"{path}, line {repeated[0]} repeats the header, and is passed over", Notice, 1)
            records = [record for record in records if record.cells != top]
    while len(names) > 1 and header is not None and not names[-1] and _mostly_empty(records, len(names) - 1):
        names = names[:-1]
    rows = _even_rows(path, records, len(names))
    columns = [column_of(name, [row[index] for row in rows]) for index, name in enumerate(names)]
    return Table(str(path), len(rows), columns, lambda row: f"{path}, line {records[row].line}", path)


def _even_rows(path: Path, records: Sequence[Record], width: int) -> list[list[str]]:
    """Some programs add empty cells to a row, and some leave out its last ones if they are empty."""
    # A row that lacks a column which nearly all others fill has more likely lost a delimiter, or is a broken line.
    filled = Counter(index for record in records for index, cell in enumerate(record.cells) if cell.strip())
    least = 1 + max((index for index in range(width) if filled[index] >= 0.9 * (len(records) - 1) > 0), default=0)
    usual = usual_width(records)
    for line, cells in records:
        # A stray delimiter can push text into a last column that is often empty.
        spilled = least < width < len(cells) != usual and cells[width - 1].strip()
        if len(cells) < least or spilled or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{path}, line {line}: this row has {len(cells)} field{'s' * (len(cells) > 1)}, and the file has "
                f"{width} columns; quote any text that holds the delimiter or a line break, or mend or remove the row"
            )
    return [cells + [""] * (width - len(cells)) for _, cells in records]


def _find_header(path: Path, records: Sequence[Record], reading: Reading) -> int | None:
    """The header's index among the records. Any before it are a title."""
    if reading.header is False:
        return None
    given = {plain_name(key) for key in reading.given.values() if isinstance(key, str)}
    several = usual_width(records) > 1
    wide = [row for row, record in enumerate(records[:_TITLE_ROWS]) if len(_filled(record)) > several] or [0]
    for row in wide:
        names = {plain_name(cell) for cell in _filled(records[row])}
        if given and given <= names:
            return row
        # Only a title may be passed over, and a title is narrower than the table.
        titled = all(len(_filled(record)) < len(names) for record in records[:row])
        if not given and len(names & USUAL_NAMES) > (not titled) and _could_be_header(records, row):
            return row
    row = wide[0]
    if reading.header or given:
        return row
    first, body = records[row].cells, records[row + 1 :]
    below = [[text for one in body for text in map(str.strip, one.cells[i : i + 1]) if text] for i in range(len(first))]
    plausible = _could_be_header(records, row) or _numbers_the_columns(first, below)
    if not plausible and not _stands_apart(first, below):
        return None
    typed = any(
        tidy(cell) and cells and (all(map(is_number, cells)) or all(map(_is_image, cells)))
        for cell, cells in zip(first, below, strict=True)
    )
    sentences = sum(any(len(cell.split()) > 3 for cell in one.cells) for one in body)
    if plausible and (typed or sentences > max(1, len(body) / 2)):
        problem = f"is read as the header ({', '.join(first)}); set `header` to confirm or change that"
        warnings.warn(f"{path}, line {records[row].line} {problem}", Notice, 1)
        return row
    raise InputError(
        f"{path}, line {records[row].line}: cannot tell whether this is a header or a row ({', '.join(first)}); "
        "set `header` to true or false"
    )


def _could_be_header(records: Sequence[Record], row: int) -> bool:
    """A header's cells are no numbers, files or sentences, and are not among the values below them."""
    top = records[row].cells
    below = [record.cells for record in records[row + 1 :] if record.cells != top]
    usual = len(USUAL_NAMES & set(map(plain_name, top)))
    if usual > 1:
        return True
    return not any(
        is_number(cell)
        or _is_image(cell)
        or (len(cell.split()) > 4 and not usual)
        or sum(cells[index : index + 1] == [cell] for cells in below) > (len(below) / 100 if usual else 0)
        for index, cell in enumerate(top)
        if cell.strip()
    )


def _numbers_the_columns(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """As pandas does for columns without names, perhaps after an index."""
    names = list(first if first[0] else first[1:])
    return names == [str(i) for i in range(len(names))] and any(
        cells and not any(map(is_number, cells)) for cells in below
    )


def _stands_apart(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a cell is a word that its column never repeats, though nearly all the column's other values recur."""
    if any(is_number(cell) or _is_image(cell) for cell in first):
        return False
    for cell, cells in zip(first, below, strict=True):
        counts = Counter(cells)
        if (
            tidy(cell)
            and len(cells) > 3
            and cell.strip() not in counts
            and 20 * list(counts.values()).count(1) < len(cells)
        ):
            return True
    return False


def _mostly_empty(records: Sequence[Record], index: int) -> bool:
    return 2 * sum(any(map(str.strip, record.cells[index : index + 1])) for record in records) <= len(records)


def _filled(record: Record) -> list[str]:
    return [cell for cell in record.cells if cell.strip()]


def _is_image(cell: str) -> bool:
    return f".{cell.strip().rpartition('.')[2].lower()}" in IMAGE_SUFFIXES and "." in cell
