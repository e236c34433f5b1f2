"""Each text format, as other programs save it, and with its bytes damaged."""

import dataclasses
import gzip
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from helpers import FIXTURES, criteo_line, write_tfrecord
from zoo_bert.wordpiece import MARKERS, WordPiece
from zoo_core import UserError
from zoo_core.resolve import read_layer
from zoo_core.weights.formats import read_weights
from zoo_datasets import Images, LabelledText, ParallelText
from zoo_datasets.arrays import Arrays
from zoo_datasets.clicks import Clicks
from zoo_datasets.plain_text import PlainText
from zoo_datasets.sentences import Sentences
from zoo_elmo.vocabulary import Vocabulary
from zoo_plato.data import Dialogues
from zoo_tcn.data import Sequences


def examples_of(kind):
    def read(file):
        found = kind(**kind().recognise([file])).read([file], labels=True)
        return [{k: v for k, v in dataclasses.asdict(each).items() if k != "where"} for each in found]

    return read


FORMATS = {
    "clue.json": (examples_of(LabelledText), '{"label": "108", "sentence": "很好"}\n' * 2),
    "glue.tsv": (examples_of(LabelledText), 'sentence\tlabel\n"a café\t1\nso dull\t0\n'),
    "table.csv": (examples_of(LabelledText), 'text,label\n"two\nlines, café",yes\ndull,no\n'),
    "bio.txt": (examples_of(LabelledText), "Zoë B-PER\nsings O\n\nin O\nRome B-LOC\n"),
    "criteo.txt": (examples_of(Clicks), f"{criteo_line(1, '')}\n{criteo_line(0, '-3', '')}\n{criteo_line(0, '7')}\n"),
    "clicks.csv": (examples_of(Clicks), "click,price,site\n1,1.5,café\n0,,shop\n"),
    "pairs.tsv": (examples_of(ParallelText), "A café\tEin Café\nGo on\tWeiter\n"),
    "plain.txt": (examples_of(PlainText), "One café. Two.\nThree.\n\nFour.\n"),
    "sentences.txt": (examples_of(Sentences), "a café .\nthe end\n"),
    "knover.tsv": (examples_of(Dialogues), "src\ttgt\nhi [SEP] café ?\tyes\nbye\tbye\n"),
    "numerical.tsv": (examples_of(Dialogues), "1 5 2 1 6 2;0 0 0 1 1 1;0 1 2 3 4 5\n"),
    "daily.txt": (examples_of(Dialogues), "hi __eou__ café ? __eou__ yes __eou__\n"),
    "long.csv": (examples_of(Sequences), "id,date,heat,kind,y\na,2024-02-01,1.5,é,1\na,2024-01-15,,fan,0\n"),
    "ucr.tsv": (examples_of(Sequences), "-1\t0.5\t1e-2\n1\t2\tNaN\n"),
    "numbers.csv": (examples_of(Arrays), "a,b,label\n1,2.5,é\n-3,4,x\n"),
    "wordpiece.txt": (lambda file: WordPiece.read(file).tokens, "\n".join([*MARKERS, "café", "##s", ""])),
    "words.txt": (lambda file: Vocabulary(file).words, "<S>\n</S>\n<UNK>\ncafé\n"),
    "config.toml": (read_layer, '[data]\nlabel = "é"\n[train]\nlr = 0.1\n'),
}  # fmt: skip
SAVED = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
    "empty lines at the end": lambda text: f"{text}\n\n".encode(),
    "gz": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_reads_alike_however_it_was_saved(name):
    read, text = FORMATS[name]
    Path(name).write_text(text, encoding="utf-8")
    expected = read(Path(name))
    assert expected
    for way, save in SAVED.items():
        (file := Path(name + ".gz" * (way == "gz"))).write_bytes(save(text))
        np.testing.assert_equal(read(file), expected, way)


def damaged(original, edits):
    raw = bytearray(original)
    for place, length, new in edits:
        raw[place % len(original) : place % len(original) + length] = new
    return bytes(raw)


PIECES = [
    b"",
    b"\n",
    b"\t",
    b",",
    b";",
    b'"',
    b" ",
    b"-",
    b"1",
    b"9" * 30,
    b"nan",
    b"{",
    b"[",
    b"\xff",
    b"\0",
    "²".encode(),
]
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.integers(0, 12), st.sampled_from(PIECES) | st.binary(max_size=3)),
    min_size=1,
    max_size=4,
)
IN_ONE_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize("name", FORMATS)
@IN_ONE_FOLDER
@given(edits=EDITS)
def test_damaged_text_gives_examples_or_our_own_error(name, edits):
    read, text = FORMATS[name]
    Path(name).write_bytes(damaged(text.encode(), edits))
    with suppress(UserError):
        assert isinstance(read(Path(name)), list | dict)


BINARY = {
    "train.tfrecord": (examples_of(PlainText), lambda file: write_tfrecord(file, [{"input_ids": [7]}]).read_bytes()),
    "data_batch_1.bin": (lambda file: list(Images().read([file], labels=True)), lambda file: bytes(3073)),
    "zipped.bin": (read_weights, lambda file: (FIXTURES / "torch_files/zipped.bin").read_bytes()),
    "legacy.bin": (read_weights, lambda file: (FIXTURES / "torch_files/legacy.bin").read_bytes()),
}  # fmt: skip


@pytest.mark.parametrize("name", BINARY)
@IN_ONE_FOLDER
@given(edits=EDITS)
def test_damaged_bytes_give_examples_or_our_own_error(name, edits):
    read, original = BINARY[name]
    Path(name).write_bytes(damaged(original(Path(name)), edits))
    with suppress(UserError):
        assert isinstance(read(Path(name)), list | dict)
