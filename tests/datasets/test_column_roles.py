"""Columns that people keep beside their data must not be taken for the label or for an input."""

from pathlib import Path

import pytest

from zoo_core import UserError
from zoo_datasets.tabular import Clicks
from zoo_datasets.tabular.arrays import Arrays
from zoo_datasets.text import LabelledText


def recognised(dataset, header, row):
    Path("table.csv").write_text("\n".join([header, *map(row, range(60))]), encoding="utf-8")
    return dataset.recognise([Path("table.csv")])


@pytest.mark.parametrize(
    "date",
    [
        "2026-03-{:02}", "3/{}/2026", "{:02}.03.26", "2026年3月{}日", "{}-Mar-26", '"March {}, 2026"',
        "2026-03-{:02}T09:30:00Z", "3/{}/2026 9:30 AM", "2026/03/{:02} 9:30:00 PM GMT+1",
    ],
)  # fmt: skip
def test_a_date_is_neither_label_nor_text(date):
    def row(n):
        return f"{date.format(n % 9 + 1)},This is review {n} of ours,{['good', 'bad'][n % 2]}"

    found = recognised(LabelledText(), "Day,Review,Verdict", row)
    assert (found["text"], found["second"], found["label"]) == ("review", "", "verdict")


@pytest.mark.parametrize("classes", [("yes", "no"), ("0", "1")])
def test_a_y_between_x_and_the_classes_is_a_coordinate(classes):
    def row(n):
        return f"{n / 7:.2f},{n % 29 / 3:.2f},{classes[n % 2]}"

    assert recognised(Arrays(), "x,y,inside", row) == {"label": "inside", "columns": ("x", "y"), "task": "classify"}
    assert recognised(Clicks(), "x,y,inside", lambda n: f"{n / 7:.2f},{n % 29}.5,{n % 2}")["label"] == "inside"


def test_a_last_y_is_the_label_and_three_coordinates_are_asked_about():
    def row(n):
        return f"{n / 7:.2f},{n % 29 / 3:.2f},{n % 31 / 9:.2f}"

    assert recognised(Arrays(), "x,w,y", row)["label"] == "y"
    with pytest.raises(UserError, match=r"data\.label=NAME"):
        recognised(Arrays(), "x,y,z", row)


@pytest.mark.parametrize("first", ["", "Unnamed: 0", "Index", "id"])
def test_row_numbers_are_no_input_and_words_are_the_label(first):
    found = recognised(Arrays(), f"{first},size,rooms,kind", lambda n: f"{n},{n % 29}.5,{n % 3},{'ab'[n // 30]}")
    assert (found["label"], found["columns"]) == ("kind", ("size", "rooms"))
