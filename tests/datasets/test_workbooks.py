"""Merged cells, formulas and the choice among sheets."""

import re
import zipfile
from pathlib import Path

import openpyxl
import pytest

from reading import examples_in
from zoo_core import UserError, binary_tables
from zoo_core.runs.migration import migrate
from zoo_datasets import LabelledText

ROWS = [[f"the parcel came on day {number}", ("late", "fine")[number // 30]] for number in range(60)]
NOTES = [["Exported from the help desk"], ["Contact", "support"]]
CODEBOOK = [["column", "meaning"], ["message", "what was written"], ["team", "who answered"]]


def save(sheets, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        book.worksheets[0].merge_cells(cells)
    book.save("book.xlsx")


def rewrite(part, pattern, new):
    with zipfile.ZipFile("book.xlsx") as book:
        parts = {name: book.read(name) for name in book.namelist()}
    parts[part], count = re.subn(pattern, new, parts[part])
    assert count
    with zipfile.ZipFile("book.xlsx", "w") as book:
        for name, content in parts.items():
            book.writestr(name, content)


def cells():
    return [row for _, row in binary_tables.sheet_rows(Path("book.xlsx"))]


def read(**options):
    return [[each.text, each.label] for each in examples_in(LabelledText, "book.xlsx", **options)]


def test_a_merged_value_fills_its_range_and_a_title_stays_a_title():
    save({"data": [["Tickets of May"], [], ["text", "label"], *ROWS]}, ["A1:B2", "B4:B33", "B34:B63"])
    assert read() == ROWS
    assert len(read(merged_cells="first", unlabelled="skip")) == 2


def test_a_block_is_filled_and_a_range_adds_neither_rows_nor_columns():
    save({"data": [["a", "b", "c"], [1, 2, 3], [4, "n/a"], [5], [6, 7, 8]]}, ["B3:XFD4", "A5:A9"])
    assert cells()[1:] == [["1", "2", "3"], ["4", "n/a", "n/a"], ["5", "n/a", "n/a"], ["6", "7", "8"]]


def test_a_header_of_two_rows_has_its_names_in_the_second():
    save({"data": [["team", "size"], [None, "w", "h"], ["x", 1, 2]]}, ["A1:A2", "B1:C1"])
    assert cells() == [["", "size", ""], ["team", "w", "h"], ["x", "1", "2"]]
    save({"data": [["text", "label"], [], *ROWS]}, ["A1:A2", "B1:B2"])
    assert read() == ROWS


@pytest.mark.parametrize("stored", [b"<v></v>", b"<v/>", b"", b"<v>0</v>"])
def test_formulas_that_were_never_computed_are_named(stored):
    save({"data": [["text", "label", "size"], *([*row, f"=LEN(A{n})<9"] for n, row in enumerate(ROWS, 2))]})
    rewrite("xl/worksheets/sheet1.xml", rb"<v></v>|<v ?/>", stored)
    with pytest.raises(UserError, match=r"sheet 'data'.* C2 =LEN\(A2\)<9.*data.formulas=stored"):
        read()
    assert read(formulas="stored") == ROWS


def test_formulas_are_read_by_their_results():
    save({"data": [["a", "b"], [1, "=A2-1"], [2, '=""']]})
    rewrite("xl/worksheets/sheet1.xml", rb"(?<=A2-1</f>)<v(></v| ?/)>", b"<v>0</v>")
    rewrite("xl/worksheets/sheet1.xml", rb'<c r="B3">', b'<c r="B3" t="str">')
    assert cells()[1:] == [["1", "0"], ["2", ""]]
    rewrite("xl/worksheets/sheet1.xml", rb'<c r="B3".*?</c>', b"")
    rewrite("xl/workbook.xml", rb'fullCalcOnLoad="1"', b"")
    assert cells()[1:] == [["1", "0"], ["2", ""]]


@pytest.mark.parametrize("header", [["text", "label"], ["message", "team"]])
def test_the_only_table_is_read_wherever_it_stands(header):
    save({"About": NOTES, "Tickets": [header, *ROWS], "Columns": CODEBOOK})
    assert read() == ROWS


@pytest.mark.parametrize(
    "other",
    [
        [["message", "team"], *ROWS[:2]],
        [["Message"], ["a new one"]],
        ROWS[-2:],
        [["label", "count"], ["late", 30]],
        [["code", "town"], *([number, "Lyon"] for number in range(50))],
    ],
)
def test_a_further_table_is_a_question_that_the_option_settles(other):
    save({"test": other, "Train set": [["message", "team"], *ROWS]})
    with pytest.raises(UserError, match=r"several sheets.*test, Train set.*data.sheet=NAME"):
        read()
    assert read(sheet="train SET") == read(sheet="2") == ROWS
    with pytest.raises(UserError, match=r"no sheet 'dev'\. It has test, Train set"):
        read(sheet="dev")


def test_a_run_does_not_apply_its_sheet_to_other_files():
    assert LabelledText(sheet="train").unfit_options([Path("new.xlsx")], labels=False) == {"sheet"}


def test_an_earlier_run_reads_its_workbook_as_it_did():
    save({"old": [["text", "label", "n"], *([*row, "=1"] for row in ROWS)], "new": ROWS}, ["B2:B31"])
    earlier = {"data.stray_rows": "refuse", "train.best_is": "highest"}
    options, _ = migrate({"format": 1, "recipe": "gone", "packages": {"recipe": "gone"}}, earlier, Path(), None)
    reading = {name: options[f"data.{name}"] for name in ("sheet", "merged_cells", "formulas")}
    assert read(**reading, unlabelled="skip") == [ROWS[0], *ROWS[30:]]
