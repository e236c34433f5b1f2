"""What people put around a table, through every reader of tables."""

import re
from pathlib import Path

import numpy as np
import pytest

from helpers import comparable, criteo_line
from zoo_core import Labels, MissingLabels, UserError
from zoo_datasets import LabelledText, ParallelText
from zoo_datasets.tabular import Clicks
from zoo_datasets.tabular.arrays import Arrays
from zoo_datasets.tabular.categories import canonical
from zoo_elmo.vocabulary import Vocabulary
from zoo_plato.data import Dialogues
from zoo_tcn.data import Sequences
from zoo_text.tokenizer.wordpiece import MARKERS, WordPiece

TEXTS = [f"one more film of the year {1900 + n}" for n in range(12)]
TABLES = {
    "classes": (LabelledText, "text,label", [f"{text},{n % 2}" for n, text in enumerate(TEXTS)]),
    "named classes": (LabelledText, "review,mood", [f"{text},{'ab'[n % 2]}" for n, text in enumerate(TEXTS)]),
    "scores": (LabelledText, "id,text,target", [f"{n},{text},{n}.5" for n, text in enumerate(TEXTS)]),
    "clicks": (Clicks, "site,price,click", [f"s{n % 3},{n}.5,{n % 2}" for n in range(12)]),
    "numbers": (Arrays, "a,b,y", [f"{n}.5,{n % 3},{n}.25" for n in range(12)]),
    "series": (Sequences, "id,t,heat,y", [f"m{n % 3},{n},{n}.5,{n % 2}" for n in range(12)]),
    "pairs": (ParallelText, "en,de", [f"{text},Film {text[-4:]} und so" for text in TEXTS]),
    "dialogues": (Dialogues, "src,tgt", [f"{text},so it is in {text[-4:]}" for text in TEXTS]),
}


def written(lines, name="train.csv"):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return [Path(name)]


def read(kind, lines, name="train.csv", **options):
    files = written(lines, name)
    return comparable(kind(**options | kind(**options).recognise(files)).read(files, labels=True))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    ("above", "said"),
    [(["Our data"], ["2"]), (["Our data,", ""], ["3"]), (["# Made: today", "# By: us"], ["3"]), (["sep=,"], [])],
)
def test_what_stands_above_the_header_is_left_out(table, above, said, capsys):
    kind, header, rows = TABLES[table]
    np.testing.assert_equal(read(kind, [*above, header, *rows]), read(kind, [header, *rows]))
    assert re.findall(r"line (\d+) is the header", capsys.readouterr().err) == said


@pytest.mark.parametrize(
    ("table", "line", "stray"),
    [
        ("classes", 14, "Total,6"),
        ("classes", 14, "Yhteensä,6"),
        ("classes", 14, "合计,6"),
        ("classes", 2, "Total,6"),
        ("classes", 2, ",-"),
        ("classes", 2, "What did you think of the film?,Your rating"),
        ("classes", 1, "Details,Values"),
        ("classes", 7, "Text,Label"),
        ("named classes", 2, "Review text,Sentiment"),
        ("named classes", 2, "(free text),(a or b)"),
        ("named classes", 9, "review,mood"),
        ("scores", 14, ",,72"),
        ("scores", 14, ",Average,6"),
        ("scores", 8, "Subtotal,,18"),
        ("scores", 2, ",,stars"),
        ("clicks", 14, "Total,72,6"),
        ("clicks", 2, ",EUR,"),
        ("numbers", 14, "72,12,69"),
        ("series", 2, ",s,K,"),
        ("pairs", 2, "English,German"),
        ("pairs", 1, "Left,Right"),
        ("pairs", 14, "en,de"),
        ("dialogues", 2, "string,string"),
    ],
)
def test_a_row_that_is_no_example_is_refused_or_skipped_aloud(table, line, stray, capsys):
    kind, header, rows = TABLES[table]
    lines = [header, *rows]
    expected = read(kind, lines)
    trained = kind(**kind().recognise(written(lines)))
    lines.insert(line - 1, stray)
    refusal = rf"train\.csv, line {line}: .* looks like .*data\.stray_rows=skip"
    with pytest.raises(UserError, match=refusal):
        read(kind, lines)
    for labels in (True, False):
        with pytest.raises(UserError, match=refusal):
            list(trained.read(written(lines), labels=labels))
    np.testing.assert_equal(read(kind, lines, stray_rows="skip"), expected)
    assert f"line {line}: left out" in capsys.readouterr().err


def test_sums_are_found_below_a_long_table():
    rows = [f"{n % 7}.5,{n % 5}" for n in range(700)]
    assert len(read(Arrays, ["a,y", *rows, "2000,1400"])) == 701
    with pytest.raises(UserError, match=r"line 702: .* a total"):
        read(Arrays, ["a,y", *rows, "2450,1400"])


def test_examples_that_only_look_odd_are_kept():
    kind, header, rows = TABLES["classes"]
    assert len(read(kind, [header, "ok,1", *rows, "total,0", "text,1", *rows, "a total bore,0"])) == 28
    assert read(kind, [header, *rows, "total,0"], stray_rows="keep")[-1]["text"] == "total"
    assert len(read(ParallelText, ["en,de", "Hi,Hallo", *TABLES["pairs"][2], "Total,Gesamt"])) == 14


def test_a_title_above_rows_without_a_header():
    rows = [criteo_line(n % 2, "1") for n in range(4)]
    for kind, lines in ((Clicks, rows), (ParallelText, ["Go\tGeh", "Stop\tHalt"])):
        with pytest.raises(UserError, match="line 1: 'Our data' looks like a title"):
            read(kind, ["Our data", *lines], "train.tsv")
    np.testing.assert_equal(read(Clicks, [f"{row}\t" for row in rows], "a.tsv"), read(Clicks, rows, "a.tsv"))


@pytest.mark.parametrize(
    ("lines", "as_comma", "as_point"),
    [
        (["a;y", "1.382;0", "2.500;1"], [1382, 2500], [1.382, 2.5]),
        (["a\ty", "1.382\t0", "24\t1"], [1382, 24], [1.382, 24]),
        (["a\ty", "1,382\t0", "24\t1"], [1.382, 24], [1382, 24]),
    ],
)
def test_an_option_settles_a_mark_that_could_mean_two_things(lines, as_comma, as_point):
    with pytest.raises(UserError, match=r"line 2: .*data\.decimal=comma"):
        read(Arrays, lines)
    for decimal, expected in (("comma", as_comma), ("point", as_point)):
        assert [row["inputs"][0] for row in read(Arrays, lines, decimal=decimal)] == pytest.approx(expected)


def test_tags_in_a_table_do_not_become_classes():
    with pytest.raises(UserError, match=r"holds tags.*data\.task=classification"):
        read(LabelledText, ["text,label", "Ada,B-PER", "sings,O"])


@pytest.mark.parametrize(
    "line",
    ["1\t0,5\t-2,25", "1;0,5;-2,25", "1 0,5 -2,25", '"1","0.5","-2.25"', "  1.0e+00   5e-1  −2.25", "1, .5,-2.25"],
)
def test_a_series_however_its_numbers_are_parted(line):
    (series,) = read(Sequences, [line], "train.txt")
    assert (series["labels"], series["numbers"].ravel().tolist()) == (["1"], [0.5, -2.25])


def test_dates_in_another_form_need_their_format():
    lines = ["id,date,heat,y", "a,01/02/2024,2,1", "a,02/01/2024,1,0"]
    with pytest.raises(UserError, match=r"line 2: .*data\.time_format"):
        read(Sequences, lines)
    assert read(Sequences, lines, time_format="%d/%m/%Y")[0]["numbers"].ravel().tolist() == [1, 2]


@pytest.mark.parametrize("line", ["hi __eou__ ho __eou__", "1 5 2 1 6 2;0 0 0 1 1 1;0 1 2 3 4 5"])
def test_a_title_does_not_change_how_dialogues_are_read(line):
    with pytest.raises(UserError, match="line 1: "):
        list(Dialogues().read(written(["Our chats", line], "chats.txt"), labels=False))


def test_labels_and_categories_however_they_are_spelled():
    labels = Labels.learn(["1", "1.000000000000000000e+00", "１", "café", "cafe\u0301", "Café"], "train.csv")
    assert len(labels) == 3
    assert canonical(["cafe\u0301", " 7.0", "x"]) == ["café", "7", "x"]
    (block,) = read(Clicks, ["click,site", "1E+00,a", "０,b"])
    assert block["labels"].tolist() == [1, 0]


def test_vocabularies_with_stray_spaces_or_counts():
    assert WordPiece.read(*written([*MARKERS, "film ", "\tgood", " "], "vocab.txt")).tokens[5:] == ["film", "good"]
    with pytest.raises(UserError, match="line 4: 'the 120' is not one word"):
        Vocabulary(*written(["<S>", "</S>", "<UNK>", "the 120"], "vocab.txt"))


@pytest.mark.parametrize("kind", [ParallelText, Dialogues])
def test_an_empty_column_of_targets_is_no_labels(kind):
    with pytest.raises(MissingLabels):
        read(kind, ["src\ttgt", "Go on\t", "Stop\t"], "train.tsv")
