import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import UserError
from zoo_datasets.tables.numerals import is_number, parse_number
from zoo_datasets.tabular import Clicks


@pytest.mark.parametrize(
    "text",
    [
        "-1250.25",
        " −1250.25",
        "-１２５０．２５",
        "-1,250.25",
        "-1.250,25",
        "-1\xa0250,25",
        "-1'250.25",
        "-1250,25",
        "-1.25025E3",
    ],
)
def test_one_number_however_it_is_written(text):
    assert parse_number(text) == parse_number(text, decimal_comma=True) == -1250.25


def test_what_could_mean_two_things_follows_the_file_or_is_refused():
    assert [parse_number(text) for text in ("1.250", "1,250", "0,250", "1,250,000")] == [1.25, None, 0.25, 1_250_000]
    assert [parse_number(text, decimal_comma=True) for text in ("1.250", "1,250")] == [None, 1.25]
    assert not any(map(is_number, ["10.0.0.1", "2024-01-15", "B12", "3 stars"]))


@given(st.floats(-1e30, 1e30), st.text("0123456789.,-+e '_−$"))
def test_a_float_survives_and_any_text_gives_a_finite_number_or_none(number, text):
    assert parse_number(number) == number
    assert (parsed := parse_number(text)) is None or math.isfinite(parsed) or not text.strip()


@pytest.mark.parametrize("cell", ["$3", "(3.5)", "3.5-", "5%", "#DIV/0!", "inf"])
def test_a_dressed_number_is_an_error_and_never_a_category(cell):
    file = Path("train.csv")
    file.write_text(f"click,price,\n1,1.5,\n0,{cell},\n")
    found = Clicks().recognise([file])
    assert (found["numeric"], found["categorical"]) == (("price",), ())
    with pytest.raises(UserError, match="line 3: 'price'"):
        list(Clicks(**found).read([file], labels=True))
