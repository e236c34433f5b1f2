"""Questions with answers or with choices, in each layout, and what the leaderboards take."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import write_json_lines
from reading import examples_in
from zoo_core import MissingLabels, UserError
from zoo_datasets import LabelledText

CONTEXT = "Oslo is old. Ada lives in Oslo."
ASKED = {"question": "Where is Ada?", "context": CONTEXT}


def read(path, labels=True, **options):
    data = LabelledText(**options)
    data = LabelledText(**{**options, **data.recognise([Path(path)])})
    return data.known.kind, list(data.read([Path(path)], labels=labels))


def write_json(content, name="a.json"):
    Path(name).write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding="utf-8")
    return name


def write_csv(rows):
    with Path("a.csv").open("w", newline="", encoding="utf-8") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(rows)
    return "a.csv"


def squad(*asked, context=CONTEXT):
    return write_json({"version": "2", "data": [{"title": "t", "paragraphs": [{"context": context, "qas": asked}]}]})


def test_squad_with_offsets_that_are_right_wrong_or_absent():
    kind, examples = read(
        squad(
            {"id": "a", "question": "Where?", "answers": [{"text": "Oslo", "answer_start": 26}]},
            {"id": "b", "question": "Where?", "answers": [{"text": "Oslo", "answer_start": 24}, {"text": "oslo"}]},
            {"id": "c", "question": "Why?", "answers": [], "is_impossible": True, "plausible_answers": [{"text": "x"}]},
        )
    )
    assert kind == "questions" and [example.row.cells["id"] for example in examples] == ["a", "b", "c"]
    assert [example.label for example in examples] == [(("Oslo", 26),), (("Oslo", 26), ("oslo", None)), ()]


@given(st.text(min_size=1).filter(str.strip), st.text(), st.text())
def test_any_answer_is_found_at_its_offset(answer, before, after):
    asked = {"question": '"question": why?', "answers": [{"text": answer, "answer_start": len(before)}]}
    (example,) = read(squad(asked, context=before + answer + after))[1]
    assert (example.second, example.label) == (before + answer + after, ((answer, len(before)),))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"answers": [{"text": "Lima"}]}, "Lima"), ({"answers": [{"txt": "Oslo"}]}, "'text' is missing")],
)
def test_a_bad_question_is_named_with_its_line(fault, cause):
    path = squad({"question": "Where?", "answers": [{"text": "Oslo"}]}, {"question": "Whither?"} | fault)
    line = next(n for n, text in enumerate(Path(path).read_text().splitlines(), 1) if "Whither" in text)
    with pytest.raises(UserError, match=f"a.json, line {line}, question 2: .*{cause}"):
        read(path)


@pytest.mark.parametrize("write", [write_csv, lambda rows: write_json_lines(Path("a.jsonl"), rows)])
@pytest.mark.parametrize(
    ("answer", "none"),
    [
        ({"answer": "Oslo", "answer_start": 26}, {"answer": "", "answer_start": ""}),
        ({"answers": {"text": ["Oslo"], "answer_start": [26]}}, {"answers": {"text": [], "answer_start": []}}),
        ({"answers": [{"text": "Oslo", "answer_start": 26}]}, {"answers": []}),
    ],
)
def test_flat_tables_of_questions(write, answer, none):
    kind, examples = read(write([ASKED | answer, ASKED | none]))
    assert kind == "questions" and [example.label for example in examples] == [(("Oslo", 26),), ()]
    assert examples[0].texts == ("Where is Ada?", CONTEXT)


def test_a_model_for_another_task_refuses_questions():
    path = Path(squad({"question": "Where?", "answers": [{"text": "Oslo"}]}))
    with pytest.raises(UserError, match=r"is data for questions\. Give data for choices"):
        list(LabelledText(task="choices").read([path], labels=False))


def test_yes_and_no_are_classes():
    rows = [{"question": "Is it so?", "passage": "No, yes and no.", "answer": answer} for answer in ("yes", "no") * 9]
    assert read(write_csv(rows), text="question", second="passage", label="answer")[0] == "classification"


@pytest.mark.parametrize("labels", [["x", "z"], ["A", "C"], [0, 2], [1, 3]])
@pytest.mark.parametrize(
    "choices",
    [
        {"choices": ["x", "y", "z"]},
        {"choices": {"text": ["x", "y", "z"], "label": ["A", "B", "C"]}},
        {"option1": "x", "option2": "y", "option3": "z", "option4": ""},
        {"A": "x", "B": "y", "C": "z"},
    ],
)
def test_tables_of_choices(choices, labels):
    kind, examples = read(write_csv([ASKED | choices | {"answer": label} for label in labels]))
    assert kind == "choices" and [(each.choices, each.label) for each in examples] == [
        (tuple("xyz"), n) for n in (0, 2)
    ]


def test_a_row_with_one_choice_is_named():
    rows = [ASKED | {"choices": choices, "label": "x"} for choices in (["x", "y"], ["x"], ["y", "x"])]
    with pytest.raises(UserError, match="line 3: a question needs a list of at least two"):
        read(write_csv(rows))
    with pytest.raises(UserError, match="input 1: a question needs a list of at least two"):
        list(LabelledText(task="choices").parse_inputs([{"question": "Which?", "choices": ["x"]}]))


def test_labels_that_could_count_from_0_or_1_are_asked_about():
    path = write_csv([ASKED | {"choices": ["x", "y", "z"], "label": label} for label in (1, 2)])
    with pytest.raises(UserError, match="choice_labels=from-0 or from-1"):
        read(path)
    assert [example.label for example in read(path, choice_labels="from-1")[1]] == [0, 1]
    with pytest.raises(UserError, match=r"a\.csv, line 2: the label '1' names none"):
        read(path, choice_labels="letter")


def test_clues_chid_has_its_answers_beside_it_and_is_submitted_by_gap():
    row = {"candidates": ["甲", "乙", "丙"], "content": ["前#idiom000001#中#idiom000002#后"]}
    path = write_json_lines(Path("dev.json"), [row])
    with pytest.raises(MissingLabels):
        read(path)
    write_json({"#idiom000001#": 2, "#idiom000002#": 0}, "dev_answer.json")
    examples = read(path)[1]
    assert [(each.text, each.label) for each in examples] == [("前[MASK]中…后", 2), ("前…中[MASK]后", 0)]
    answers = [{"id": each.row.cells["id"], "row": 1, "choice": each.label} for each in examples]
    (text,) = LabelledText(task="chid").submission("clue", answers)
    assert json.loads(text) == json.loads(Path("dev_answer.json").read_text())


@pytest.mark.parametrize(
    ("task", "leaderboard", "prediction", "expected"),
    [
        ("tnews", "clue", 104, ['{"id": 7, "label": "104"}']),
        ("wsc", "clue", True, ['{"id": 7, "label": "true"}']),
        ("cluener", "clue", [{"text": "北京", "label": "address", "start": 1, "end": 3}],
         ['{"id": 7, "label": {"address": {"北京": [[1, 2]]}}}']),
        ("rte", "glue", "not_entailment", ["index\tprediction", "0\tnot_entailment"]),
        ("sts-b", "glue", 5.2, ["index\tprediction", "0\t5.000"]),
    ],
)  # fmt: skip
def test_submissions(task, leaderboard, prediction, expected):
    answers = [{"row": 1, "id": 7, "prediction": prediction}]
    assert list(LabelledText(task=task).submission(leaderboard, answers)) == expected


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [
        ("squad/dev-v1.1.json.gz", "questions", 10_570),
        ("cmrc2018/cmrc2018_dev.json.gz", "questions", 3219),
        ("chid/dev.json", "choices", 202),
    ],
)
def test_published_sets_have_their_counts(data, name, kind, count):
    found, examples = read(data / name)
    assert (found, len(examples)) == (kind, count)


@pytest.mark.real_data
def test_c3_is_both_its_dialogues_and_its_passages(data):
    dataset = LabelledText(task="c3")
    found = dataset.find(data / "c3")
    assert [sum(1 for _ in dataset.read(found[split], labels=True)) for split in ("train", "dev")] == [11_869, 3816]


def test_a_question_with_choices_and_no_label_is_refused_or_skipped_aloud(capsys):
    rows = [{"question": "Which one?", "choices": ["x", "y"], "label": label} for label in ("y", None, "x")]
    path = write_json_lines(Path("a.jsonl"), rows)
    with pytest.raises(UserError, match=r"line 2: the label is missing.*data\.unlabelled=skip"):
        examples_in(LabelledText, path)
    assert [example.label for example in examples_in(LabelledText, path, unlabelled="skip")] == [1, 0]
    assert "left out 1 rows that have no label" in capsys.readouterr().err
