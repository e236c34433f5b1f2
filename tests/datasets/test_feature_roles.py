"""Each use of a table's column needs evidence: as amounts, as categories, or not at all."""

import csv
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

from reading import recognised
from zoo_core import UserError
from zoo_core.data.spooling import parsing_once
from zoo_datasets import Arrays, Table
from zoo_datasets.formats import tables

ROWS = 400
RNG = np.random.default_rng(0)
COINS, SIZES = RNG.integers(2, size=ROWS), RNG.uniform(40, 200, ROWS).round(1)
WORDS = "the parcel was late again but the driver felt rather helpful overall and prompt".split()  # noqa: SIM905


def write(label=COINS, **columns):
    columns |= {"visits": np.resize([3, 9, 4, 12, 7, 1, 8], len(label)), "label": label}
    with Path("rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return Path("rows.csv")


def role(name, cells, label=COINS, **options):
    data = recognised(Table, write(label, **{name: cells}), **options)
    return next(role for role in ("numeric", "categorical", "ignore") if name in getattr(data, role))


def drawn(spell, most):
    return list(map(spell, np.random.default_rng(1).integers(most, size=ROWS).tolist()))


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("c1", SIZES / 200, "numeric"),
        ("c1", drawn(str, 30), "categorical"),
        ("uv_index", SIZES, "numeric"),
        ("air_index", drawn(lambda n: n + 20, 300), "numeric"),
        ("user_index", drawn(str, 50), "categorical"),
        ("income", drawn(lambda n: n + 20_000, 90_000), "numeric"),
        ("year", range(1600, 1600 + ROWS), "numeric"),
        ("area", drawn("{:05}".format, 40), "categorical"),
        ("shop", drawn("store_{}".format, 60), "categorical"),
        ("shop", drawn("Store {}".format, 60), "categorical"),
        ("cabin", drawn(lambda n: f"{'ABCDEFG'[n % 7]}{n}", 150), "categorical"),
        ("seat", drawn(lambda n: f"{n // 6 + 1}{'ABCDEF'[n % 6]}", 180), "categorical"),
        ("term", drawn(lambda n: f"{36 + 24 * n} months", 2), "categorical"),
        ("band", drawn(lambda n: f"{10 * n}-{10 * n + 9}", 12), "categorical"),
        ("host", drawn(lambda n: f"10.0.{n % 3}.{n}", 150), "categorical"),
        ("film", drawn("The long story, part {}".format, 60), "categorical"),
        ("ticket", [f"T{n * 7919 % 10007}" for n in range(ROWS)], "ignore"),
        ("day", drawn(lambda n: date(2023, 1, 1) + timedelta(n), 20), "ignore"),
        ("start", drawn(lambda n: f"{n // 60}:{n % 60:02}", 1440), "ignore"),
        ("comment", [" ".join(RNG.choice(WORDS, 7)) if n % 3 == 0 else "none" for n in range(ROWS)], "ignore"),
        ("订单编号", 20230000 + np.cumsum(RNG.integers(1, 6, ROWS)), "ignore"),
        ("children", drawn(lambda n: "3+" if n > 18 else n % 3, 20), "categorical"),
        ("closed", drawn(lambda n: f"{n % 28 + 1}/{n % 3 + 1}/2023" if n % 9 else "open", 84), "ignore"),
        ("jour", drawn(lambda n: f"{n % 28 + 1} {('mai', 'août', 'juin')[n % 3]} 2023", 84), "ignore"),
        ("page", drawn("https://example.org/{}".format, 9000), "ignore"),
        ("vector", [[size, 0.5] for size in RNG.random(ROWS).round(4).tolist()], "ignore"),
        ("order", RNG.permutation(ROWS) + 5001, "ignore"),
    ],
)
def test_the_values_decide_the_role(name, cells, expected):
    assert role(name, cells) == expected


@pytest.mark.parametrize("spell", [lambda n: f"{n // 60}h {n % 60}m", lambda n: f"{100 + n // 8}/{n % 60 + 60}"])
def test_measurements_that_are_not_one_number_are_never_categories_by_themselves(spell):
    with pytest.raises(UserError, match=r"may be measurements.*data\.categorical=length"):
        role("length", drawn(spell, 400))
    assert role("length", drawn(spell, 400), categorical=("length",)) == "categorical"


def test_what_may_be_prices_or_codes_asks_and_can_be_read_as_either():
    with pytest.raises(UserError, match=r"data\.numeric=fee or --set data\.categorical=fee"):
        role("fee", drawn("RM{}".format, 3000))
    data = recognised(Table, "rows.csv", numeric=("fee",))
    assert next(data.read([Path("rows.csv")], labels=True)).numbers[:, 0].tolist() == drawn(float, 3000)


@pytest.mark.parametrize(
    ("name", "cells", "label"),
    [
        ("outcome", np.where(COINS, "left", "kept"), COINS),
        ("gone", 1 - COINS, np.where(COINS, "yes", "no")),
        ("is_label", COINS.astype(bool), COINS),
        ("reason", np.where(COINS, drawn("reason {}".format, 5), ""), COINS),
        ("with_tax", (SIZES * 1.2).round(2), SIZES),
        ("logarithm", np.log(SIZES).round(4), SIZES),
    ],
)
def test_the_label_in_another_form_is_left_out_and_named_unless_an_option_keeps_it(name, cells, label, capsys):
    assert role(name, cells, label) == "ignore"
    assert f"{name} (the label in another form)" in capsys.readouterr().err
    assert role(name, cells, label, categorical=(name,)) == "categorical"
    assert recognised(Arrays, "rows.csv").columns == ("visits",)


def test_a_column_that_only_decides_the_label_is_kept():
    assert role("size", SIZES, SIZES > 100) == "numeric"
    assert role("size", SIZES, (3 * SIZES + RNG.normal(0, 3, ROWS)).round(1)) == "numeric"
    cities = np.array(drawn("abcd".__getitem__, 4))
    assert role("city", cities, cities < "c") == "categorical"
    assert role("autopay", COINS.astype(bool), np.where(COINS, "yes", "no")) == "categorical"


def test_a_long_sorted_table_is_judged_by_all_of_its_rows():
    late = np.arange(30_000) >= 25_000
    data = recognised(Table, write(np.where(late, 2.5, 1), code=np.where(np.arange(30_000) < 9000, "7", "x")))
    assert (data.task, data.categorical) == ("regression", ("code",))


@pytest.mark.parametrize(
    "typed", ["2,north,800.5,3", "2\tnorth\t800.5\t3", "9,2,north,800.5,3", [2, "north", 800.5, 3]]
)
def test_a_typed_row_has_the_order_of_the_file(typed):
    regions = drawn(["north", "south"].__getitem__, 2)
    data = recognised(Table, write(id=range(ROWS), store_id=drawn(str, 6), region=regions, amount=SIZES))
    (block,) = data.parse_inputs([typed])
    assert (block.numbers.tolist(), block.categories.tolist()) == ([[800.5, 3]], [["2", "north"]])


def test_a_file_is_parsed_once_and_each_reader_meets_its_fault(monkeypatch):
    parsed, read_cells = [], tables.read_cells
    monkeypatch.setattr(tables, "read_cells", lambda *given: parsed.append(given) or read_cells(*given))
    path = write(size=SIZES)
    with parsing_once():
        data = recognised(Table, path)
        for _ in range(2):
            np.testing.assert_array_equal(next(data.read([path], labels=True)).numbers[:, 0], SIZES)
    assert len(parsed) == 1
    path.write_text(f"{path.read_text()}1,2\n")
    with parsing_once():
        for _ in range(2):
            with pytest.raises(UserError, match="line 402: 2 fields"):
                list(data.read([path], labels=True))
