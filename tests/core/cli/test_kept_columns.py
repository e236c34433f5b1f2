"""Predictions keep their rows, and what they repeat of the data stays as it was."""

import csv
from pathlib import Path

import openpyxl
import polars
import pytest

TEXTS = ["a fine film", "", "=1+1", "two\nlines", "#N/A", "a fine film"]
IDS = ["007", "8", "1e3", "12345678901234567890", "", "x"]


@pytest.fixture
def predict(zoo, tiny_run):
    with Path("new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("ID", "Text", "prediction"), *zip(IDS, TEXTS, "abcdef", strict=True)])
    return lambda *words: zoo("predict", tiny_run("bert-glue").run, "--data", "new.csv", *words)


def test_each_answer_has_its_row_its_id_and_the_kept_columns(predict):
    answers = predict("--keep", "text,prediction", "--json").json
    assert [(answer["row"], answer["id"], answer["Text"]) for answer in answers] == list(
        zip(range(1, 7), IDS, TEXTS, strict=True)
    )
    assert [answer["data_prediction"] for answer in answers] == list("abcdef")
    assert predict("--keep", "txet").refused("no column 'txet'", "It has ID, Text")


def test_text_stays_text_in_a_workbook_and_in_parquet(predict):
    assert predict("--keep", "all", "--out", "answers.xlsx").status == 0
    columns = {head.value: cells for head, *cells in openpyxl.load_workbook("answers.xlsx").active.iter_cols()}
    for name, given in (("id", IDS), ("Text", TEXTS)):
        assert [cell.value or "" for cell in columns[name]] == given
        assert not {cell.data_type for cell in columns[name] if cell.value} - {"s"}
    assert predict("--keep", "all", "--out", "answers.parquet").status == 0
    frame = polars.read_parquet("answers.parquet")
    assert (frame["id"].to_list(), frame["Text"].to_list(), frame["row"].to_list()) == (IDS, TEXTS, [1, 2, 3, 4, 5, 6])
    assert frame.columns[0] == "prediction" and frame.dtypes[1] == polars.Float64
