import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_datasets.tables.numerals import Notation, is_number


def parse_number(value, decimal=""):
    try:
        return Notation(decimal).number("size", value)
    except ValueError:
        return None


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
    assert parse_number(text) == parse_number(text, "comma") == -1250.25


@pytest.mark.parametrize(("text", "value"), [("6.554E+01", 65.54), ("6,554e-02", 0.06554), ("1.250e3", 1250)])
def test_three_decimals_before_an_exponent_are_no_group_of_thousands(text, value):
    assert parse_number(text) == parse_number(text, "comma") == parse_number(text, "point") == value


def test_what_could_mean_two_things_follows_the_file_or_is_refused():
    assert [parse_number(text) for text in ("1.250", "1,250", "0,250", "1,250,000")] == [1.25, None, 0.25, 1_250_000]
    assert [parse_number(text, "comma") for text in ("1.250", "1,250")] == [1250, 1.25]
    assert not any(map(is_number, ["10.0.0.1", "2024-01-15", "B12", "3 stars"]))


@given(st.floats(-1e30, 1e30), st.text("0123456789.,-+e '_−$"))
def test_a_float_survives_and_any_text_gives_a_finite_number_or_none(number, text):
    assert parse_number(number) == number
    assert (parsed := parse_number(text)) is None or math.isfinite(parsed) or not any(map(str.isdigit, text))
