"""What the ensemble reads of dates, texts and categories."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

from reading import recognised, splits_of
from zoo_core import Labels, UserError
from zoo_datasets import Table
from zoo_tables import bags
from zoo_tables.features import TableFeatures
from zoo_tables.folds import FOLDS
from zoo_tables.numbers import Number, numbers_of
from zoo_tables.targets import TwoClasses

DAYS = [datetime(2023, 1, 1) + timedelta(days=3 * n, minutes=37 * n) for n in range(300)]
LABELS = np.random.default_rng(0).integers(2, size=300)


def write(columns):
    polars.DataFrame({"label": LABELS} | columns).write_csv("rows.csv")


def roles(columns, **options):
    write(columns)
    return recognised(Table, "rows.csv", dates_and_text=True, **options)


def learned(columns, **options):
    write(columns)
    split = splits_of(Table, "rows.csv", dates_and_text=True, **options).whole_train
    features, folds = TableFeatures.learn(
        split.dataset, split.chunks, TwoClasses(Labels([0, 1])), min_count=2, scratch=Path()
    )
    block = next(split.chunks())
    return features, features.encode(block, folds.of(split.dataset, block))


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M+05:00", "%d/%m/%Y %H:%M +0500", "%b %d, %Y %I:%M %p +05:00"])
def test_a_date_gives_its_calendar_on_its_own_clock_and_its_distance_from_another(form):
    write({"sent": [f"{day:{form}}" for day in DAYS], "due": ["20240301", "20240229", ""] * 100})
    split = splits_of(Table, "rows.csv", dates_and_text=True).whole_train
    found = {part: values for (part, names), values in numbers_of(split.dataset, next(split.chunks())).items()
             if names[0] == "sent"}  # fmt: skip
    dues = [datetime(2024, 3, 1), datetime(2024, 2, 29), None] * 100
    in_utc = [day - timedelta(hours=5) for day in DAYS]
    expected = {
        "time": [(day - datetime(1970, 1, 1)).total_seconds() for day in in_utc],
        "time of day": [3600 * day.hour + 60 * day.minute for day in DAYS],
        "weekday": [day.weekday() for day in DAYS],
        "day of month": [day.day - 1 for day in DAYS],
        "month": [day.month - 1 for day in DAYS],
        "day of year": [int(f"{day:%j}") - 1 for day in DAYS],
        "difference": [(due - day).total_seconds() if due else np.nan for due, day in zip(dues, in_utc, strict=True)],
    }
    np.testing.assert_equal(found, expected)


def test_the_calendar_of_a_few_weeks_has_no_months():
    features, _ = learned({"day": [f"2023-03-{n % 20 + 1:02}" for n in range(300)]})
    assert [number.part for number in features.numbers] == ["time", "weekday"]
    assert list(features.describe()) == ["The date 'day' gives: time, weekday."]


def test_each_kind_of_column_gets_its_role():
    table = roles(
        {
            "opened": [f"{day:%d.%m.%Y}" if n % 9 else "0000-00-00" for n, day in enumerate(DAYS)],
            "clock": [f"{day:%H:%M}" for day in DAYS],
            "name": [f"Smith{'e' * (n % 3)}, Mr {n}" for n in range(300)],
            "review": [f"it was the best of {n // 2} that we tried" for n in range(300)],
            "token": [f"x{n * 2654435761 % 16**8:08x}y" for n in range(300)],
            "order": [f"ORD-{n}" for n in range(300)],
        }
    )
    assert (table.dates, table.date_orders) == (("opened", "clock"), ("day", "year"))
    assert (table.text, table.ignore) == (("name", "review"), ("token", "order"))


def test_dates_that_may_begin_with_the_day_or_the_month_are_asked_about():
    columns = {"day": [f"0{n % 9 + 1}/0{n % 7 + 1}/2023" for n in range(300)]}
    with pytest.raises(UserError, match=r"no day in 'day' is above 12.*data\.date_order=day or month"):
        roles(columns)
    assert roles(columns, date_order="month").date_orders == ("month",)


def test_a_cell_that_is_no_date_is_named_with_a_remedy_that_works():
    columns = {"day": [f"{day:%Y-%m-%d}" for day in DAYS[:-1]] + ["2023-99-99"]}
    with pytest.raises(UserError, match=r"line 301: 'day' holds dates, and '2023-99-99'.*data\.missing=day=2023-99-99"):
        learned(columns)
    assert learned(columns, missing=("day=2023-99-99",))[1]["flags"][:, 0].nonzero()[0].tolist() == [299]


def test_the_end_of_a_trip_is_left_out_when_its_duration_is_the_label():
    seconds = np.random.default_rng(0).integers(60, 5000, 300)
    ends = [str(day + timedelta(seconds=int(took))) for day, took in zip(DAYS, seconds, strict=True)]
    table = roles({"end": ends, "start": list(map(str, DAYS)), "label": seconds / 60})
    assert (table.dates, table.ignore) == (("start",), ("end",))


def test_a_common_number_leaves_the_knots_to_the_others_and_an_outlier_does_not_set_the_scale():
    gains = np.r_[np.zeros(9000), np.arange(1, 1000), 1e12, np.nan]
    number = Number.learn(("amount", ("gain",)), gains)
    assert len(number.knots) > 20 and (number.knots[0], number.knots[-1]) == (0, 1e12)
    assert number.median == 0 and number.scale < 500 and number.may_be_missing


def test_words_are_those_of_any_script_and_are_not_stored():
    found = bags.words_of(["Not GOOD", "ｎｏｔ  good!", "很好", "", "नमस्ते"])
    cells = [set(found.keys[found.rows == row]) for row in range(5)]
    assert cells[0] == cells[1] and list(map(len, cells)) == [3, 3, 3, 0, 1]
    features, _ = learned({"note": [f"call Lovelace about order {n}" for n in range(300)]})
    features.save(Path())
    assert features.bags[0].keys and not any(b"ovelace" in file.read_bytes() for file in Path().glob("*.json"))


def test_the_regressions_are_scikit_learns_on_the_other_folds():
    rng = np.random.default_rng(0)
    matrix = sparse.csr_array(sparse.random(400, 12, density=0.3, format="csr", dtype=np.float32, random_state=0))
    targets = (matrix @ rng.normal(size=(12, 2)) + 3).astype(np.float32)  # no noise, so the lowest penalty wins
    folds = np.arange(400) % FOLDS
    weights = bags.regressions(matrix, targets, folds)
    for fold in (0, FOLDS):
        rows = np.flatnonzero(folds != fold)
        expected = Ridge(0.5, fit_intercept=False).fit(matrix[rows].toarray(), targets[rows] - targets[rows].mean(0))
        np.testing.assert_allclose(
            weights[fold] / weights[fold].std(0), expected.coef_.T / expected.coef_.std(1), atol=0.02
        )


@pytest.mark.parametrize("cells", ["shop{}", "this is the text number {} of all"])
def test_the_scores_of_a_training_row_do_not_know_its_label(cells):
    columns = {"size": np.linspace(0, 1, 300).round(5)[::-1] ** 2, "many": [cells.format(n // 2) for n in range(300)]}
    _, rows = learned(columns)
    assert np.corrcoef(rows["scores"][:, 0], LABELS)[0, 1] > 0.4
    assert abs(np.corrcoef(rows["held_out_scores"][:, 0], LABELS)[0, 1]) < 0.2
    _, rows = learned(columns | {"label": np.repeat(LABELS[:150], 2)})
    assert np.corrcoef(rows["held_out_scores"][:, 0], np.repeat(LABELS[:150], 2))[0, 1] > 0.6


def test_copies_and_groups_and_periods_stay_in_one_fold():
    numbers = np.random.default_rng(1).normal(size=(3, 300)).round(3)
    copies = learned({f"x{n}": np.repeat(column[:100], 3) for n, column in enumerate(numbers)})[1]["fold"]
    columns = {"x": numbers[0], "shop": [f"s{n // 10}" for n in range(300)], "day": list(map(str, DAYS))}
    groups = learned(columns, split="group", split_by="shop")[1]["fold"]
    periods = learned(columns, split="time", split_by="day")[1]["fold"]
    assert not np.ptp(copies.reshape(-1, 3), axis=1).any() and not np.ptp(groups.reshape(-1, 10), axis=1).any()
    assert np.count_nonzero(np.diff(periods)) <= 64
    assert all(len(set(folds)) >= FOLDS - 1 for folds in (copies, groups, periods))


def test_every_member_sees_each_of_a_few_possible_rows():
    folds = learned({"colour": ["red", "green", "blue"] * 100})[1]["fold"]
    assert all(len(set(folds[colour::3])) == FOLDS for colour in range(3))
