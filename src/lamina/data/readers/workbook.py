"""Excel's .xlsx, through openpyxl."""

import bisect
import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lamina.data.readers.delimited import table_of_records
from lamina.data.readers.records import Record, Records
from lamina.data.source import Table
from lamina.data.spool import Spool
from lamina.errors import InputError, notify, suggest
from lamina.study.schema.prepare import Reading

LARGEST_WORKBOOK = 2 * 10**9
"""Bytes, unpacked."""

Faults = dict[int, dict[int, str]]
"""By column and row, why a cell has no value."""
_FAULTS_KEPT = 100
"""For each column. That is more than a title and a header can hold."""


def read_workbook(path: Path, reading: Reading) -> Table:
    with _opened(path) as (values, formulas):
        name, faults = _choose_sheet(path, values, reading.sheet), Faults()
        rows = Spool(_rows(values[name], formulas[name], faults))
    width = max((len(cells) for _, cells in rows), default=0)
    records = Records(lambda: ((line, cells + [""] * (width - len(cells))) for line, cells in rows))

    def at(line: int) -> str:
        return f"{path}, sheet '{name}', row {line}"

    def fault(index: int, lines: Sequence[int]) -> str | None:
        found = ((line, why) for line, why in faults.get(index, {}).items() if bisect.bisect_right(lines, line))
        return next((f"{at(line)}: {why}" for line, why in found), None)

    table, lines = table_of_records(path, records, reading, at)
    return replace(table, columns=[replace(one, fault=fault(i, lines)) for i, one in enumerate(table.columns)])


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """openpyxl gives either a formula or its stored result, so the workbook is opened twice."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_WORKBOOK:
                raise InputError(f"{path} is over the limit of {LARGEST_WORKBOOK / 1e9:g} GB unpacked; save it as CSV")
        with path.open("rb") as one, path.open("rb") as other, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles and extensions.
            yield (
                openpyxl.load_workbook(one, read_only=True, data_only=True, keep_links=False),
                openpyxl.load_workbook(other, read_only=True, keep_links=False),
            )
    except (InputError, OSError):
        raise
    except Exception as error:  # openpyxl passes on the errors of its zip and XML parsers, and has no base for its own.
        raise InputError(f"{path} is not a readable workbook ({error}); save it again as .xlsx, or as CSV") from None


def _choose_sheet(path: Path, book: Any, wanted: str | None) -> str:
    names: list[str] = [sheet.title for sheet in book.worksheets]
    if wanted is not None:
        if found := [name for name in names if name.strip().casefold() == wanted.strip().casefold()]:
            return found[0]
        raise InputError(f"{path}: `sheet` is '{wanted}', and there is no such sheet; {suggest(wanted, names)}")
    starts = {
        sheet.title: [sum(map(bool, cells)) for _, cells in itertools.islice(_rows(sheet, sheet, {}), 20)]
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    used = [name for name, widths in starts.items() if widths]
    tables = [name for name in used if sum(width > 1 for width in starts[name]) > 1] or used or names[:1]
    if len(tables) != 1:
        raise InputError(f"{path} has several sheets with a table; set `sheet` to one of: {', '.join(tables)}")
    if len(used) > 1:
        notify(f"{path}: only the sheet '{tables[0]}' is read; set `sheet` to confirm or change that")
    return tables[0]


def _rows(values: Any, formulas: Any, faults: Faults) -> Iterator[Record]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # Some programs state too small a size, and the rows beyond it would be lost.
    for line, (cells, typed) in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1):
        texts = [_as_text(cell.value) for cell in cells]
        for index, (cell, written) in enumerate(zip(cells, typed, strict=True)):
            if (why := _fault(cell, written)) and len(own := faults.setdefault(index, {})) < _FAULTS_KEPT:
                own[line] = why
        while texts and not texts[-1].strip():
            texts.pop()
        if texts:
            yield line, texts


def _fault(cell: Any, written: Any) -> str | None:
    if cell.data_type == "e":
        return f"the cell holds the error {cell.value}; correct it, or remove the row"
    # A formula whose result is the empty text has the type `str`.
    if written.data_type == "f" and cell.value is None and cell.data_type != "str":
        return "the formula has no stored result; open the workbook in a spreadsheet program, and save it"
    return None


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        # Excel writes a control character as in `_x000D_`.
        text = re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
        return re.sub(r"\r\n?", "\n", text)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
