from itertools import islice
from pathlib import Path

import numpy as np
import openpyxl
import polars
import pytest

from zoo_core import UserError, binary_tables
from zoo_datasets import LabelledText, ParallelText
from zoo_datasets.tabular import Clicks
from zoo_tcn.data import Sequences


def as_workbook(rows, above=()):
    book = openpyxl.Workbook()
    for row in [*above, *rows]:
        book.active.append(row)
    book.create_sheet("empty")
    book.save("train.xlsx")


def as_titled_workbook(rows):
    as_workbook(rows, above=[["Our data"], []])


def as_parquet(rows):
    polars.DataFrame(rows[1:], schema=rows[0], orient="row").write_parquet("train.parquet")


def read(kind):
    files = kind().find(Path())["train"]
    return list(kind(**kind().recognise(files)).read(files, labels=True))


@pytest.mark.parametrize("write", [as_workbook, as_titled_workbook, as_parquet])
def test_texts(write):
    rows = [('"Well", he said', 1), ("two\nlines, and a\ttab", 0), ("很好; a, b", 1)]
    write([("Text", "Label"), *rows])
    assert [(each.text, int(each.label)) for each in read(LabelledText)] == rows


@pytest.mark.parametrize("write", [as_workbook, as_parquet])
def test_pairs_and_clicks_with_an_empty_last_cell(write):
    write([("de", "en"), ("Hallo, du", "Hi, you")])
    assert [(each.source, each.target) for each in read(ParallelText)] == [("Hi, you", "Hallo, du")]
    write([("click", "site", "price"), (1, "a", 1.5), (0, "b", None)])
    (block,) = read(Clicks)
    np.testing.assert_equal([block.labels, block.numbers[:, 0]], [[1, 0], [1.5, np.nan]])


@pytest.mark.parametrize("name", ["train.xlsx", "train.parquet"])
def test_a_damaged_file_is_named(name):
    Path(name).write_text("text,label\na,1\n")
    with pytest.raises(UserError, match=f"Cannot read {name}"):
        read(LabelledText)


@pytest.mark.parametrize("far", [["XFD1", "A1048576"], ["XFD2", "XFD3", "XFD1048576"]])
@pytest.mark.end_to_end
def test_formatted_empty_cells_add_nothing(far):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("good", 1), (), ("bad", 0)]:
        book.active.append(row)
    for place in far:
        book.active[place].number_format = "0.00"
    book.save("train.xlsx")
    rows = list(islice(binary_tables.sheet_rows(Path("train.xlsx")), 5))
    assert rows == [(1, ["text", "label"]), (2, ["good", "1"]), (4, ["bad", "0"])]
    assert [(each.text, each.label) for each in read(LabelledText)] == [("good", "1"), ("bad", "0")]


def test_all_rows_are_as_wide_as_the_widest():
    as_workbook([("a", 0)] * 200 + [("b", None, None, "a note")])
    rows = {tuple(cells) for _, cells in binary_tables.sheet_rows(Path("train.xlsx"))}
    assert rows == {("a", "0", "", ""), ("b", "", "", "a note")}


@pytest.mark.parametrize("write", [as_workbook, as_titled_workbook, as_parquet])
def test_a_long_table_of_series(write):
    write([("id", "t", "heat", "y"), ("a", 2, 1.5, 1), ("a", 1, 2.5, 0)])
    (series,) = read(Sequences)
    assert (series.numbers.ravel().tolist(), series.labels) == ([2.5, 1.5], ["0", "1"])


def test_a_workbook_with_a_label_and_a_series_in_each_row():
    as_workbook([(1, 0.5, -2.25), (2, 3, 4)])
    found = [(series.labels, series.numbers.ravel().tolist()) for series in read(Sequences)]
    assert found == [(["1"], [0.5, -2.25]), (["2"], [3, 4])]
