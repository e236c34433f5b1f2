from collections import Counter
from pathlib import Path

import pytest

from reading import splits_of
from zoo_core import UserError
from zoo_datasets import LabelledText, Table


def write(rows, name="data.csv"):
    Path(name).write_text("text,when,user,label\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))


def cells(split, column):
    return [cell for chunk in split.chunks() for cell in split.dataset.columns_of(chunk)[column]]


ROWS = [
    (f"the text {n % 9}", f"2024-{n * 7 % 12 + 1}-{n % 25 + 1}", f"u{n % 30}", "ab"[n % 10 == 3]) for n in range(300)
]
KINDS = pytest.mark.parametrize("kind", [LabelledText, Table])


@KINDS
def test_the_held_out_tenth_keeps_the_shares_of_the_classes(kind):
    write(ROWS)
    splits = splits_of(kind, "data.csv", group_repeats=False)
    assert Counter(cells(splits.scored[0], "label")) == {"a": 27, "b": 3}
    assert Counter(cells(splits.train, "label")) == {"a": 243, "b": 27}


@KINDS
def test_by_time_the_latest_rows_are_held_out_and_their_column_is_no_input(kind):
    write(ROWS)
    splits = splits_of(kind, "data.csv", split="time", split_by="When")
    train, dev = (
        [tuple(map(int, day.split("-"))) for day in cells(split, "when")] for split in (splits.train, *splits.scored)
    )
    assert max(train) < min(dev) and (len(train), len(dev)) == (270, 30)
    assert "when" not in splits.train.dataset.input_columns


@KINDS
def test_by_group_no_group_is_on_both_sides(kind):
    write(ROWS)
    splits = splits_of(kind, "data.csv", split="group", split_by="user")
    train, dev = (cells(split, "user") for split in (splits.train, *splits.scored))
    assert not set(train) & set(dev) and (len(train), len(dev)) == (270, 30)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": "time", "split_by": "user"}, "'u0', whose place in time is not certain"),
        ({"split": "group", "split_by": "shop"}, "no column 'shop'"),
    ],
)
def test_a_column_that_cannot_split_is_refused(options, cause):
    write(ROWS)
    with pytest.raises(UserError, match=cause):
        list(splits_of(LabelledText, "data.csv", **options).train)


def test_the_option_is_refused_beside_a_dev_split_and_needs_its_column(zoo):
    write(ROWS, "train.csv")
    write(ROWS, "dev.csv")
    with pytest.raises(UserError, match="there is a dev split already"):
        splits_of(Table, ".", split="time", split_by="when")
    assert zoo("train", "tabular", "--data", "train.csv", "--set", "data.split=time").refused("data.split_by=COLUMN")
