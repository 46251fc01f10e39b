"""Excel workbooks."""

import datetime
import zipfile

import openpyxl
import pytest

from lamina.errors import InputError
from tests.data.bench import rows_of

TASK = {"task": "text-classification"}
HEADER, ROWS = ("text", "label"), [("It broke, again", "bad"), ("Łódź\nis lovely", "good"), ("007", "good")]


def workbook(bench, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(bench.folder / "a.xlsx")
    return "a.xlsx"


def edit(bench, old, new):
    """As another program would have written the sheet."""
    with zipfile.ZipFile(bench.folder / "a.xlsx") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(bench.folder / "a.xlsx", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


def test_a_table_is_found_under_a_title_among_blank_rows_and_beside_notes(bench):
    rows = [("Reviews",), (), *((None, *row) for row in (HEADER, ROWS[0], (), *ROWS[1:]))]
    name = workbook(bench, Notes=[("Exported in March",), ("by Ann",)], Data=rows)
    assert rows_of(bench.read(name, **TASK)) == ROWS
    assert bench.said("only the sheet 'Data' is read")


def test_typed_cells_are_read_as_they_show(bench):
    name = workbook(bench, Data=[HEADER, (1984, 1), (datetime.date(2024, 2, 1), 2.0), (True, "1")])
    assert rows_of(bench.read(name, **TASK)) == [("1984", "1"), ("2024-02-01", "2"), ("True", "1")]
    name = workbook(bench, Data=[HEADER, ("one", 1.25), ("two", 1e-7)])
    assert rows_of(bench.read(name, task="regression")) == [("one", 1.25), ("two", 1e-7)]


def test_several_tables_need_a_sheet_and_each_split_may_have_its_own(bench):
    name = workbook(bench, Old=[HEADER, *ROWS], New=[HEADER, *ROWS[1:]])
    with pytest.raises(InputError, match="set `sheet` to one of: Old, New"):
        bench.read(name, **TASK)
    assert rows_of(bench.read(name, sheet="new", **TASK)) == ROWS[1:]
    splits = bench.prepare(files={"train": name, "test": name}, sheet={"train": "Old", "test": "New"}, **TASK)
    assert (rows_of(splits["train"]), rows_of(splits["test"])) == (ROWS, ROWS[1:])


def test_a_formula_gives_its_stored_result_and_is_refused_without_one(bench):
    name = workbook(bench, Data=[(*HEADER, "unread"), ("one", 0, "=1+2"), ("two", "=0+1", "=1+2")])
    with pytest.raises(InputError, match="sheet 'Data', row 3: the formula has no stored result"):
        bench.read(name, **TASK)
    edit(bench, b"<f>0+1</f>", b"<f>0+1</f><v>1</v>")
    assert rows_of(bench.read(name, **TASK)) == [("one", "0"), ("two", "1")]


def test_an_error_is_not_read_as_a_text(bench):
    with pytest.raises(InputError, match="row 5: the cell holds the error #REF!"):
        bench.read(workbook(bench, Data=[HEADER, *ROWS, ("#REF!", "bad")]), **TASK)


def test_rows_beyond_a_sheet_s_stated_size_are_read(bench):
    name = workbook(bench, Data=[HEADER, *ROWS])
    edit(bench, b'ref="A1:B4"', b'ref="A1:B2"')
    assert rows_of(bench.read(name, **TASK)) == ROWS
