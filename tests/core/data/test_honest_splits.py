"""What is held out is neither a copy of a training row nor older than one, and no training file is passed over."""

import json
import random
import re
import shlex
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo_core
from reading import examples_in, splits_of
from zoo_core import Dataset, UserError
from zoo_core.data import holding_out
from zoo_core.data.inspection import check_classes
from zoo_core.data.rows import Rows
from zoo_core.data.splits import training_splits
from zoo_datasets import LabelledText, Table
from zoo_datasets.images import Images
from zoo_datasets.tabular.arrays import Arrays
from zoo_datasets.text.parallel_text import ParallelText
from zoo_datasets.text.sentence_pairs import SentencePairs


def write(header, rows, name="data.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n", encoding="utf-8")


def cells(split, column):
    return [str(cell) for chunk in split.chunks() for cell in split.dataset.columns_of(chunk)[column]]


def sides(kind, column, path="data.csv", **options):
    splits = splits_of(kind, path, **options)
    return cells(splits.train, column), cells(splits.scored[0], column)


def coin(thing):
    return random.Random(thing).choice(["yes", "no"])


REPEATS = {
    "adjacent": [n // 4 for n in range(400)],
    "far apart": [n % 100 for n in range(400)],
    "uneven": random.Random(0).choices(range(200), [1 / (n + 5) for n in range(200)], k=400),
}


@pytest.mark.parametrize("things", REPEATS.values(), ids=REPEATS)
@pytest.mark.parametrize("kind", [LabelledText, Table, Arrays, ParallelText])
def test_copies_stay_on_one_side_however_they_are_spelled(kind, things):
    def row(n, thing):
        if kind in (Table, Arrays):
            return n, f"{thing}{'.0' * (n % 3 == 0)}", thing * 37 % 101 / 4, coin(thing)
        text = f"note {thing} about{' ' * (n % 2 + 1)}the lamp"
        return n, text.upper() if n % 3 else text, coin(thing)

    header = {LabelledText: "id,text,label", ParallelText: "id,source,target"}.get(kind, "id,size,weight,label")
    write(header, [row(n, thing) for n, thing in enumerate(things)])
    train, dev = ([things[int(n)] for n in side] for side in sides(kind, "id"))
    assert not set(train) & set(dev) and len(train + dev) == 400 and 25 <= len(dev) <= 55
    if kind is not ParallelText:
        assert abs(Counter(map(coin, dev))["yes"] / len(dev) - Counter(map(coin, things))["yes"] / 400) < 0.2


def test_a_file_without_repeats_is_split_as_if_none_were_looked_for():
    write("text,label", [(f"note {n} about the lamp", "abc"[n * n % 7 % 3]) for n in range(333)])
    for split in ("rows", "classes"):
        grouped, single = (sides(LabelledText, "text", split=split, group_repeats=flag) for flag in (True, False))
        assert grouped == single


@pytest.mark.parametrize(("plans", "towns"), [(2, 3), (4, 9), (1, 25)])
def test_a_table_of_a_few_combinations_is_trained_on_all_of_them(plans, towns):
    rng = random.Random(0)
    rows = [(f"p{rng.randrange(plans)}", f"t{rng.randrange(towns)}") for _ in range(400)]
    write("plan,town,label", [(*row, coin(str(row))) for row in rows])
    train, dev = sides(Table, "town")
    assert set(zip(sides(Table, "plan")[0], train, strict=True)) == set(rows) and len(dev) == 40


def test_as_few_rows_that_are_copies_are_kept_apart():
    write("town,size,label", [(f"t{n % 30}", n % 30 * 7, coin(n % 30)) for n in range(300)])
    train, dev = sides(Table, "size")
    assert not set(train) & set(dev) and len(dev) == 30


def test_of_very_many_rows_the_hash_of_each_decides(monkeypatch):
    monkeypatch.setattr(holding_out, "_EVEN_BY_ITSELF", 100)
    monkeypatch.setattr(LabelledText, "chunk_size", 64)
    write("text,label", [(f"note {n % 500} about the lamp", coin(n % 500)) for n in range(1000)])
    train, dev = sides(LabelledText, "text")
    assert not set(train) & set(dev) and len(train + dev) == 1000 and 60 < len(dev) < 140


@pytest.mark.parametrize("passages", [4, 30])
def test_questions_on_one_passage_stay_together(passages):
    def paragraph(n):
        answers = [{"text": "lamp", "answer_start": 4}]
        asked = [{"id": f"{n}-{q}", "question": f"What is thing {q} of {n}?", "answers": answers} for q in range(5)]
        return {"context": f"The lamp stands in room {n}.", "qas": asked}

    Path("data.json").write_text(json.dumps({"data": [{"paragraphs": list(map(paragraph, range(passages)))}]}))
    splits = splits_of(LabelledText, "data.json")
    train, dev = ({example.second for example in split} for split in (splits.train, *splits.scored))
    assert not train & dev and len(dev) == max(passages // 10, 1)


@pytest.mark.parametrize("kind", [LabelledText, SentencePairs])
@pytest.mark.parametrize("order", [1, -1])
def test_pairs_that_share_a_query_stay_together(kind, order):
    pairs = [(f"where is lamp {n // 6}", f"it stands in room {n}")[::order] for n in range(240)]
    write("text1,text2,label", [(*pair, int(n % 6 == 2)) for n, pair in enumerate(pairs)])
    train, dev = sides(kind, "text1" if order == 1 else "text2")
    assert not set(train) & set(dev) and len(dev) == 24


def test_copies_of_an_image_stay_together():
    for n in range(80):
        (folder := Path("photos", coin(n // 2))).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (n // 2 * 5, 90, 200)).save(folder / f"{n:02}.png")
    splits = splits_of(Images, "photos")
    train, dev = ({example.open().tobytes() for example in split} for split in (splits.train, *splits.scored))
    assert not train & dev and len(dev) == 4


@dataclass
class Reading:
    where: str
    values: np.ndarray
    label: int


@pytest.mark.parametrize(
    "example", [lambda n: Reading(f"line {n}", np.full(3, n // 5), n), lambda n: (f"the text {n // 5}", n)]
)
def test_a_data_set_that_gives_no_identities_is_split_by_what_its_examples_hold(example):
    class Generated(Dataset):
        def read(self, files, *, labels):
            return map(example, range(200))

    dev = training_splits(Generated(), {"train": []}, evaluate=True).scored[0].among(np.arange(200))
    assert list(Counter(dev // 5).values()) == [5] * 4


def test_what_is_held_out_comes_from_the_cache_the_second_time(monkeypatch):
    write("text,label", [(f"note {n % 50} about the lamp", coin(n % 50)) for n in range(100)])
    first = sides(LabelledText, "text")
    monkeypatch.setattr("zoo_core.data.splits.held_out", None)
    assert sides(LabelledText, "text") == first


def write_days(days, spelling="%Y-%m-%d", label=coin, text=lambda n: f"note {n} about the lamp"):
    rows = [(n, day.strftime(spelling), text(n), label(n)) for n, day in enumerate(days)]
    write("id,when,text,label", rows)


DAYS = [date(2023, 1, 2) + timedelta(n) for n in range(200)]


def held_rows(kind=LabelledText, **options):
    return [int(n) for n in sides(kind, "id", **options)[1]]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%-m/%-d/%y %H:%M", "%d %b %Y", "%Y%m%d", "%s"])
def test_rows_that_run_through_time_are_held_out_by_it(spelling, capsys):
    write_days(DAYS, spelling)
    assert held_rows(text="text", label="label") == list(range(180, 200))
    assert "run through time by 'when'" in capsys.readouterr().err
    write_days(DAYS[::-1], spelling)
    assert held_rows(text="text", label="label") == list(range(20))


@pytest.mark.parametrize("missing", ["", "n/a", "0000-00-00", "0000-00-00 00:00:00"])
def test_a_missing_date_does_not_hide_that_the_rows_run_through_time(missing):
    write_days(DAYS)
    Path("data.csv").write_text(Path("data.csv").read_text().replace(str(DAYS[190]), missing))
    assert held_rows(text="text", label="label") == [n for n in range(179, 200) if n != 190]


def test_a_table_whose_inputs_recur_by_chance_is_held_out_by_time_alone():
    rng = random.Random(0)
    write(
        "id,when,town,visits,label",
        [(n, DAYS[n // 5], rng.choice("abcd"), rng.randrange(30), coin(n)) for n in range(400)],
    )
    assert held_rows(Table, ignore=("when",)) == list(range(360, 400))


def test_a_late_copy_of_an_early_row_is_not_held_out_by_time():
    write_days(DAYS, label=lambda n: coin(n % 50), text=lambda n: f"note {n % 50} about the lamp")
    assert {n % 50 for n in held_rows()} == set(range(45, 50)) and len(held_rows()) == 20
    assert held_rows(split="time", split_by="when") == list(range(180, 200))


def test_the_days_of_one_shop_after_another_run_through_time():
    write("id,when,shop,size,label", [(n, DAYS[n % 40], f"s{n // 40}", n * 37 % 211, coin(n)) for n in range(200)])
    assert {n % 40 for n in held_rows(Table)} == {36, 37, 38, 39}


def test_other_rows_with_dates_are_held_out_by_class():
    def split(**options):
        return splits_of(LabelledText, options.pop("path", "data.csv"), **options).train.dataset.split

    write_days(random.Random(0).sample(DAYS, 200))
    assert split() == "classes"
    write_days(DAYS, label=lambda n: "ab"[n // 100])
    assert split() == "classes"
    write_days(DAYS)
    assert (split(), split(split="rows"), split(dev="data.csv")) == ("time", "rows", "classes")


def test_an_order_that_no_day_settles_is_asked_about():
    write_days([day for day in DAYS[:180] if day.day <= 12], "%d/%m/%Y")
    with pytest.raises(UserError, match=r"no day is above 12.*data\.date_order=day"):
        held_rows()
    assert held_rows(date_order="day") == list(range(64, 71))


def notes(first, last):
    return [(f"note {n} about the lamp", coin(n)) for n in range(first, last)]


@pytest.mark.parametrize(
    "other",
    [
        "train_2.csv",
        "train (1).csv",
        "trainset.csv",
        "extra-training.csv",
        "train.jsonl",
        "train/more/a.csv",
        "2024/train.csv",
        "more_notes.csv",
    ],
)
def test_a_further_training_file_is_asked_about_and_both_remedies_work(other):
    write("text,label", notes(0, 40), "data/train.csv")
    write("text,label", notes(40, 80), f"data/{other}")
    if other.endswith(".jsonl"):
        Path("data", other).write_text("\n".join(json.dumps({"text": a, "label": b}) for a, b in notes(40, 80)))
    with pytest.raises(UserError, match=re.escape(other)) as error:
        examples_in(LabelledText, "data")
    remedies = [shlex.split(typed)[0].partition("=")[2] for typed in str(error.value)[:-1].split(" --set ")[1:]]
    assert [len(examples_in(LabelledText, "data", train=remedy)) for remedy in remedies] == [80, 40]


def test_a_further_folder_of_class_folders_is_asked_about():
    for n, (text, label) in enumerate(notes(0, 40)):
        (folder := Path("data", "train_extra" if n % 2 else "train", label)).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.txt").write_text(text)
    with pytest.raises(UserError, match="train_extra"):
        examples_in(LabelledText, "data")
    assert len(examples_in(LabelledText, "data", train="train,train_extra")) == 40


def test_a_further_dev_file_is_asked_about():
    for name, first in (("train", 0), ("dev", 40), ("dev_2", 80)):
        write("text,label", notes(first, first + 40), f"data/{name}.csv")
    with pytest.raises(UserError, match=r"data\.dev=dev\.csv,dev_2\.csv"):
        splits_of(LabelledText, "data")
    assert len(list(splits_of(LabelledText, "data", dev="dev.csv,dev_2.csv").scored[0])) == 80


def test_files_that_add_no_examples_draw_no_question():
    write("text,label", notes(0, 40), "data/train.csv")
    write("text,label", notes(0, 10), "data/train_small.csv")
    write("text,label", notes(0, 50), "data/all.csv")
    write("word,meaning", notes(60, 90), "data/glossary.csv")
    write("text", [row[:1] for row in notes(40, 60)], "data/train_unlabelled.csv")
    Path("data/train.jsonl").write_text("\n".join(json.dumps({"text": a, "label": b}) for a, b in notes(0, 40)))
    assert len(examples_in(LabelledText, "data")) == 40


def test_one_label_in_all_training_rows_or_in_a_whole_test_file_is_refused(tmp_path):
    mixed, same = (
        Rows.of([{"x": np.arange(30) + start, "target": np.arange(30) % n}]) for start, n in ((0, 2), (50, 1))
    )
    with pytest.raises(UserError, match="nothing to learn"):
        check_classes(same, {}, tmp_path)
    with pytest.raises(UserError, match=r"data\.dev=FILE"):
        check_classes(mixed, {"test": same}, tmp_path)
    check_classes(mixed, {"dev": same}, tmp_path)


@pytest.mark.end_to_end
def test_noise_scores_as_noise_and_a_run_from_before_the_option_keeps_its_rows():
    rng = random.Random(0)
    rows = [(f"t{n % 40}", f"s{n // 40 + n % 7 * 5}", rng.choice(["yes", "no"])) for n in range(200)]
    write("town,shop,label", rows * 5)
    for run, grouped in (("new", True), ("old", False)):
        result = zoo_core.train("tabular", data="data.csv", out=run, steps=60, options={"data.group_repeats": grouped})
        assert ("also stand in train" in " ".join(result.warnings)) != grouped
    assert zoo_core.load("new").evaluate().metrics["accuracy"] < 0.75
    stored = Path("old/config.toml")
    stored.write_text(stored.read_text().replace("group_repeats = false\n", ""))
    assert "group_repeats" not in stored.read_text()
    assert zoo_core.load("old").evaluate().metrics == pytest.approx(result.metrics)
