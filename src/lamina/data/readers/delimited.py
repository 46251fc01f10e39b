"""Rows of cells under a header, as in CSV, TSV and a spreadsheet."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from lamina.data.readers.decoding import TextFile
from lamina.data.readers.header import find_header
from lamina.data.readers.records import Record, Records, split_records
from lamina.data.source import MOST_COLUMNS, Place, Table, column_of
from lamina.data.spool import Spool, in_chunks
from lamina.errors import InputError, notify
from lamina.study.schema.prepare import Reading

_SAMPLE_CHUNKS = 4


def read_delimited(file: TextFile, reading: Reading) -> Table:
    return table_of_records(file.path, split_records(file), reading, lambda line: f"{file.path}, line {line}")[0]


def table_of_records(path: Path, records: Records, reading: Reading, at: Place) -> tuple[Table, Sequence[int]]:
    """The table, and the line of each row. `at` names a line."""
    sample = [record for chunk in itertools.islice(in_chunks(records, _size), _SAMPLE_CHUNKS) for record in chunk]
    if wide := next((line for line, cells in sample if len(cells) > MOST_COLUMNS), None):
        raise InputError(f"{at(wide)}: this row is over the limit of {MOST_COLUMNS:,} fields; give each row a line")
    header = find_header(sample, reading, at) if sample else None
    body = records
    if header is None:
        names: list[str | None] = [None] * records.usual_width
    else:
        line, top = sample[header]
        if header:
            title = f"'{' '.join(sample[0][1]).strip()[:60]}'"
            notify(f"{at(line)} is the header, and what is above it is passed over: {title}")
        names, repeated = [cell.strip() or None for cell in top], list[int]()

        def below() -> Iterator[Record]:
            for record in itertools.islice(records, header + 1, None):
                if record[1] != top:
                    yield record
                elif not repeated:
                    repeated.append(record[0])
                    notify(f"{at(record[0])} repeats the header, and is passed over")

        body = Records(below)
        while len(names) > 1 and not names[-1] and 2 * body.filled[len(names) - 1] <= body.count:
            names.pop()
    del sample
    lines, columns = _spool(body, len(names), at)
    table = Table(str(path), len(lines), list(map(column_of, names, columns)), lambda row: at(lines[row]), path)
    return table, lines


def _spool(body: Records, width: int, at: Place) -> tuple[Spool[int], list[Spool[str]]]:
    lines, columns, even = Spool[int](), [Spool[str]() for _ in range(width)], True
    for chunk in in_chunks(body, _size):
        numbers, rows = zip(*chunk, strict=True)
        even = even and set(map(len, rows)) == {width}
        lines.add_chunk(numbers)
        found = itertools.chain(itertools.zip_longest(*rows, fillvalue=""), itertools.repeat([""] * len(rows)))
        for column, cells in zip(columns, found, strict=False):
            column.add_chunk(cells)
    if not even:
        _check_uneven_rows(body, width, at)
    return lines, columns


def _check_uneven_rows(body: Records, width: int, at: Place) -> None:
    """Some programs add empty cells to a row, and some leave out its last ones if they are empty."""
    # A row that lacks a column which nearly all others fill has more likely lost a delimiter, or is a broken line.
    least = 1 + max((index for index in range(width) if body.filled[index] >= 0.9 * (body.count - 1) > 0), default=0)
    usual = body.usual_width
    for line, cells in body:
        # A stray delimiter can push text into a last column that is often empty.
        spilled = least < width < len(cells) != usual and cells[width - 1].strip()
        if len(cells) < least or spilled or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{at(line)}: this row has {len(cells)} field{'s' * (len(cells) > 1)}, and the file has "
                f"{width} columns; quote any text that holds the delimiter or a line break, or mend or remove the row"
            )


def _size(record: Record) -> int:
    return len("".join(record[1])) + 60 * len(record[1])
