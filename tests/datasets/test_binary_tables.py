from itertools import islice
from pathlib import Path

import numpy as np
import openpyxl
import polars
import pytest

from zoo_core import UserError, text_files
from zoo_datasets import LabelledText, ParallelText
from zoo_datasets.tabular import Clicks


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
def test_formatted_empty_cells_add_nothing(far):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("good", 1), (), ("bad", 0)]:
        book.active.append(row)
    for place in far:
        book.active[place].number_format = "0.00"
    book.save("train.xlsx")
    assert list(islice(text_files.read_lines(Path("train.xlsx")), 5)) == ["text\tlabel", "good\t1", "", "bad\t0"]
    assert [(each.text, each.label) for each in read(LabelledText)] == [("good", "1"), ("bad", "0")]


def test_all_rows_are_as_wide_as_the_widest():
    as_workbook([("a", 0)] * 200 + [("b", None, None, "a note")])
    assert set(text_files.read_lines(Path("train.xlsx"))) == {"a\t0\t\t", "b\t\t\ta note"}
