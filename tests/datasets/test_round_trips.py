"""Known values are written in some layout, read back and compared, so that a wrong reading fails as a crash does."""

import csv
import gzip
import io
import json
import string
from pathlib import Path

import numpy as np
import openpyxl
import polars
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reading import examples_in, recognised, to_predict
from zoo_datasets import Arrays, LabelledText, ParallelText, Table

QUICK = settings(max_examples=15, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
WORDS = st.text(string.ascii_lowercase + "éß很好😀", min_size=1, max_size=8)
MARKS = st.sampled_from([" ", ", ", "; ", " | ", ' "', '" ', '""', "'", "\\", "\u2028", "\x85", " {", " #"])
NUMBERS = st.integers(-(10**7), 10**7).map(lambda hundredths: hundredths / 100)
SAVINGS = st.fixed_dictionaries(
    {
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]),
        "end": st.sampled_from(["\n", "\r\n", "\r"]),
        "zipped": st.booleans(),
    }
)


def texts(marks=MARKS):
    """A few words with some of the marks between them."""
    rest = st.lists(st.tuples(marks, WORDS).map("".join), min_size=1, max_size=4).map("".join)
    return st.tuples(WORDS, rest).map("".join)


def saved(name, text, encoding, end, zipped):
    """The file, and the options that a user must give for it."""
    raw = text.replace("\n", end).encode(encoding)
    path = Path(f"{name}.gz" if zipped else name)
    path.write_bytes(gzip.compress(raw) if zipped else raw)
    return path, {"encoding": encoding} if encoding == "gb18030" else {}


def delimited(name, **dialect):
    def write(header, rows, saving):
        csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows([header, *rows])
        return saved(name, text.getvalue(), **saving)

    return write


def json_lines(header, rows, saving):
    lines = (json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) + "\n" for row in rows)
    return saved("train.jsonl", "".join(lines), **saving)


def json_array(header, rows, saving):
    objects = [dict(zip(header, row, strict=True)) for row in rows]
    return saved("train.json", json.dumps(objects, indent=1, ensure_ascii=False), **saving)


def workbook(header, rows, saving):
    book = openpyxl.Workbook()
    for row in (header, *rows):
        book.active.append(row)
    book.save("train.xlsx")
    return Path("train.xlsx"), {}


def parquet(header, rows, saving):
    polars.DataFrame(rows, schema=header, orient="row").write_parquet("train.parquet")
    return Path("train.parquet"), {}


WRITERS = {
    "commas": delimited("train.csv"),
    "semicolons": delimited("train.csv", delimiter=";"),
    "quoted tabs": delimited("train.tsv", delimiter="\t", quoting=csv.QUOTE_ALL),
    "json lines": json_lines,
    "json array": json_array,
    "workbook": workbook,
    "parquet": parquet,
}


@pytest.mark.parametrize("layout", WRITERS)
@QUICK
@given(st.lists(texts(MARKS | st.sampled_from(["\n", "\t"])), min_size=2, max_size=8), SAVINGS)
def test_labelled_texts(layout, known, saving):
    rows = [(text, ("good", "bad")[number % 2]) for number, text in enumerate(known)]
    path, options = WRITERS[layout](["text", "label"], rows, saving)
    assert [(example.text, example.label) for example in examples_in(LabelledText, path, **options)] == rows
    assert [example.text for example in to_predict(recognised(LabelledText, path, **options), path)] == known


@pytest.mark.parametrize("layout", WRITERS)
@QUICK
@given(st.lists(st.tuples(NUMBERS, st.none() | NUMBERS, texts(st.just(" "))), min_size=1, max_size=8), SAVINGS)
def test_numbers_and_categories(layout, known, saving):
    rows = [(0.5, 2.25, "a café", "yes"), *((*row, "no") for row in known)]
    path, options = WRITERS[layout](["price", "weight", "shop", "label"], rows, saving)
    (block,) = recognised(Table, path, **options).read([path], labels=True)
    np.testing.assert_array_equal(block.numbers, np.array([row[:2] for row in rows], float))
    assert list(zip(block.categories[:, 0], block.labels, strict=True)) == [row[2:] for row in rows]


@QUICK
@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=2, max_size=8), SAVINGS)
def test_numbers_with_decimal_commas_and_points_between_thousands(known, saving):
    spelled = [[f"{number:,.2f}".translate(str.maketrans(",.", ".,")) for number in row] for row in known]
    path, options = WRITERS["semicolons"](["size", "label"], spelled, saving)
    points = examples_in(Arrays, path, task="regress", stray_rows="keep", **options)
    assert [(point.inputs.item(), point.target) for point in points] == [(np.float32(x), y) for x, y in known]


@QUICK
@given(st.lists(st.tuples(texts(), texts()), min_size=2, max_size=8), SAVINGS)
def test_aligned_sentences(known, saving):
    for language, side in zip(("en", "de"), zip(*known, strict=True), strict=True):
        path, options = saved(f"train.{language}", "".join(f"{text}\n" for text in side), **saving | {"zipped": False})
    assert [(pair.source, pair.target) for pair in examples_in(ParallelText, path, **options)] == known


@pytest.mark.parametrize("gap", [" ", "\t"])
@QUICK
@given(st.lists(st.tuples(WORDS, WORDS, st.sampled_from(["PER", "LOC"])), min_size=2, max_size=8), SAVINGS)
def test_tagged_words(gap, known, saving):
    lines = (f"near{gap}O\n{first}{gap}B-{kind}\n{last}{gap}I-{kind}\n\n" for first, last, kind in known)
    path, options = saved("train.txt", "".join(lines), **saving)
    examples = examples_in(LabelledText, path, **options)
    found = [[(example.text[start:end], kind) for start, end, kind in example.label] for example in examples]
    assert found == [[(f"{first} {last}", kind)] for first, last, kind in known]
