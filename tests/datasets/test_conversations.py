"""The data of generative models: each layout, each refusal with its remedy, and several references."""

import csv
import json
import re
import shlex
import zipfile
from dataclasses import replace
from pathlib import Path

import polars
import pytest

from reading import examples_in, recognised, splits_of, to_predict, to_score
from zoo_core import MissingLabels, UserError
from zoo_core.data import memory
from zoo_core.data.splits import thinned
from zoo_datasets import Conversations, ParallelText
from zoo_datasets.text.passages import MOST_CHARACTERS

Q, A = "What is the capital of Peru?", "It is Lima, by the sea."
USER, ASSISTANT = {"role": "user", "content": Q}, {"role": "assistant", "content": A}
PAIR = [("user", Q), ("assistant", A)]
BRIEF = [("system", "Be brief.")]
EARLIER = [("user", "Hi"), ("assistant", "Hello")]


def as_messages(turns):
    return [{"role": role, "content": content} for role, content in turns]


def write(rows, name="data.jsonl"):
    """A CSV file spells a list as JSON."""
    if name.endswith(".jsonl"):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif name.endswith(".parquet"):
        polars.DataFrame(rows).write_parquet(name)
    else:
        with Path(name).open("w", newline="", encoding="utf-8") as file:
            cells = ([json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()] for row in rows)
            csv.writer(file).writerows([rows[0], *cells])
    return name


def said(example):
    return [*map(tuple, example.turns), *([] if example.answer is None else [("assistant", example.answer)])]


def read(path, **options):
    return [said(example) for example in examples_in(Conversations, path, **options)]


def options_in(message):
    """The first value that a message suggests for each option."""
    found = (shlex.split(text)[0].rstrip(".").partition("=") for text in re.findall(r"--set ('.*?'|\S+)", message))
    return {key.removeprefix("data."): value for key, _, value in reversed(list(found))}


LAYOUTS = {
    "prompt": ({"id": 7, "completion": A, "prompt": Q}, PAIR),
    "question": ({"answer": A, "question": Q, "source": "atlas", "label": "geography"}, PAIR),
    "article": ({"highlights": A, "article": Q}, PAIR),
    "text": ({"summary": A, "text": Q}, PAIR),
    "one known name": ({"sql": A, "question": Q}, PAIR),
    "unknown names": ({"mr": Q, "ref": A}, PAIR),
    "a number": ({"input": Q, "output": 42}, [PAIR[0], ("assistant", "42")]),
    "a structure": ({"input": Q, "output": {"city": "Lima"}}, [PAIR[0], ("assistant", '{"city": "Lima"}')]),
    "a spelled list": ({"input": Q, "output": '["a", "b"]'}, [PAIR[0], ("assistant", '["a", "b"]')]),
    "context": ({"context": "An atlas.", "question": Q, "answer": A}, [("user", f"{Q}\n\nAn atlas."), PAIR[1]]),
    "orca": ({"system_prompt": "Be brief.", "question": Q, "response": A}, BRIEF + PAIR),
    "other system": ({"system": "Linux", "question": Q, "response": A}, PAIR),
    "alpaca": ({"instruction": Q, "input": "", "output": A, "text": "Below is an instruction."}, PAIR),
    "alpaca in full": (
        {"instruction": "Say:", "input": Q, "output": A, "system": "Be brief.", "history": [["Hi", "Hello"]]},
        [*BRIEF, *EARLIER, ("user", f"Say:\n\n{Q}"), PAIR[1]],
    ),
    "openai": ({"prompt": Q, "messages": as_messages(BRIEF + EARLIER + PAIR)}, BRIEF + EARLIER + PAIR),
    "developer": ({"messages": [{"role": "developer", "content": "Be brief."}, USER, ASSISTANT]}, BRIEF + PAIR),
    "parts": (
        {"messages": [{"role": r, "content": [{"type": "text", "text": t} for t in (c, "OK")]} for r, c in PAIR]},
        [(role, f"{content}\nOK") for role, content in PAIR],
    ),
    "completion": ({"prompt": as_messages(BRIEF + PAIR[:1]), "completion": [ASSISTANT]}, BRIEF + PAIR),
    "sharegpt": (
        {"conversations": [{"from": "human", "value": Q}, {"from": "gpt", "value": A}], "system": "Be brief."},
        BRIEF + PAIR,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_reads_alike_in_every_format_and_for_prediction(name):
    row, turns = LAYOUTS[name]
    other = recognised(Conversations, write([{"x": "Tell me more.", "y": "There is no more."}], "other.jsonl"))
    for file in ("data.jsonl", "data.csv", "data.parquet"):
        dataset = recognised(Conversations, write([row], file))
        assert [said(each) for each in to_score(dataset, file)] == [turns]
        assert [said(each) for each in to_predict(dataset, file)] == [turns[:-1]]
        assert replace(dataset, **dataset.recognise([Path(file)])) == dataset
    assert [said(each) for each in dataset.parse_inputs([row])] == [turns[:-1]]
    if name != "unknown names":
        assert [said(each) for each in to_score(other, file)] == [turns]


def test_the_order_of_two_columns_is_announced_with_the_options_that_reverse_it(capsys):
    assert read(write([{"mr": Q, "ref": A}] * 2, "data.csv")) == [PAIR] * 2
    options = options_in(capsys.readouterr().err)
    assert read("data.csv", **options) == read("data.csv", source="ref") == [[("user", A), ("assistant", Q)]] * 2


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"a": Q, "b": A, "c": Q + A}, "has texts in a, b, c"),
        ({"problem": Q, "solution": A, "answer": "Lima"}, "answer could be answer or solution"),
        ({"premise": Q, "hypothesis": A, "label": "neutral"}, "input could be premise or hypothesis"),
        ({"question": Q}, "no column of answers"),
        ({"instruction": Q, "input": A}, "no column of answers"),
        ({"messages": [USER]}, "line 1 and on .no message is the assistant's"),
    ],
)
def test_columns_that_settle_nothing_are_asked_about(row, words):
    with pytest.raises(UserError, match=f"data.jsonl.*{words}"):
        read(write([row]))


def test_commas_join_columns_and_an_unread_one_is_mentioned(capsys):
    file = write([{"question": Q, "schema": "a table of cities", "answer": A}])
    assert read(file) == [PAIR]
    assert read(file, **options_in(capsys.readouterr().err)) == [[("user", f"{Q}\n\na table of cities"), PAIR[1]]]
    dataset = recognised(Conversations, file, source="question,schema")
    with pytest.raises(UserError, match="'schema' is absent"):
        to_predict(dataset, write([{"question": Q}]))


def test_a_first_row_is_the_header_only_on_evidence():
    Path("data.tsv").write_text(f"Hello\tHallo\n{Q}\t{A}\n")
    assert read("data.tsv") == [[("user", "Hello"), ("assistant", "Hallo")], PAIR]
    Path("data.txt").write_text(f'question,answer\n{Q},"{A}"\n')
    assert read("data.txt") == [PAIR]
    Path("data.csv").write_text("mr,ref\n")
    with pytest.raises(UserError, match="has no rows"):
        read("data.csv")
    Path("data.csv").write_text("word,plural\ncat,cats\nox,oxen\n")
    with pytest.raises(UserError, match="may be a header or an example"):
        read("data.csv")
    assert (len(read("data.csv", header=True)), len(read("data.csv", header=False))) == (2, 3)


@pytest.mark.parametrize(
    ("row", "words", "kept"),
    [
        ({"messages": [USER, ASSISTANT, USER]}, "ends with the user's turn", 2),
        ({"messages": [USER]}, "ends with the user's turn", 1),
        ({"messages": [ASSISTANT]}, "no answer to learn", 1),
        ({"messages": None}, "ends with the user's turn", 1),
        ({"messages": [USER, ASSISTANT | {"content": None}]}, "message of the assistant is empty", 1),
        ({"messages": [USER, ASSISTANT | {"weight": 0}]}, "no answer to learn", 1),
        ({"prompt": Q, "completion": " "}, "the answer, 'completion', is empty", 1),
        ({"prompt": Q, "completion": None}, "the answer, 'completion', is empty", 1),
        ({"prompt": Q}, "the answer, 'completion', is empty", 1),
        ({"prompt": None, "completion": A}, "the input, 'prompt', is empty", 1),
    ],
)
def test_an_incomplete_row_is_refused_with_a_remedy_that_works(row, words, kept, capsys):
    file = write([{"messages": [USER, ASSISTANT]} if "messages" in row else {"prompt": Q, "completion": A}, row])
    with pytest.raises(UserError, match=f"data.jsonl, line 2: .*{words}") as refusal:
        read(file)
    assert read(file, **options_in(str(refusal.value))) == [PAIR] * kept
    assert re.search("left out .*1 row", capsys.readouterr().err)


@pytest.mark.parametrize("incomplete", ["refuse", "skip"])
def test_a_test_file_with_no_answers_is_not_scored(incomplete):
    write(three_for_each(10), "train.csv"), write([{"source": Q, "target": ""}], "test.csv")
    assert splits_of(Conversations, ".", incomplete=incomplete).scored[0].part == "held out"


def test_an_empty_answer_may_be_meant():
    file = write([{"prompt": Q, "completion": ""}, {"prompt": Q, "completion": A}], "data.csv")
    assert read(file, incomplete="keep") == [[PAIR[0], ("assistant", "")], PAIR]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"messages": [USER | {"role": "narrator"}, ASSISTANT]}, "message 1 has the role 'narrator'"),
        ({"messages": [USER, {"content": A}]}, "message 2 has no role"),
        ({"messages": [USER, {"role": "assistant", "text": A}]}, "message 2 has no content"),
        ({"messages": [USER, ASSISTANT | {"weight": 0.5}]}, "message 2 has the weight 0.5"),
        ({"messages": [USER, {"role": "assistant", "tool_calls": [{"id": "1"}]}]}, "message 2 uses tools"),
        ({"messages": [USER, {"role": "tool", "content": "1"}, ASSISTANT]}, "message 2 uses tools"),
        ({"messages": [USER, ASSISTANT], "tools": [{"type": "function"}]}, "uses tools"),
        ({"messages": [USER, ASSISTANT], "image": "cat.png"}, "has 'image'"),
        ({"messages": [USER | {"content": [{"type": "image_url"}]}, ASSISTANT]}, "type 'image_url'"),
        ({"messages": [Q, A]}, "Give a list of messages"),
        ({"messages": []}, "Give a list of messages"),
        ({"prompt": Q, "completion": A}, "has no 'messages'"),
    ],
)
def test_what_is_no_conversation_of_texts_is_refused_with_its_line(row, words):
    with pytest.raises(UserError, match=f"data.jsonl, line 2.*{words}"):
        read(write([{"messages": [USER, ASSISTANT | {"tool_calls": None}], "tools": []}, row]))


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": Q, "chosen": A, "rejected": "No."},
        {"prompt": Q, "chosen": [USER, ASSISTANT], "rejected": [USER, USER], "messages": [USER, USER]},
        {"chosen": [USER, ASSISTANT], "rejected": [USER, ASSISTANT | {"content": "No."}]},
        {"input": {"messages": [USER]}, "preferred_output": [ASSISTANT], "non_preferred_output": [USER]},
    ],
)
def test_preferences_are_learned_only_on_request(row):
    with pytest.raises(UserError, match=r"data\.jsonl holds preferences") as refusal:
        read(write([row]))
    assert read("data.jsonl", **options_in(str(refusal.value))) == [PAIR]


def test_completions_that_are_marked_as_bad_are_not_learned_unasked():
    with pytest.raises(UserError, match="good or bad"):
        read(write([{"prompt": Q, "completion": A, "label": label} for label in (True, False)]))


def test_turns_that_are_only_context_are_marked():
    hi, hello = as_messages(EARLIER)
    rows = [
        {"messages": [hi, hello | {"weight": 0}, hi, hello, USER, ASSISTANT, hi, hello | {"weight": 0}]},
        {"prompt": [hi, hello, USER], "completion": [ASSISTANT]},
    ]
    weighted, completed = (examples_in(Conversations, write([row]))[0] for row in rows)
    assert (said(weighted), weighted.unlearned) == (EARLIER * 2 + PAIR, {1})
    assert (said(completed), completed.unlearned) == (EARLIER + PAIR, {1})


def test_other_data_is_never_read_in_a_guessed_direction():
    dataset = recognised(Conversations, write([{"mr": Q, "ref": A}]), source="ref")
    assert said(to_score(dataset, write([{"MR": Q, "id": 1, "Ref": A}]))[0]) == [("user", A), ("assistant", Q)]
    assert said(to_predict(dataset, write([{"id": 1, "utterance": A}]))[0]) == [("user", A)]
    with pytest.raises(UserError, match="no name here tells which is which"):
        to_score(dataset, write([{"meaning": Q, "utterance": A}]))
    with pytest.raises(UserError, match="no name tells the input"):
        to_predict(dataset, write([{"mr": Q}]))
    with pytest.raises(MissingLabels):
        to_score(dataset, write([{"ref": A}]))


def test_every_row_of_a_file_gets_an_answer_with_its_columns():
    dataset = recognised(Conversations, write([{"prompt": Q, "completion": A}]))
    examples = to_predict(dataset, write([{"Id": 1, "prompt": None}, {"Id": 2, "prompt": Q}]))
    assert [said(each) for each in examples] == [[("user", "")], PAIR[:1]]
    assert dataset.columns_of(examples)["Id"] == [1, 2]
    Path("lines.txt").write_text(f"\n{Q}\n")
    assert [said(each) for each in to_predict(dataset, "lines.txt")] == [[("user", "")], PAIR[:1]]


def test_inputs_are_texts_messages_or_rows():
    dataset = Conversations(source="ref", target="mr")
    given = [Q, {"ref": Q}, {"prompt": Q}, {"messages": [USER]}, [USER], {"messages": [USER, ASSISTANT]}]
    assert [said(each) for each in dataset.parse_inputs(given)] == [PAIR[:1]] * len(given)
    for wrong in ({"mr": Q}, {"other": Q}, {}, [Q, A], [], {"messages": []}, b"\xff"):
        with pytest.raises(UserError, match="input 2"):
            list(dataset.parse_inputs([Q, wrong]))


def test_a_frame_in_memory_reads_as_a_file_does(tmp_path):
    assert read(memory.written(polars.DataFrame([{"messages": [USER, ASSISTANT]}]), tmp_path)) == [PAIR]


def test_parallel_files_are_pairs_and_other_files_side_by_side_are_not():
    for name, text in {"train.src": f"{Q}\n\n{Q}\n", "train.tgt": f"{A}\n\n{A}\n"}.items():
        Path(name).write_text(text)
    assert read(".") == read("train.src") == [PAIR] * 2
    assert [said(each) for each in to_score(Conversations(source="ref", target="mr"), "train.tgt")] == [PAIR] * 2
    Path("notes").mkdir()
    for month in ("feb", "jan"):
        Path(f"notes/notes-{month}.txt").write_text(f"It rained in {month}.\n")
    assert read("notes") == [[("assistant", f"It rained in {month}.\n")] for month in ("feb", "jan")]


def test_daily_dialog_gives_each_turn_once_and_holds_out_whole_dialogues():
    with zipfile.ZipFile("train.zip", "w") as archive:
        archive.writestr("train/dialogues_act_train.txt", "1 2 1\n")
        lines = (f"a{n} __eou__ b __eou__ c __eou__ d __eou__\n" for n in range(20))
        archive.writestr("train/dialogues_train.txt", "".join(lines))
    splits = splits_of(Conversations, ".")
    first, second, third = list(splits.whole_train)[:3]
    assert said(first) == [("user", "a0"), ("assistant", "b")] and not first.unlearned
    assert said(second) == [("assistant", "a0"), ("user", "b"), ("assistant", "c")] and second.unlearned == {0}
    assert len(third.turns) == 3 and third.unlearned == {1}
    held, kept = ({each.where for each in split} for split in (splits.scored[0], splits.train))
    assert (len(held), len(kept)) == (2, 18)


def test_plain_text_is_cut_into_bounded_passages_with_nothing_lost():
    paragraphs = [f"\tParagraph {n}, with commas, and an indent.\n" * 9 for n in range(20)]
    text = "\n".join([*paragraphs, "word " * 2000 + "\n", "字" * 9000 + "\n"])
    Path("book.txt").write_text(text, encoding="utf-8")
    for file in ("book.txt", write([{"id": 1, "url": "https://a.example", "text": text}])):
        examples = examples_in(Conversations, file)
        assert "".join(each.answer for each in examples) == text and not any(each.turns for each in examples)
        assert max(len(each.answer) for each in examples) <= MOST_CHARACTERS
        assert examples[0].answer.endswith("indent.\n\n") and recognised(Conversations, file).text == "text"


def three_for_each(inputs):
    return [{"source": f"Say {n} for me", "target": f"It is {n}, way {way}"} for way in range(3) for n in range(inputs)]


@pytest.mark.parametrize("kind", [Conversations, ParallelText])
def test_rows_with_one_input_stay_together_and_are_each_others_references(kind):
    splits = splits_of(kind, write(three_for_each(20)))
    held = list(splits.scored[0])
    assert len(held) == 6 and not any(each.references for each in splits.train)
    for each in (*held, *thinned(splits.scored[0], 2)):
        number = each.row.cells["source"].split()[1]
        assert each.references == tuple(f"It is {number}, way {way}" for way in range(3))
    Path("both").mkdir()
    write(three_for_each(20), "both/train.csv"), write(three_for_each(4), "both/dev.csv")
    dev = splits_of(kind, "both").scored[0]
    assert (len(dev.groups), len(set(dev.groups))) == (12, 4)


@pytest.mark.parametrize("kind", [Conversations, ParallelText])
def test_a_list_of_answers_gives_references(kind):
    for file in ("data.jsonl", "data.csv"):
        write([{"source": Q, "references": [A, "Lima", A]}, {"source": A, "references": [Q]}], file)
        assert [each.references for each in examples_in(kind, file)] == [(A, "Lima"), ()]


def test_squad_and_gem_list_their_references_and_citations_are_none():
    squad = {"question": Q, "answers": {"text": [A, "Lima"], "answer_start": [0, 6]}}
    gem, cited = ({"input": Q, "target": A, "references": [first, "Lima"]} for first in (A, "Smith, 1990"))
    found = [examples_in(Conversations, write([row]))[0].references for row in (squad, gem, cited)]
    assert found == [(A, "Lima"), (A, "Lima"), ()]


@pytest.mark.parametrize(("inputs", "pooled"), [(99, 0), (50, 100)])
def test_parallel_files_are_scored_line_by_line_unless_many_lines_recur(inputs, pooled):
    Path("dev.en").write_text("".join(f"Line {n % inputs}\n" for n in range(100)))
    Path("dev.de").write_text("".join(f"Zeile {n}\n" for n in range(100)))
    for kind in (Conversations, ParallelText):
        assert sum(bool(each.references) for each in to_score(kind(source="en", target="de"), "dev.en")) == pooled


@pytest.mark.real_data
def test_public_data_has_its_published_counts(data):
    viggo = list(splits_of(Conversations, data / "viggo").scored[0])
    assert len(viggo) == 714 and len({each.turns for each in viggo}) == 238 and all(each.references for each in viggo)
    assert len(to_score(Conversations(), data / "dailydialog" / "validation.zip")) == 7069
