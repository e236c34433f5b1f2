import csv
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from helpers import write_json_lines, write_mindrecord, write_tfrecord
from zoo_core import MissingLabels, UserError
from zoo_core.data.splits import find_files, training_splits
from zoo_datasets.text import LabelledText, Span
from zoo_datasets.text.spans import spans_of_tags

ROWS = [
    ('It was "fine", I suppose; no more', "good"),
    ("a dull and lifeless film", "bad"),
    ("第一行 and a second\nline", "good"),
    ("not one for the ages", "bad"),
]


def recognised(path, **options):
    dataset = LabelledText(**options)
    return replace(dataset, **dataset.recognise([Path(path)]))


def read(path, **options):
    return list(recognised(path, **options).read([Path(path)], labels=True))


def written(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def table(name, rows, encoding="utf-8", **dialect):
    with Path(name).open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return name


@pytest.mark.parametrize(
    "write",
    [
        lambda: table("a.csv", [("text", "label"), *ROWS]),
        lambda: table("a.csv", [(" Text", "LABEL "), *ROWS], "utf-8-sig", delimiter=";"),
        lambda: table("a.txt", [("text", "label"), *ROWS], "utf-16", delimiter="\t"),
        lambda: table("a.tsv", [("text", "label"), *ROWS], delimiter="\t", quoting=csv.QUOTE_ALL),
        lambda: table("a.csv", ROWS),
        lambda: table("a.csv", [row[::-1] for row in ROWS]),
        lambda: table("a.csv", [("My reviews", ""), (), ("text", "label"), ROWS[0], ("", ""), *ROWS[1:]]),
        lambda: table("a.csv", [("", "review", "mood"), *((number, *row) for number, row in enumerate(ROWS))]),
        lambda: write_json_lines(Path("a.jsonl"), [{"id": 7, "body": text, "y": label} for text, label in ROWS]),
        lambda: written("a.json", json.dumps([{"text": text, "class": label} for text, label in ROWS], indent=1)),
        lambda: write_mindrecord(Path("a.mindrecord"), [{"text": text, "label": label} for text, label in ROWS]),
    ],
)
def test_one_table_however_it_was_saved(write):
    assert [(example.text, example.label) for example in read(write())] == ROWS


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_in_glue_a_quote_is_ordinary_text(mark):
    texts = ['"unpaired at the start', "plain", 'and its partner"', '"a whole quotation"']
    lines = "".join(f"{text}\t{number % 2}\n" for number, text in enumerate(texts))
    assert [example.text for example in read(written("train.tsv", f"{mark}sentence\tlabel\n{lines}"))] == texts


@pytest.mark.parametrize(
    ("task", "content", "first"),
    [
        ("cola", "gj04\t1\t\tThe sailors rode on.\ngj04\t0\t*\tRode the on.\n", ("The sailors rode on.", None, "1")),
        ("qqp", "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n5\t1\t2\tWhy?\tHow?\t0\n", ("Why?", "How?", "0")),
        (
            "wnli",
            "index\tsentence1\tsentence2\tlabel\n0\tIt fell.\tThe cup fell.\t1\n",
            ("It fell.", "The cup fell.", "1"),
        ),
        (
            "cmnli",
            '{"sentence1":"甲","sentence2":"乙","label":"-"}\n{"sentence1":"丙","sentence2":"丁","label":"neutral"}',
            ("丙", "丁", "neutral"),
        ),
        ("csl", '{"id":1,"abst":"摘要","keyword":["电路","噪声"],"label":"1"}', ("电路 噪声", "摘要", "1")),
        (
            "wsc",
            '{"target":{"span1_text":"小猫","span1_index":0,"span2_text":"它","span2_index":5},"text":"小猫饿了，它在叫","label":"true"}',
            ("_小猫_饿了，[它]在叫", None, "true"),
        ),
    ],
)
def test_benchmarks_are_recognised_by_their_content(task, content, first):
    name = written("train.json" if content[0] == "{" else "train.tsv", content)
    example = read(name)[0]
    assert (recognised(name).task, (example.text, example.second, example.label)) == (task, first)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("text,label\nfine,a\none, too many,b\n", "line 3: 3 fields"),
        ('text,label\nfine,a\n"never closed,b\nmore,a\n', "line 3: a quoted field"),
        ("text,label\nfine,a\nforgotten,\n", "line 3: the label is missing"),
        ("text,text,label\na,b,c\n", "two columns"),
        ("text,colour,size\n" + "one,red,big\ntwo,blue,small\n" * 3, r"colour or size.*data\.label"),
        ("a,b,c,label\n" + "some words here,and more of them,and still more,x\n" * 2, r"a or b or c.*data\.text"),
        ("text,label\n" + "".join(f"t,{n}\n" for n in range(50)), r"data\.task=regression"),
        ("text,label\n" + "t,0.5\n" * 20 + "t,n/a\n", "line 22: the label is missing"),
        ('text,label\nt,0.5\nt,"1,5"\nt,"1,234"\n', "line 4: 'label' is '1,234'"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label": 0\n', "line 2: not valid JSON"),
        ('{"text": "a", "label": 1}\n{"label": 0}\n', "line 2: 'text' is missing"),
        ('{"text": "ab", "label": {"name": {"b": [[0, 0]]}}}\n', "line 1: the entity 'b'"),
        ("", "no rows"),
    ],
)
def test_a_fault_names_the_file_the_line_and_the_remedy(content, words):
    with pytest.raises(UserError, match=f"mine.*{words}"):
        read(written("mine.json" if content.startswith("{") else "mine.csv", content))


def test_options_settle_what_is_ambiguous():
    name = written("a.csv", "text,colour,size\n" + "one,red,1\ntwo,blue,2\n" * 3)
    assert read(name, label="Colour")[0].label == "red"
    assert read(name, label="size", task="regression")[1].label == 2.0
    with pytest.raises(UserError, match="no column 'shape'"):
        read(name, label="shape")


def test_a_pair_with_a_number_in_decimal_commas():
    (example,) = read(written("a.csv", "first;other;similarity\nthe cat sat down;a cat was sitting;4,250\n"))
    assert (example.second, example.label) == ("a cat was sitting", 4.25)


def test_a_file_without_labels_can_be_predicted_on_but_not_scored():
    dataset = recognised(table("train.csv", [("review", "label"), *ROWS]))
    for name, content in [
        ("a.csv", "id,review\n1,one\n2,two\n"),
        ("b.csv", "text\none\ntwo\n"),
        ("c.csv", "one\ntwo\n"),
        ("d.txt", "one\ntwo\n"),
    ]:
        assert [example.text for example in dataset.read([Path(written(name, content))], labels=False)] == [
            "one",
            "two",
        ]
        with pytest.raises(MissingLabels):
            list(dataset.read([Path(name)], labels=True))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_a_single_column_has_its_rows_whatever_ends_its_lines(end):
    Path("a.csv").write_bytes(end.join(["text", "one", "", "two", ""]).encode())
    examples = LabelledText(text="text", task="classification").read([Path("a.csv")], labels=False)
    assert [(each.text, each.where[-6:]) for each in examples] == [("one", "line 2"), ("", "line 3"), ("two", "line 4")]


def test_bio_columns():
    english, chinese = read(
        written(
            "train.txt",
            (
                "-DOCSTART- -X- -X- O\n\nNew NNP I-NP B-LOC\nYork NNP I-NP I-LOC\nloves VBZ I-VP O\nAda NNP I-NP "
                "I-PER\n\n\n"
                "在\tO\n北\tB-LOC\n京\tE-LOC\n"
            ),
        )
    )
    assert (english.text, english.label) == ("New York loves Ada", (Span(0, 8, "LOC"), Span(15, 18, "PER")))
    assert (chinese.text, chinese.label) == ("在北京", (Span(1, 3, "LOC"),))
    with pytest.raises(UserError, match="line 10: expected a word"):
        read(written("train.txt", "word O\n" * 9 + "lonely\n"))


def test_neighbouring_entities_stay_apart():
    tags = ["B-A", "B-A", "I-A", "I-B", "S-B", "S-B", "O", "I-B"]
    spans = spans_of_tags(tags, [(n, n + 1) for n in range(8)])
    assert spans == [(0, 1, "A"), (1, 3, "A"), (3, 4, "B"), (4, 5, "B"), (5, 6, "B"), (7, 8, "B")]


def record(label, real=1):
    ids = np.array([101, 7, 102, 8, 102, 0, 0])
    features = {"input_ids": ids, "input_mask": (ids > 0) * 1, "segment_ids": np.array([0, 0, 0, 1, 1, 0, 0])}
    return features | {"label_ids": np.array([label]), "is_real_example": np.array([real])}


@pytest.mark.parametrize("write", [write_tfrecord, write_mindrecord])
def test_records(write):
    suffix = write.__name__.removeprefix("write_")
    classes = write(Path(f"a.{suffix}"), [record(2), record(0), record(0, real=0)])
    assert [example.label for example in read(classes)] == [2, 0]
    assert [example.label for example in read(classes, task="mnli")] == ["neutral", "contradiction"]
    (example,) = read(write(Path(f"b.{suffix}"), [record(np.float32(2.5))]))
    assert (example.label, example.tokens.ids.tolist(), example.tokens.segments.tolist()) == (
        2.5,
        [101, 7, 102, 8, 102],
        [0, 0, 0, 1, 1],
    )


def test_each_shard_of_a_mindrecord_is_read_once():
    Path("data").mkdir()
    write_mindrecord(Path("data/train.mindrecord"), [record(number) for number in range(10)], shards=3)
    dataset = LabelledText(path="data", task="classification")
    assert sorted(example.label for example in dataset.read(find_files(dataset)["train"], labels=True)) == list(
        range(10)
    )


@pytest.mark.parametrize("damage", [lambda raw: raw[:-3], lambda raw: raw[:-20] + b"\xff" + raw[-19:]])
def test_a_damaged_tfrecord_names_its_position(damage):
    path = write_tfrecord(Path("a.tfrecord"), [record(0), record(1), record(0)])
    start = path.stat().st_size * 2 // 3
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=rf"a\.tfrecord, record 3 \(byte {start}\) is damaged"):
        read(path)


def test_a_damaged_mindrecord_names_its_position():
    path = write_mindrecord(Path("a.mindrecord"), [record(0), record(1)])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match=r"a\.mindrecord, record \d is damaged"):
        read(path)
    Path("a.mindrecord.db").unlink()
    with pytest.raises(UserError, match="no index"):
        read(path)


def test_a_schema_caps_the_rows_and_must_fit(capsys):
    path = write_tfrecord(Path("a.tfrecord"), [record(0), record(1), record(0)])
    written("schema.json", '{"numRows": 2, "columns": {"input_ids": {"shape": [7]}}}')
    assert len(read(path)) == 2 and "Only the first 2 records" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"record 1.*'input_ids'"):
        read(path, schema=written("other", '{"columns": {"input_ids": {"shape": [128]}}}'))


PIECES = [
    b"text",
    b"label",
    b",",
    b";",
    b"\t",
    b"\n",
    b"\r",
    b'"',
    b"{",
    b"}",
    b"[",
    b"]",
    b":",
    b" ",
    b"1",
    b"0.5",
    b"O",
    b"B-X",
]
PIECES += [b'{"text":', b',"label":', b"null", b"\xff", b"\xef\xbb\xbf", b"input_ids", b"text,label\n", b"a,b\n"]


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(PIECES), max_size=25), st.sampled_from(["a.csv", "a.tsv", "a.json", "a.txt", "a.tfrecord"])
)
def test_whatever_the_bytes_the_result_is_examples_or_our_error(pieces, name):
    Path(name).write_bytes(b"".join(pieces))
    with suppress(UserError):
        assert all(isinstance(example.text, str) and example.label is not None for example in read(name))
    with suppress(UserError):
        assert all(example.label is None for example in LabelledText().read([Path(name)], labels=False))


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("folder", "task", "counts", "unlabelled"),
    [
        ("tnews", "tnews", [53360, 10000], None),
        ("afqmc", "classification", [32000, 4316], 3861),
        ("iflytek", "iflytek", [3024, 1749], None),
        ("ocnli", "ocnli", [9985, 2950], 3000),
        ("cluener", "tagging", [10748, 1343], None),
        ("sst-2", "classification", [67349, 872], 1821),
        ("sts-b", "sts-b", [5749, 1500], 1379),
        ("mrpc", "mrpc", [3668, 408], 1725),
        ("rte", "rte", [2490, 277], 3000),
        ("qnli", "qnli", [8999, 5463], None),
        ("mnli", "mnli", [8999, 1000], None),
        ("mnli/verbatim", "mnli", [6, 5, 5], 5),
    ],
)
def test_published_row_counts(data, folder, task, counts, unlabelled):
    files = find_files(LabelledText(path=str(data / folder)))
    dataset = recognised(files["train"][0])
    splits = training_splits(dataset, files, evaluate=True)
    assert (dataset.task, [sum(1 for _ in split) for split in (splits.train, *splits.scored)]) == (task, counts)
    if unlabelled:
        assert sum(1 for _ in dataset.read(files["test"], labels=False)) == unlabelled
        with pytest.raises(MissingLabels):
            next(dataset.read(files["test"], labels=True))
