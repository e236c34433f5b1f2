"""What a writer of each format puts into a file, its reader gives back, however the file was saved."""

import html
import json
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import zoo_core
from helpers import code_blocks
from reading import SAVED, examples_in, recognised, splits_of, to_predict
from zoo_core import UserError
from zoo_core.config import registry
from zoo_datasets import Images, LabelledText, ParallelText, PlainText, Table
from zoo_datasets.images.layouts import write_picture

QUICK = settings(max_examples=20, suppress_health_check=list(HealthCheck))
WAYS = st.sampled_from(list(SAVED))
ODD_WORDS = [
    "J.",
    '"',
    "#",
    "#tag",
    "O",
    "B",
    "1",
    "2",
    ",",
    ";",
    "_",
    "-",
    "1-2",
    "Zoë",
    "en:x",
    "&",
    "<b>",
    "'s",
    "NA",
]
WORDS = st.sampled_from(ODD_WORDS) | st.text("abcdeé", min_size=2, max_size=6)
PHRASES = st.tuples(st.lists(WORDS, min_size=1, max_size=3), st.sampled_from([None, None, "PER", "LOC"]))
USUAL = [[(["Ada", "Byron"], "PER"), (["went", "to"], None), (["Rome"], "LOC"), (["."], None)]] * 4
SENTENCES = st.lists(st.lists(PHRASES, min_size=1, max_size=4), max_size=4).map(lambda drawn: USUAL + drawn)
TEXTS = st.lists(WORDS, min_size=1, max_size=6).map(" ".join)


def saved(name, text, way):
    (file := Path(tempfile.mkdtemp(dir="."), name + ".gz" * (way == "gz"))).write_bytes(SAVED[way](text))
    return file


def tagged(sentence, scheme="BIO"):
    for words, label in sentence:
        places = "B" + "I" * (len(words) - 1)
        places = places if scheme == "BIO" else "S" if len(words) == 1 else f"{places[:-1]}E"
        yield from ((word, f"{place}-{label}" if label else "O") for word, place in zip(words, places, strict=True))


def with_spans(sentence):
    text, spans = "", []
    for words, label in sentence:
        start, text = len(text), f"{text}{' '.join(words)} "
        spans += [(start, len(text) - 1, label)] if label else []
    return text.strip(), spans


def columns(line, *, above="", scheme="BIO"):
    def write(sentences):
        return "".join(
            above
            + "".join(line.format(n=n, word=w, tag=t) + "\n" for n, (w, t) in enumerate(tagged(sentence, scheme), 1))
            + "\n"
            for sentence in sentences
        )

    return write


def json_lines(row):
    return lambda sentences: "".join(json.dumps(row(sentence), ensure_ascii=False) + "\n" for sentence in sentences)


def tokens(sentence):
    return dict(zip(("tokens", "ner_tags"), zip(*tagged(sentence), strict=True), strict=True))


def doccano(sentence):
    return dict(zip(("text", "label"), with_spans(sentence), strict=True)) | {"id": 1, "Comments": []}


def label_studio(sentences):
    def task(text, spans):
        values = ({"start": start, "end": end, "text": text[start:end], "labels": [kind]} for start, end, kind in spans)
        return {"data": {"text": text}, "annotations": [{"result": [{"from_name": "ner", "value": v} for v in values]}]}

    return json.dumps([task(*with_spans(sentence)) for sentence in sentences], indent=1) + "\n"


TAGGING = {
    "spaces.txt": columns("{word} {tag}"),
    "tabs.tsv": columns("{word}\t{tag}", scheme="BIOES"),
    "conll-2003.txt": lambda sentences: "-DOCSTART- -X- -X- O\n\n" + columns("{word} NN I-NP {tag}")(sentences),
    "multiconer.conll": columns("{word} _ _ {tag}", above="# id 7\tdomain=en\n"),
    "germeval.tsv": columns("{n}\t{word}\t{tag}\tO", above="#\tsource\t[2010-01-01]\n"),
    "ud.conllu": columns("{n}\t{word}\t_\tX\t_\t_\t0\tdep\t_\tNE={tag}", above="# text = a b\n"),
    "tokens.jsonl": json_lines(tokens),
    "doccano.jsonl": json_lines(doccano),
    "label-studio.json": label_studio,
}


@pytest.mark.parametrize("name", TAGGING)
@QUICK
@given(sentences=SENTENCES, way=WAYS)
def test_tagged_sentences_come_back(name, sentences, way):
    found = examples_in(LabelledText, saved(name, TAGGING[name](sentences), way))
    assert [(example.text, list(map(tuple, example.label))) for example in found] == list(map(with_spans, sentences))


@QUICK
@given(rows=st.lists(st.tuples(TEXTS, st.sampled_from(["a", "B-2", "好"])), min_size=2, max_size=8), way=WAYS)
def test_fasttext_lines_and_class_folders_come_back(rows, way):
    rows = [("a fine film", "a"), ("a dull one", "好"), *((f"so {text}", label) for text, label in rows)]
    file = saved("train.txt", "".join(f"__label__{label} {text}\n" for text, label in rows), way)
    assert [(example.text, example.label) for example in examples_in(LabelledText, file)] == rows
    top = Path(tempfile.mkdtemp(dir="."))
    for number, (text, label) in enumerate(rows):
        (top / label).mkdir(exist_ok=True)
        (top / label / f"{number}.txt{'.gz' * (way == 'gz')}").write_bytes(SAVED[way](f"{text}\n"))
    assert sorted((example.text, example.label) for example in examples_in(LabelledText, top)) == sorted(rows)


@QUICK
@given(texts=st.lists(TEXTS, min_size=1, max_size=6), way=WAYS, gap=st.sampled_from(["", "\n"]))
def test_segments_of_sgml_come_back(texts, way, gap):
    segments = "".join(f'<seg id="{n}">{gap}{html.escape(text)}{gap}</seg>\n' for n, text in enumerate(texts))
    file = saved("test-src.en.sgm", f'<srcset setid="a">\n<doc>\n<p>\n{segments}</p>\n</doc>\n</srcset>\n', way)
    assert [pair.source for pair in to_predict(ParallelText(source="en", target="de"), file)] == texts


@QUICK
@given(rows=st.lists(st.lists(st.sampled_from([0, 0, 1, -2.5, 1e-3, 1.25, 4e5]), min_size=3, max_size=3)), way=WAYS)
def test_sparse_amounts_come_back_with_their_zeros(rows, way):
    rows = [[0.5, 2, 3], [0, 1.5, 0], *rows]
    lines = (
        " ".join([("+1", "-1")[n % 2], *(f"{i}:{v}" for i, v in enumerate(row, 1) if v)]) for n, row in enumerate(rows)
    )
    (block,) = splits_of(Table, saved("train.txt", "\n".join(lines) + "\n", way)).whole_train.chunks()
    np.testing.assert_array_equal(block.numbers, rows)
    assert block.labels.tolist() == [("1", "-1")[n % 2] for n in range(len(rows))]


@QUICK
@given(rows=st.lists(st.tuples(st.integers(0, 3), st.integers(4, 9), st.floats(-9, 9))), way=WAYS)
def test_fields_of_libffm_come_back(rows, way):
    rows = [(0, 4, 0.5), (1, 5, 2.0), *rows]
    text = "".join(f"{n % 2} 0:{a}:1 1:{b}:1 2:10:{amount}\n" for n, (a, b, amount) in enumerate(rows))
    (block,) = splits_of(Table, saved("train.txt", text, way)).whole_train.chunks()
    assert [(*map(int, ids), *amount) for ids, amount in zip(block.categories, block.numbers, strict=True)] == rows


@QUICK
@given(labels=st.lists(st.sampled_from(["cat", "great_dane", "öl"]), max_size=4), mark=st.sampled_from("._-"), way=WAYS)
def test_labels_of_images_come_back_from_names_and_from_a_table(labels, mark, way):
    labels = ["cat", "öl", *labels] * 2
    named, table = Path(tempfile.mkdtemp(dir=".")), saved("train.csv", "", way)
    for number, label in enumerate(labels):
        write_picture(named / f"{label}{mark}{number}.png", number)
        write_picture(table.parent / "images" / f"{number:03}.png", number)
    table.write_bytes(SAVED[way]("id,breed\n" + "".join(f"{n:03},{label}\n" for n, label in enumerate(labels))))
    for folder in (named, table.parent):
        found = {
            example.open().getpixel((0, 0))[0]: example.label
            for example in examples_in(Images, folder, allow_blank=True)
        }
        assert found == dict(enumerate(labels))


DAMAGED = {name: (LabelledText, write(USUAL)) for name, write in TAGGING.items()} | {
    "fasttext.txt": (LabelledText, "__label__a a fine film\n__label__b __label__a dull\n"),
    "libsvm.txt": (Table, "1 1:0.5 7:1\n-1 2:1 8:1 # note\n"),
    "libffm.txt": (Table, "1 0:1:1 1:7:0.5\n0 0:2:1 1:7:2\n"),
    "table.csv": (Table, "genres,age,label\nA|B,3,x\nB,,y\nA,5,z\n"),
    "a.sgm": (PlainText, '<doc>\n<seg id="1">One &amp; two</seg>\n</doc>\n'),
}
PIECES = [b"", b"\n", b"\t", b" ", b",", b":", b'"', b"-", b"1", b"9" * 30, b"null", b"{", b"[]", b"\xff", "²".encode()]


@pytest.mark.parametrize("name", DAMAGED)
@settings(QUICK, max_examples=40)
@given(
    edits=st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=3)
)
def test_a_damaged_file_gives_examples_or_our_own_error(name, edits):
    kind, text = DAMAGED[name]
    raw = bytearray(text.encode())
    Path(name).write_bytes(raw)
    trained = recognised(kind, name)
    for place, length, new in edits:
        raw[place % len(text) : place % len(text) + length] = new
    Path(name).write_bytes(raw)
    for read in (lambda: examples_in(kind, name), lambda: to_predict(trained, name)):
        with suppress(UserError):
            assert isinstance(read(), list)


def test_the_run_names_the_format_and_an_option_overrules_it(capsys):
    Path("train.txt").write_text("__label__a\tone fine film\n__label__b\tone dull film\n" * 3)
    assert examples_in(LabelledText, "train.txt")[0].label == "a"
    assert "Format of train.txt: fasttext." in capsys.readouterr().err
    assert examples_in(LabelledText, "train.txt", format="csv")[0].label == "__label__a"
    with pytest.raises(UserError, match=r"'libsvm', which this recipe does not read.* It reads: .*conll"):
        recognised(LabelledText, "train.txt", format="libsvm")


def test_typed_cells_are_not_parsed_again():
    table = {"code": ["007", "1.0", "1,5"] * 2, "amount": [1.25, 1.382, None] * 2, "label": [True, False] * 3}
    polars.DataFrame(table).write_parquet("train.parquet")
    (block,) = splits_of(Table, "train.parquet", decimal="comma").whole_train.chunks()
    np.testing.assert_array_equal(block.numbers[:3, 0], [1.25, 1.382, np.nan])
    assert block.categories[:3, 0].tolist() == table["code"][:3] and block.labels[:2].tolist() == [True, False]


def test_text_for_pretraining_may_be_a_column():
    Path("train.csv").write_text("id,body,stars\n1,The lamp is bright. It works.,5\n2,It broke within a week.,1\n")
    found = [passage.texts for passage in examples_in(PlainText, "train.csv")]
    assert found == [("The lamp is bright.", "It works."), ("It broke within a week.",)]


def test_a_change_in_a_side_file_changes_the_fingerprint():
    Path("train.jsonl").write_text(json.dumps({"tokens": ["Ada", "sings"], "ner_tags": [1, 0]}) + "\n")
    found = []
    for label in ("PER", "LOC"):
        Path("labels.txt").write_text(f"O\nB-{label}\n")
        split = splits_of(LabelledText, "train.jsonl").whole_train
        assert next(iter(split)).label[0].label == label
        found.append(split.side_fingerprint)
    assert len(set(found)) == 2


@pytest.mark.parametrize("name", [entry.name for entry in registry.entries("format")])
def test_each_format_reads_its_own_sample_and_no_other(name):
    assert zoo_core.check(name, kind="format").failures == {}


@pytest.mark.parametrize("number", ["{n}.0", "{n:E}", "{odd}"])
def test_numbers_that_a_spreadsheet_has_respelled_are_not_the_words(number):
    lines = (
        f"{number.format(n=n, odd='n/a' if (place, n) == (0, 2) else n)}\t{word}\t{tag}\n" + "\n" * (word == ".")
        for place, sentence in enumerate(USUAL)
        for n, (word, tag) in enumerate(tagged(sentence), 1)
    )
    found = examples_in(LabelledText, saved("train.tsv", "".join(lines), "plain"))
    assert [(example.text, list(example.label)) for example in found] == list(map(with_spans, USUAL))


@pytest.mark.parametrize(
    ("line", "delimiter"), [("{}::{}::{}", ""), ("  {}   {} {} ", ""), ("{}_!_{}_!_{}", "_!_"), ("{} {} {}", "space")]
)
def test_further_delimiters(line, delimiter):
    file = saved("rows.dat", "".join(line.format(n / 2, 7 - n, n % 2) + "\n" for n in range(6)), "plain")
    (block,) = splits_of(Table, file, label="3", delimiter=delimiter).whole_train.chunks()
    assert block.numbers.tolist() == [[n / 2, 7 - n] for n in range(6)] and "".join(block.labels) == "010101"


def test_three_examples_are_shown_from_far_apart(capsys):
    splits_of(Table, saved("rows.csv", "\n".join(f"{n}.5,{n % 3}" for n in range(60)), "plain"), label="2")
    assert capsys.readouterr().err.endswith("  1=0.5 -> 0\n  1=29.5 -> 2\n  1=59.5 -> 2\n")


def test_empty_rows_in_a_table_of_images_are_no_examples():
    for name in "12":
        write_picture(Path(f"images/{name}.png"))
    Path("train.csv").write_text("file,label\n1.png,cat\n  \n2.png,dog\n,\n")
    assert [example.label for example in examples_in(Images, ".")] == ["cat", "dog"]


def test_the_manuals_format_keeps_the_contract_and_is_read(install, zoo):
    page = code_blocks("docs/add-format.md", "python") | code_blocks("docs/add-format.md", "toml")
    points = tomllib.loads(page["pyproject.toml"])["project"]["entry-points"]["zoo_core.v1.formats"]
    install("zoo-trec", {"formats": points}, {"zoo_trec.py": page["zoo_trec.py"]})
    assert zoo("check", "trec").status == 0
    Path("train.label").write_text("LOC:city Where is the Louvre ?\nHUM:ind Who wrote Emma ?\n" * 3)
    found = examples_in(LabelledText, ".", label="fine")
    assert [(example.text, example.label) for example in found[:2]] == [
        ("Where is the Louvre ?", "LOC:city"),
        ("Who wrote Emma ?", "HUM:ind"),
    ]
    assert examples_in(LabelledText, ".")[0].label == "LOC"
