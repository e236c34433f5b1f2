"""Amounts as people write them are read as their values, or draw a question. They never become categories."""

import csv
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reading import recognised
from zoo_core import UserError
from zoo_datasets import Arrays, Clicks, LabelledText, Table

VALUES = np.random.default_rng(0).uniform(20, 4000, 120).round(2)


def write(cells, name="rows.csv", *, labels=None, delimiter=","):
    labels = labels or ["yes", "no", "no"] * len(cells)
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        rows = zip(cells, ["north", "south"] * len(cells), labels, strict=False)
        csv.writer(file, delimiter=delimiter).writerows([("size", "region", "label"), *rows])
    return Path(name)


def read(data, path, part="numbers"):
    return np.concatenate([getattr(block, part) for block in data.read([path], labels=True)]).ravel()


def sizes(cells, kind=Table, delimiter=",", **options):
    path = write(cells, delimiter=delimiter)
    return read(recognised(kind, path, **options), path)


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "frame",
    ["${}", "{}%", "₹{}", "{} EUR", "CHF {}", "Rs. {}", "R${}", "{} zł", "{} kW",
     "{}平米", "{} m²", "{} km/h", "{}°C", "¥ {}元", "约{}米", "{} l/100km", "{}/5000", "'{}"],
)  # fmt: skip
@pytest.mark.parametrize("spell", ["{:.2f}".format, "{:,.2f}".format, lambda value: german(f"{value:,.2f}")])
def test_a_frame_around_a_number(frame, spell):
    np.testing.assert_array_equal(sizes([frame.format(spell(value)) for value in VALUES]), VALUES)


@pytest.mark.parametrize("negative", ["({})", "{}-", "-${}", "$-{}", "(${})", "$({})", "−{}"])
def test_negative_amounts(negative):
    positive = "${}" if "$" in negative else "{}"
    signed = VALUES * np.resize([1, -1, 1], len(VALUES))
    cells = [(negative if value < 0 else positive).format(f"{abs(value):,.2f}") for value in signed]
    np.testing.assert_array_equal(sizes(cells, Clicks), signed)


def test_odd_spellings_of_money():
    cells = ["₹1,23,456", "₹2,090", "₹ -", "0", "75", "₹5"]
    assert sizes(cells).tolist() == [123_456, 2090, 0, 0, 75, 5]


@pytest.mark.parametrize("mark", ["-", "unknown", "#DIV/0!", "k. A.", "未知", "...", "not stated"])
@pytest.mark.parametrize("every", [2, 50])
def test_a_few_other_tokens_are_missing_values(mark, every):
    expected = np.where(np.arange(len(VALUES)) % every == 1, np.nan, VALUES)
    np.testing.assert_array_equal(sizes([mark if np.isnan(value) else value for value in expected]), expected)


def test_many_words_among_numbers_ask():
    with pytest.raises(UserError, match=r"line 122: 'size' is 'tbd'.*data\.missing=tbd"):
        sizes([*VALUES, *["tbd", "refused", "unsure", "skipped", "later"] * 5])


def test_a_mark_in_one_late_row_of_a_long_table_is_found():
    cells = [f"{row % 997}.5" for row in range(45_000)]
    cells[44_321] = "pending"
    assert np.flatnonzero(np.isnan(sizes(cells))).tolist() == [44_321]


@pytest.mark.parametrize(
    ("odd", "usual", "settled", "value"),
    [
        ("2.5 kg", "{} g", {"units": ("size=g", "size=kg*1000")}, 2500),
        ("1.5k", "{}", {"units": ("size=k*1000",)}, 1500),
        ("€7", "${}", {"units": ("size=$", "size=€*1.5")}, 10.5),
        ("5 MW", "{} mW", {"units": ("size=mW", "size=MW*1e9")}, 5e9),
        ("10-20", "{}", {"missing": ("10-20",)}, np.nan),
        ("<5", "{}", {"missing": ("<5",)}, np.nan),
    ],
)
def test_what_is_doubtful_asks_at_its_line_and_the_option_settles_it(odd, usual, settled, value):
    cells = [*map(usual.format, VALUES), odd]
    with pytest.raises(UserError, match=rf"rows\.csv, line 122: 'size' is '{odd}'.*data\.{next(iter(settled))}="):
        sizes(cells)
    np.testing.assert_array_equal(sizes(cells, **settled), [*VALUES, value])


def test_one_message_lists_all_the_questions():
    rows = (f"{n}.5 {'kg' if n % 9 else 'lb'},{n % 7 + 4}'{n % 12}\",{n % 30}" for n in range(120))
    Path("rows.csv").write_text("weight,height,rank\n" + "\n".join(rows))
    with pytest.raises(UserError, match=r"(?s)3 questions") as error:
        recognised(Table, "rows.csv", label="rank")
    assert all(option in str(error.value) for option in ("data.units", "data.categorical=height", "data.task"))


def test_thousands_are_told_by_the_column_and_a_single_row_is_then_read_alike():
    whole = VALUES.round().tolist()
    for spell, typed in (("{:,.0f}".format, "1,250"), (lambda value: german(f"{value:,.0f}"), "1.250")):
        data = recognised(Table, path := write(list(map(spell, whole)), delimiter=";"))
        assert read(data, path).tolist() == whole
        assert next(data.parse_inputs([{"size": typed, "region": "north"}])).numbers.tolist() == [[1250]]


def test_other_files_keep_their_own_decimal_mark_and_must_have_the_run_s_unit():
    data = recognised(Table, write([german(f"{value:,.0f} €") for value in VALUES]))
    assert read(data, write(["1.250", "0.5 €"], "new.csv")).tolist() == [1.25, 0.5]
    with pytest.raises(UserError, match=r"new\.csv, line 3: 'size' is '\$9', and the column has €"):
        read(data, write(["7 €", "$9"], "new.csv"))


def test_percentages_that_a_workbook_holds_as_fractions_are_not_read_as_tiny_ones():
    data = recognised(Table, write([f"{value / 40:.1f}%" for value in VALUES]))
    book = openpyxl.Workbook()
    for row in [("size", "region", "label"), *((value / 4000, "north", "no") for value in VALUES)]:
        book.active.append(row)
    book.save("new.xlsx")
    with pytest.raises(UserError, match="fractions") as error:
        read(data, Path("new.xlsx"))
    (remedy,) = (word for word in shlex.split(str(error.value).partition("--set")[2]) if word.startswith("data.units"))
    settled = replace(data, units=tuple(remedy.rstrip(".").partition("=")[2].split(",")))
    np.testing.assert_allclose(read(settled, Path("new.xlsx")), VALUES / 40)


@pytest.mark.parametrize("frame", ["${:,.2f}", "{}万"])
def test_a_target_with_a_unit_is_an_amount_for_every_recipe(frame):
    path = write([row % 7 for row in range(120)], labels=list(map(frame.format, VALUES)))
    np.testing.assert_array_equal(read(recognised(Table, path), path, "labels"), VALUES)
    assert [point.target for point in recognised(Arrays, path, columns=("size",)).read([path], labels=True)] == [
        *VALUES
    ]
    assert [text.label for text in recognised(LabelledText, path, text="region").read([path], labels=True)] == [*VALUES]


@pytest.mark.parametrize("sentinel", [-9999, 99999, -1])
def test_a_number_that_stands_for_no_target_asks(sentinel):
    path = write([row % 7 for row in range(126)], labels=[*VALUES, *[sentinel] * 6])
    with pytest.raises(
        UserError, match=f"is {sentinel} in 6 rows.*data.missing=label={sentinel} .*data.missing=label="
    ):
        recognised(Table, path)
    without = recognised(Table, path, missing=(f"label={sentinel}",), unlabelled="skip")
    np.testing.assert_array_equal(read(without, path, "labels"), VALUES)
    assert read(recognised(Table, path, missing=("label=",)), path, "labels")[-1] == sentinel


def test_a_long_tail_and_many_zeros_are_no_sentinels():
    claims = [*np.random.default_rng(0).lognormal(5, 2.5, 300).round(), *[0] * 100]
    assert recognised(Table, write([row % 7 for row in range(400)], labels=claims)).task == "regression"


@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 2**32),
    st.sampled_from([3, 25, 120]),
    st.sampled_from([9, 5000, 10**8]),
    st.integers(0, 3),
    st.sampled_from([(",", "."), (".", ","), (" ", ","), ("\u202f", ","), ("'", "."), ("", "."), ("", ",")]),
    st.sampled_from(["{}", "${}", "{} €", "{}%", "{} kg", "USD {}", "{}円"]),
    st.sampled_from(["-{}", "({})", "{}"]),
    st.sampled_from(["", "-", "n.d.", "NA"]),
    st.sampled_from(",;\t"),
)
def test_known_amounts_come_back_or_draw_a_question(seed, count, most, places, marks, frame, minus, absent, delimiter):
    rng = np.random.default_rng(seed)
    values = rng.uniform(0 if minus == "{}" else -most, most, count).round(places)
    values[1:][rng.random(count - 1) < 0.1] = np.nan
    digits = (f"{abs(value):,.{places}f}".translate(dict(zip(map(ord, ",."), marks, strict=True))) for value in values)
    cells = [
        absent if np.isnan(value) else (minus if value < 0 else "{}").format(frame.format(text))
        for value, text in zip(values, digits, strict=True)
    ]
    path = write(cells, delimiter=delimiter)
    try:
        data = recognised(Table, path, stray_rows="keep")
    except UserError as error:
        assert "data.decimal" in str(error)
        data = recognised(Table, path, stray_rows="keep", decimal="comma" if marks[1] == "," else "point")
    if data.numeric:
        np.testing.assert_array_equal(read(data, path), values)
    else:  # so few different values with words in them are as good as categories
        assert len(set(cells)) <= 22 and read(data, path, "categories")[::2].tolist() == cells
