"""Which rows share a fold."""

from collections import Counter
from dataclasses import replace

import pytest

from planted import write_csv
from reading import splits_of
from zoo_core import UserError
from zoo_core.config.settings import TrainOptions
from zoo_core.data.splits import Fold, row_numbers, run_splits
from zoo_datasets import LabelledText, Table

ROWS = [
    (f"the text {n % 40}", f"2024-{n * 7 % 12 + 1}-{n % 25 + 1}", f"u{n % 30}", "ab"[n % 10 == 3]) for n in range(300)
]
KINDS = pytest.mark.parametrize("kind", [LabelledText, Table])


def folds_of(kind, count=5, *, spares_tenth=False, seed=0, rows=ROWS, **options):
    train = splits_of(kind, write_csv("data.csv", ["text", "when", "user", "label"], rows), **options).train
    folds = (Fold(number, count, spares_tenth) for number in range(1, count + 1))
    kept = [replace(train, fold=fold, seed=seed, _memo={}) for fold in folds]
    return [(each, replace(each, part="held out")) for each in kept]


def cells(split, column):
    return [cell for chunk in split.chunks() for cell in split.dataset.columns_of(chunk)[column]]


@KINDS
def test_each_row_is_held_out_once_and_each_fold_has_the_shares_of_the_classes(kind):
    folds = folds_of(kind, group_repeats=False)
    assert sorted(place for _, held in folds for place in held.places) == list(range(300))
    for kept, held in folds:
        assert Counter(cells(held, "label")) == {"a": 54, "b": 6}
        assert sorted([*kept.places, *held.places]) == list(range(300))
        assert cells(held, "user") == [ROWS[place][2] for place in held.places]
    assert folds[0][1].places.tolist() == folds_of(kind, seed=1, group_repeats=False)[0][1].places.tolist()


@pytest.mark.parametrize(("column", "options"), [("text", {}), ("user", {"split": "group", "split_by": "user"})])
def test_copies_and_groups_stay_in_one_fold(column, options):
    for kept, held in folds_of(LabelledText, **options):
        assert not set(cells(kept, column)) & set(cells(held, column))
        assert 52 <= len(held.places) <= 68 and len(set(held.groups)) == len(set(cells(held, column)))


@KINDS
def test_by_time_a_fold_is_scored_after_training_on_the_rows_before_it(kind):
    ends = []
    for kept, held in folds_of(kind, split="time", split_by="when"):
        before, later = ([tuple(map(int, day.split("-"))) for day in cells(each, "when")] for each in (kept, held))
        assert max(before) < min(later)
        ends.append((len(before), len(later)))
    assert ends == [(50 * number, 50) for number in range(1, 6)]


def test_nested_folds_never_see_the_tenth_that_the_run_is_scored_on():
    folds = folds_of(LabelledText, spares_tenth=True)
    tenth = set(replace(folds[0][1], fold=None).places)
    assert tenth and {place for _, held in folds for place in held.places} == set(range(300)) - tenth
    assert not any(tenth & set(kept.places) for kept, _ in folds)


def test_too_few_groups_or_times_are_refused():
    rows = [(text, f"2024-01-{13 + n % 3}", f"u{n % 3}", label) for n, (text, _, _, label) in enumerate(ROWS)]
    for options in ({"split": "group", "split_by": "user"}, {"split": "time", "split_by": "when"}):
        with pytest.raises(UserError, match=r"has 3 .*too few for 5 folds"):
            list(folds_of(LabelledText, rows=rows, **options)[0][1])


@KINDS
def test_a_rows_number_counts_the_rows_without_a_label(kind):
    rows = [(*row[:3], "" if n in (0, 7) else row[3]) for n, row in enumerate(ROWS)]
    _, held = folds_of(kind, rows=rows, unlabelled="skip", group_repeats=False)[0]
    assert [rows[number - 1][:3] for number in row_numbers(held)] == list(
        zip(*(cells(held, name) for name in ("text", "when", "user")), strict=True)
    )


def test_nested_folds_by_time_each_train_on_at_least_half_of_the_rows():
    data = folds_of(Table, split="time", split_by="when")[0][0]
    options = (TrainOptions(folds=5, fold=number) for number in range(1, 6))
    nested = [run_splits(data.dataset, {"train": data.files}, each, nested=True) for each in options]
    assert [(len(each.train.places), len(each.scored[0].places)) for each in nested] == [
        (27 * n, 27) for n in range(5, 10)
    ]
