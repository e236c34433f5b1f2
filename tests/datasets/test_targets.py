"""What a column of labels means, for every kind of data."""

import csv
import json
import random
import re
import shlex
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from reading import recognised, splits_of, to_score
from zoo_core import Labels, UserError
from zoo_core.config.fields import _as_lists
from zoo_datasets import ArrayPipeline, Arrays, Clicks, LabelledText, Table
from zoo_datasets.tables.columns import Column
from zoo_datasets.tables.targets import target_of

NAMES = ("billing", "delivery", "login", "refund")
SETS = [chosen for size in (1, 2, 3) for chosen in combinations(NAMES, size)]


def written(labels, name="label", kind=LabelledText):
    inputs = (f"ticket number {n}" if kind is LabelledText else n * 37 % 101 / 7 for n in range(len(labels)))
    with Path("rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [("text" if kind is LabelledText else "size", name), *zip(inputs, labels, strict=True)]
        )
    return "rows.csv"


def learned(labels, kind=LabelledText, **options):
    """The data set, and the classes of a new run on these labels."""
    train = splits_of(kind, written(labels, kind=kind), **options).whole_train
    seen = (label for chunk in train.chunks() for label in train.dataset.classes_of(chunk))
    return train.dataset, train.dataset.learn_classes(seen, train.origin)


def remedies(error):
    """The options of each sentence of a question, as a shell and `--set` would read them."""
    sentences = re.findall(r"(?:--set (?:'[^']*'|\S*[^\s.]) ?)+", str(error.value))
    settings = [[word.removeprefix("data.").split("=", 1) for word in shlex.split(text)[1::2]] for text in sentences]
    return [{key: tuple(_as_lists(v)[0]) if key == "rename_labels" else v for key, v in each} for each in settings]


def decided(cells, name="label"):
    target = target_of(Column(name, name, cells))
    return "asks" if target.rival else target.task


def drawn(low, high, rows, peaked=False):
    rng = np.random.default_rng(0)
    numbers = rng.triangular(low, (low + high) / 2, high + 1, rows) if peaked else rng.uniform(low, high + 1, rows)
    return [*range(low, high + 1), *numbers.astype(int).tolist()]


@pytest.mark.parametrize(
    ("name", "labels", "task"),
    [
        ("price", [100 * (1 + n % 5) + 5 * (n * 7 % 23) for n in range(600)], "regression"),
        ("price", [n * n + 100 for n in range(12)] + [101, 104], "regression"),
        ("label", drawn(0, 25, 500), "classification"),
        ("label", drawn(100, 176, 900), "classification"),
        ("category", [n * n for n in range(30)] * 3, "classification"),
        ("rating", drawn(1, 5, 100), "classification"),
        ("age", drawn(18, 80, 900, peaked=True), "regression"),
        ("label", drawn(0, 40, 2000, peaked=True), "asks"),
        ("rings", drawn(1, 29, 500), "asks"),
        ("branch", [1000 + n * n * 7 for n in range(30)] * 12, "asks"),
        ("label", ["250", "250.0", "401.9", "428.1"] * 20, "asks"),
        ("label", ["0.5", "1", "1.0", "2.5"] * 20, "regression"),
    ],
)
def test_numbers_are_classes_or_amounts_on_evidence(name, labels, task):
    assert decided(labels, name) == task


@pytest.mark.parametrize(
    ("name", "labels", "task"),
    [("price", range(100, 400, 5), "regression"), ("label", drawn(0, 25, 60), "classification"),
     ("rings", drawn(1, 25, 60), "asks")],
)  # fmt: skip
def test_numbers_mean_the_same_to_every_recipe(name, labels, task):
    for kind in (LabelledText, Table, Arrays):
        file = written(labels, name, kind)
        if task != "asks":
            assert recognised(kind, file, label=name).task == kind.task_names[task]
            continue
        with pytest.raises(UserError, match="or amounts") as error:
            recognised(kind, file, label=name)
        found = [recognised(kind, file, label=name, **options).task for options in remedies(error)]
        assert found == [kind.task_names["classification"], kind.task_names["regression"]]


def test_a_pipeline_and_an_npz_file_follow_that_rule():
    class Made(ArrayPipeline):
        def examples(self, split):
            return [([0.5], label) for label in drawn(0, 25, 300)]

    np.savez("rows.npz", x=np.zeros((326, 2)), y=drawn(0, 25, 300))
    assert Made().recognise([])["task"] == recognised(Arrays, "rows.npz").task == "classify"


@pytest.mark.parametrize(
    "classes",
    [
        "very good,good,neutral,bad,very bad",
        "very positive,somewhat positive,very negative,somewhat negative,positive,negative",
        "entailment,not_entailment",
        "card_arrival,card_linking,lost_card,top_up,top_up_failed,pending_top_up,transfer,transfer_failed",
        "World,Sports,Business,Sci/Tech",
        "sports,sports/football,sports/tennis,news,news/world,news/local",
        "men,women,kids,men>shoes,women>shoes,kids>shoes,men>hats,women>hats,kids>hats",
        "New York,York,New Jersey,Jersey,New Mexico,Mexico",
        "en-de,de-en,en-fr,fr-en,de-fr,fr-de",
        "1 star,2 stars,3 stars,4 stars,5 stars",
        "1-0,0-1,1-1,0-0",
        "01,10,11",
        "A,A+,A-,B,B+,B-",
        "C,C++,C#,Objective-C",
        "[deleted],(none),kept",
    ],
)
def test_names_of_several_words_are_single_classes(classes):
    names = classes.split(",")
    assert decided(names * 10) == "classification"
    assert sorted(learned(names * 10)[1].names) == sorted(names)


def test_what_may_be_names_or_sets_is_asked_about():
    winds = ["north", "south", "east", "west", "north east", "north west", "south east", "south west"] * 10
    with pytest.raises(UserError, match="'north east', which may be several labels") as error:
        learned(winds)
    several, single = remedies(error)
    assert next(iter(splits_of(LabelledText, "rows.csv", **several).whole_train)).label == ("north",)
    assert recognised(LabelledText, "rows.csv", **several).label_separator == " "
    assert len(learned(winds, **single)[1]) == 8


JOINED = [
    "|",
    ",",
    ", ",
    ";",
    " ; ",
    " ",
    "\n",
    "\r\n",
    "\t",
    "、",
    "，",
    "#",
    "/",
    "+",
    " & ",
    "::",
    "_",
    " and ",
    "和",
]
LISTED = [json.dumps, str, lambda names: str(tuple(names)), lambda names: "{" + ",".join(names) + "}"]
FLAGGED = [
    *(lambda flags, mark=mark: mark.join(map(str, flags)) for mark in (",", " ", "|", ", ", "")),
    *(lambda flags, kind=kind: str(np.array(flags, kind)) for kind in (int, float, bool)),
    *(lambda flags, kind=kind: json.dumps(list(map(kind, flags))) for kind in (int, float, bool)),
    lambda flags: str(tuple(flags)),
]


def sets_in(file, **options):
    return [set(example.label) for example in splits_of(LabelledText, file, **options).whole_train]


@pytest.mark.parametrize("spell", [*(mark.join for mark in JOINED), *LISTED])
def test_several_labels_are_found_at_any_separator(spell):
    assert sets_in(written([spell(list(names)) for names in SETS * 3])) == list(map(set, SETS * 3))


@pytest.mark.parametrize("seed", range(24))
def test_labels_in_a_random_spelling_come_back_or_draw_a_question(seed):
    rng = random.Random(seed)
    names = rng.sample([*NAMES, "bug", "价格", "质量", "Café", "x1", "x2", "tax", "app"], rng.randint(2, 9))
    sizes = rng.choice([(1, 2), (1, 1, 1, 2), (1, 2, 3), (1, 1, 2, 2, 3, 4)])
    truth = [rng.sample(names, min(rng.choice(sizes), len(names))) for _ in range(120)]
    truth = list(map(sorted, truth)) if rng.random() < 0.5 else truth
    if rng.random() < 0.35:
        cells = list(map(rng.choice(FLAGGED), ([int(name in row) for name in names] for row in truth)))
        truth = [[str(names.index(name)) for name in row] for row in truth]
    else:
        cells = list(map(rng.choice([*(mark.join for mark in JOINED), *LISTED]), truth))
    try:
        found = sets_in(written(cells))
    except UserError as error:
        assert "--set data.task=multi-label" in str(error)
        found = sets_in("rows.csv", task="multi-label")
    assert found == list(map(set, truth))


@pytest.mark.parametrize("mark", ["#", "，", " & "])
def test_a_few_joined_numbers_among_single_ones_are_several_labels(mark):
    truth = [["0"], ["1"], ["2"], ["3"]] * 20 + [["0", "1"], ["1", "2", "3"], ["0", "2", "3"]]
    assert sets_in(written(list(map(mark.join, truth)))) == list(map(set, truth))


def read_sets(spell):
    train = splits_of(LabelledText, written([spell(n, chosen) for n, chosen in enumerate(SETS * 6)])).whole_train
    return [example.label for example in train]


@pytest.mark.parametrize(
    "spell",
    [
        lambda n, chosen: "".join(f"<{name}>" for name in chosen),
        lambda n, chosen: ";#".join(chosen),
        lambda n, chosen: ",;、，，"[n % 5].join(chosen),
        lambda n, chosen: f"c({json.dumps(chosen)[1:-1]})" if chosen[1:] else chosen[0],
        lambda n, chosen: repr(list(np.array(chosen))),
        lambda n, chosen: {name: float(name in chosen) for name in NAMES},
        lambda n, chosen: json.dumps({"choices": chosen}) if chosen[1:] else chosen[0],
    ],
)
def test_several_labels_as_other_programs_write_them(spell):
    assert read_sets(spell) == SETS * 6


@pytest.mark.parametrize("show", [repr, lambda flags: repr(list(flags)), lambda flags: repr(flags.astype("f4"))])
def test_printed_arrays_of_flags(show):
    expected = [tuple(str(NAMES.index(name)) for name in chosen) for chosen in SETS * 6]
    assert read_sets(lambda n, chosen: show(np.isin(NAMES, chosen).astype(int))) == expected


def test_numbered_sections_are_asked_about():
    assert decided(["1.1", "1.10", "1.2", "2.1"] * 20) == "asks"
    assert decided(["1", "1.0", "1.5", "2.50", "2.5"] * 20) == "regression"


@pytest.mark.parametrize(("yes", "no"), [("1", ""), ("Yes", "No")])
def test_columns_of_flags_as_people_fill_them_in(yes, no):
    rows = [[f"ticket number {n}", *(yes if name in each else no for name in NAMES)] for n, each in enumerate(SETS)]
    Path("rows.csv").write_text("".join(",".join(row) + "\n" for row in [["text", *NAMES], *rows]))
    if not no:
        with pytest.raises(UserError, match=r"line 2.*data.unlabelled=keep"):
            splits_of(LabelledText, "rows.csv")
    train = splits_of(LabelledText, "rows.csv", label_columns=NAMES, unlabelled="keep").whole_train
    assert [example.label for example in train] == SETS


def test_similar_types_of_entities_are_asked_about():
    def types(**options):
        train = splits_of(LabelledText, "rows.jsonl", **options).whole_train
        counts = Counter(span.label for example in train for span in example.label)
        train.dataset.refuse_similar(counts, train.origin)
        return counts

    rows = ({"text": f"Ada sings song {n}", "label": [[0, 3, "PER" if n % 4 else "per"]]} for n in range(20))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(UserError, match="'per' and 'PER'") as error:
        types()
    assert [types(**options) for options in remedies(error)] == [{"PER": 20}, {"PER": 15, "per": 5}]


def test_a_first_list_that_no_other_row_has_is_no_row_of_units():
    assert sets_in(written([str(list(NAMES)), *(str(list(names)) for names in SETS)]))[0] == set(NAMES)


def test_two_flags_are_not_two_labels_and_one_flag_in_each_row_is_a_class():
    flags = [[1, 0], [0, 1], [0, 0], [1, 1]]
    Path("rows.jsonl").write_text("".join(json.dumps({"text": "a b", "label": row}) + "\n" for row in flags * 3))
    assert sets_in("rows.jsonl") == [{"0"}, {"1"}, set(), {"0", "1"}] * 3
    examples = splits_of(LabelledText, written(["[0, 1, 0]", "[1, 0, 0]", "[0, 0, 1]"] * 4), label_names=tuple("abc"))
    assert [example.label for example in examples.whole_train] == list("bac") * 4


def test_a_row_with_too_few_flags_is_an_error():
    with pytest.raises(UserError, match="line 42: 1,0 is not a 0 or a 1 for each of the 3 labels"):
        sets_in(written(["1,1,0", "0,0,1"] * 20 + ["1,0"]))


def test_an_empty_cell_among_several_labels_is_kept_or_skipped():
    with pytest.raises(UserError, match="line 2: the label is missing") as error:
        sets_in(written(["", *map("|".join, SETS)]))
    skipped, kept = (sets_in("rows.csv", **options) for options in remedies(error))
    assert (skipped, kept) == (list(map(set, SETS)), [set(), *map(set, SETS)])


def test_a_table_refuses_several_labels():
    with pytest.raises(UserError, match="holds several labels in a row") as error:
        learned([*map("#".join, SETS)] * 3, Table)
    assert len(learned([*map("#".join, SETS)] * 3, Table, **remedies(error)[0])[1]) == len(SETS)


@pytest.mark.parametrize("kind", [LabelledText, Table, Arrays])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [("0 1 2", "-1"), ("1 2 3", "-100"), ("0 1", "-1"), ("pos neg", "n/a"), ("pos neg", "--"), ("0 1 2", "unknown")],
)
def test_a_mark_for_no_label_is_asked_about(kind, usual, odd):
    labels = usual.split() * 30 + [odd] * 3
    with pytest.raises(UserError, match=f"'{odd}' .3 of .* may mark a row that has no label") as error:
        learned(labels, kind)
    skipped, kept = (set(learned(labels, kind, **options)[1].names) for options in remedies(error))
    assert (skipped, kept) == (set(usual.split()), set(labels))


@pytest.mark.parametrize(
    "twins",
    [("pos", "POS"), ("pos", "pos."), ("pos", "ｐｏｓ"), ("not spam", "not  spam"), ("not spam", "not_spam"),
     ("250", "250.0"), ("250.0", "250.00"), ("7", "07")],
)  # fmt: skip
def test_labels_that_differ_in_spelling_are_merged_or_kept_apart(twins):
    labels = [twins[0], "V58", "V59"] * 12 + [twins[1]] * 2
    with pytest.raises(UserError, match="differ only in spelling") as error:
        learned(labels)
    merged, kept = (learned(labels, **options)[1] for options in remedies(error))
    assert (len(merged), len({merged.index(label, "") for label in twins})) == (3, 1)
    assert [kept.names[kept.index(label, "")] for label in twins] == list(twins)


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"pos": 90_000, "neg": 90_000, "POS": 1}, "differ only in spelling"),
        ({"yes": 50, "no": 50, "Y": 9, "N": 9}, "differ only in spelling"),
        ({"0": 90_000, "1": 90_000, "2": 90_000, "-1": 2}, "no label"),
        ({"pos": 50, "neg": 50, "sentiment": 1}, "second header"),
        ({"0": 50, "1": 50, "2": 1}, "slip"),
        ({"positive": 50, "negative": 50, "mixed": 3, "postive": 1}, "slip"),
        ({"a": 9_000, "b": 9_000, "c": 9_000, "a|b": 2, "b|c": 2}, "data.task=multi-label"),
        ({f"name {n}": 1 + (n < 10) for n in range(50)}, "60 rows have 50 different labels"),
        ({f"name {n}": 1000 // n**2 for n in range(1, 31)}, None),
        ({"a": 200, "b": 40, "c": 9, "d": 3, "e": 1}, None),
        ({"3": 10, "4": 50, "5": 600, "6": 500, "7": 1}, None),
        ({"-1": 30, "0": 40, "1": 30}, None),
        ({"-1": 3, "1": 90}, None),
        ({"0": 20, "1": 20, "1.0": 20, "0.0": 20}, None),
        ({"None": 20, "Mild": 20, "Severe": 20}, None),
    ],
)
def test_all_the_labels_are_judged_and_a_long_tail_passes(counts, words):
    if words is None:
        assert sum(LabelledText().learn_classes(Counter(counts), "rows.csv").rows) == sum(counts.values())
        return
    with pytest.raises(UserError, match=words):
        LabelledText().learn_classes(Counter(counts), "rows.csv")
    kept = LabelledText(odd_labels="keep", similar_labels="keep").learn_classes(Counter(counts), "rows.csv")
    assert dict(zip(kept.names, kept.rows, strict=True)) == counts


@pytest.mark.end_to_end
def test_a_slip_at_the_end_of_a_large_file_is_found_and_its_remedy_keeps_the_users_rules():
    labels = ["a", "b", "c"] * 2500 + ["see above, twice"]
    with pytest.raises(UserError, match="1 of 7,501 rows") as error:
        learned(labels, rename_labels=("c->b",), stray_rows="keep")
    assert learned(labels, stray_rows="keep", **remedies(error)[0])[1].rows == [2500, 5000]


def test_naming_the_task_settles_labels_that_hardly_repeat():
    assert len(learned([f"name {n}" for n in range(40)], task="classification")[1]) == 40


@pytest.mark.parametrize(
    ("known", "label", "found"),
    [("neg pos", "POS", 1), ("0 1", "TRUE", 1), ("No Yes", "false", 0), ("true false", "N", 1),
     ("<=50K >50K", ">50K.", 1), ("a A b", "B", 2),
     ("Pos POS neg", "pos", None), ("0 1 2", "true", None), ("250 250.0", "250.00", None)],
)  # fmt: skip
def test_another_spelling_agrees_where_only_one_known_label_fits(known, label, found):
    assert Labels(known.split()).lookup(label) == found


@pytest.mark.parametrize("kind", [LabelledText, Table, Arrays, Clicks])
@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [("legit", "fraud", "fraud"), ("ham", "spam", "spam"), ("Yes", "No", "Yes"), ("Positive", "negative", "Positive")],
)
def test_the_positive_class_says_yes_or_is_the_rarer(kind, common, rare, positive, capsys):
    labels, other = [common] * 30 + [rare] * 10, ({common, rare} - {positive}).pop()
    if kind is Clicks:
        assert recognised(kind, written(labels, kind=kind)).classes == (other, positive)
    else:
        data, found = learned(labels, kind)
        assert data.positive_last(found) == (other, positive)
    assert f"The positive label is {positive}." in capsys.readouterr().err
    if kind is not Clicks:
        assert replace(data, classes=(positive.upper(), other)).positive_last(found) == (positive, other)
        with pytest.raises(UserError, match="classes is this, that"):
            replace(data, classes=("this", "that")).positive_last(found)


def test_clicks_are_scored_on_labels_in_another_spelling():
    data = recognised(Clicks, written(["No", "Yes"] * 10, kind=Clicks))
    rows = to_score(data, written(["TRUE", "no", "+1", "0"], kind=Clicks))
    assert rows[0].block.labels.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("mark", "-/_")
def test_three_flags_at_a_mark_that_also_joins_words(mark):
    assert decided([mark.join(f"{number:03b}") for number in range(1, 8)] * 10) == "multi-label"
