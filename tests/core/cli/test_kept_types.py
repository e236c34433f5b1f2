"""Dates and amounts that predictions repeat are dates and numbers where the format has such, and nothing is lost."""

import codecs
import csv
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import openpyxl
import polars
import pytest

from zoo_core.cli.answers import holds_answers, save_answers
from zoo_core.data.splits import Split
from zoo_core.inference.joining import with_their_rows
from zoo_datasets import LabelledText

TYPED = {
    "day": [date(2024, 3, 4), None],
    "moment": [datetime(2024, 3, 4, 9, 30, 5), datetime(2024, 3, 5)],
    "clock": [time(9, 30), None],
    "count": [None, 3],
    "price": [Decimal("1549.05"), Decimal("-0.10")],
    "digits": ["12", "13"],
}


def predict(path, out, **options):
    split = Split("data", LabelledText(text="text", **options), [Path(path)], labels=False)
    save_answers(with_their_rows(split, "all", lambda rows: ({"prediction": "1"} for _ in rows)), Path(out), split)
    if out.endswith(".xlsx"):
        return {head.value: cells for head, *cells in openpyxl.load_workbook(out).active.iter_cols()}
    return polars.read_parquet(out) if out.endswith(".parquet") else Path(out).read_bytes()


def write_csv(cells, encoding="utf-8"):
    with Path("new.csv").open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([("text", "kept"), *(("很好", cell) for cell in cells)])
    return "new.csv"


def as_in_a_workbook(value):
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    return datetime.combine(value, time()) if isinstance(value, date) else value


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["2024-03-04", "", "NA"], [date(2024, 3, 4), None, None]),
        (["04/03/2024"] * 300 + ["25/03/2024"], [date(2024, 3, 4)] * 300 + [date(2024, 3, 25)]),
        (["3/25/2024 2:05 PM", "3/4/2024"], [datetime(2024, 3, 25, 14, 5), datetime(2024, 3, 4)]),
        (["2024年3月4日", "1 Jan 2025"], [date(2024, 3, 4), date(2025, 1, 1)]),
        (["2024-03-04T09:30:00Z"], [datetime(2024, 3, 4, 9, 30, tzinfo=UTC)]),
        (["12", "-3", "0"], [12, -3, 0]),
        (["0.5", "2", "n/a", "1.5e-07"], [0.5, 2.0, None, 1.5e-7]),
        (["$1,549.05", "($431.34)", "$2,090"], [1549.05, -431.34, 2090.0]),
        (["2.090 €"] * 300 + ["1.549,05 €"], [2090.0] * 300 + [1549.05]),
        (["40.2%", "7%"], [40.2, 7.0]),
        (["89.5平米", "120平米"], [89.5, 120.0]),
    ],
)
def test_the_dates_and_amounts_of_a_csv_file(cells, values):
    frame = predict(write_csv(cells), "out.parquet")
    assert frame["kept"].to_list() == values and type(frame["kept"][0]) is type(values[0])
    assert frame["prediction"].dtype == polars.String
    shown = [as_in_a_workbook(value) if value is not None else cell for cell, value in zip(cells, values, strict=True)]
    assert [cell.value for cell in predict("new.csv", "out.xlsx")["kept"]] == [
        each if each != "" else None for each in shown
    ]
    assert [json.loads(line)["kept"] for line in predict("new.csv", "out.jsonl").splitlines()] == cells
    assert [row["kept"] for row in csv.DictReader(predict("new.csv", "out.csv").decode().splitlines())] == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["12"] * 300 + ["007"],
        ["12345678901234567", "5"],
        ["+4915112345678", "+33 612 345 678"],
        ["13812345678", "13987654321"],
        ["555-123-4567"],
        ["=1+1", "2"],
        ["1e3", "2e5"],
        ["1.1", "1.10"],
        ["1,250", "2,500"],
        ["$5", "€5"],
        ["5", "many"],
        ["04/03/2024", "05/03/2024"],
        ["2024-03", "2024-01"],
        ["March 2024"],
        ["2024-03-04 09:30 EST"],
        ["2024-03-04", "soon"],
        ["NA", "-"],
    ],
    ids=lambda cells: cells[-1],
)
def test_what_would_lose_something_stays_text(cells):
    assert predict(write_csv(cells), "out.parquet")["kept"].to_list() == cells
    assert [(cell.value, cell.data_type) for cell in predict("new.csv", "out.xlsx")["kept"]] == [
        (c, "s") for c in cells
    ]


def test_the_unit_of_an_amount_is_kept():
    (cell,) = predict(write_csv(["$1,549.05"]), "out.xlsx")["kept"]
    assert cell.number_format.startswith('"$"#,##0.00')
    predict("new.csv", "out.parquet")
    assert json.loads(polars.read_parquet_metadata("out.parquet")["units"]) == {"kept": "$"}


def test_the_types_of_parquet_and_of_a_workbook_come_back():
    zoned = [datetime(2024, 3, 4, 9, 30, tzinfo=ZoneInfo("Europe/Paris")), None]
    given = polars.DataFrame({"text": ["a", "b"], "zoned": zoned, "lists": [["a"], []], **TYPED})
    given.write_parquet("new.parquet")
    assert predict("new.parquet", "out.parquet").select(given.columns).equals(given)
    book = predict("new.parquet", "out.xlsx")
    assert (book["zoned"][0].value, book["zoned"][0].number_format[-7:]) == (datetime(2024, 3, 4, 9, 30), '"+0100"')
    again = predict("out.xlsx", "again.parquet")
    for name, values in TYPED.items():
        expected = [float(each) if isinstance(each, Decimal) else as_in_a_workbook(each) for each in values]
        assert [cell.value for cell in book[name]] == again[name].to_list() == expected


def test_dates_in_json():
    Path("new.jsonl").write_text('{"text": "a", "day": "2024-03-04", "id": "7"}\n{"text": "b", "id": "8"}\n')
    frame = predict("new.jsonl", "out.parquet")
    assert (frame["day"].to_list(), frame["id"].to_list()) == ([date(2024, 3, 4), None], ["7", "8"])


@pytest.mark.parametrize(
    ("encoding", "has_mark"), [("utf-8", False), ("utf-8-sig", True), ("utf-16", True), ("gbk", True)]
)
def test_a_csv_file_has_the_byte_order_mark_if_the_input_came_from_a_spreadsheet(encoding, has_mark):
    written = predict(write_csv(["是"], encoding), "out.csv", encoding="gbk" if encoding == "gbk" else "")
    assert written == codecs.BOM_UTF8 * has_mark + "prediction,row,text,kept\r\n1,1,很好,是\r\n".encode()
    assert holds_answers(written)


@pytest.mark.end_to_end
def test_the_command_keeps_types_for_a_table_of_features(zoo):
    rows = polars.DataFrame(
        {"size": [3, 1, 4, 1, 5] * 8, "day": [date(2024, 3, 4)] * 40, "label": ["a", "b", "b", "a"] * 10}
    )
    rows.write_csv("rows.csv", include_bom=True)
    rows.write_parquet("rows.parquet")
    assert zoo("train", "tabular", "--data", "rows.csv", "--set", "train.steps=2", "--out", "run").status == 0
    for data, out in (("rows.csv", "a.parquet"), ("rows.parquet", "b.parquet"), ("rows.csv", "c.csv")):
        assert zoo("predict", "run", "--data", data, "--keep", "all", "--out", out).status == 0
    assert all(polars.read_parquet(out).select(rows.columns).equals(rows) for out in ("a.parquet", "b.parquet"))
    assert Path("c.csv").read_bytes().startswith(codecs.BOM_UTF8)
