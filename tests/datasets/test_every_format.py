"""Each text format, as other programs save it, and with its bytes damaged."""

import dataclasses
import json
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import FIXTURES, comparable, criteo_line, write_tfrecord
from reading import SAVED
from zoo_core import UserError
from zoo_core.config.layers import read_layer
from zoo_core.data.locate import locate
from zoo_core.weights.formats import read_weights
from zoo_datasets import Conversations, Images, LabelledText, ParallelText
from zoo_datasets.tabular import Clicks
from zoo_datasets.tabular.arrays import Arrays
from zoo_datasets.text.plain_text import PlainText
from zoo_datasets.text.sentences import Sentences
from zoo_elmo.vocabulary import Vocabulary
from zoo_plato.data import Dialogues
from zoo_tcn.data import Sequences
from zoo_text.tokenizer.wordpiece import MARKERS, WordPiece
from zoo_transformer.vocabulary import Subwords
from zoo_vision.pretrained import TorchvisionAdapter


def examples_of(kind):
    def read(file):
        found = kind(**kind().recognise([file])).read([file], labels=True)
        return comparable(found)

    read.kind = kind
    return read


def aligned(file):
    Path("train.en").write_text("A café\n\nGo on\n", encoding="utf-8")
    return [
        (pair.source, pair.target)
        for pair in ParallelText(source="en", target="de").read([Path("train.en"), file], labels=True)
    ]


TOKENIZER = {"model": {"vocab": {token: n for n, token in enumerate([*MARKERS, "café"])}}, "normalizer": {}}
FORMATS = {
    "clue.json": (examples_of(LabelledText), '{"label": "108", "sentence": "很好"}\n' * 2),
    "cluener.json": (examples_of(LabelledText), '{"text": "在北京", "label": {"city": {"北京": [[1, 2]]}}}\n'),
    "glue.tsv": (examples_of(LabelledText), 'sentence\tlabel\n"a café\t1\nso dull\t0\n'),
    "table.csv": (examples_of(LabelledText), 'text,label\n"two\nlines, café",yes\ndull,no\n'),
    "bio.txt": (examples_of(LabelledText), "Zoë B-PER\nsings O\n\nin O\nRome B-LOC\n"),
    "criteo.txt": (examples_of(Clicks), f"{criteo_line(1, '')}\n{criteo_line(0, '-3', '')}\n{criteo_line(0, '7')}\n"),
    "clicks.csv": (examples_of(Clicks), "click,price,site\n1,1.5,café\n0,,shop\n"),
    "pairs.tsv": (examples_of(ParallelText), "A café\tEin Café\nGo on\tWeiter\n"),
    "pairs.csv": (examples_of(ParallelText), 'en,de\n"Well, a café",Ein Café\nGo on,Weiter\n'),
    "train.de": (aligned, "Ein Café\n\nWeiter\n"),
    "plain.txt": (examples_of(PlainText), "One café. Two.\nThree.\n\nFour.\n"),
    "sentences.txt": (examples_of(Sentences), "a café .\nthe end\n"),
    "chat.jsonl": (
        examples_of(Conversations),
        '{"messages": [{"role": "user", "content": "café?"}, {"role": "assistant", "content": "yes"}]}\n' * 2,
    ),
    "answers.csv": (examples_of(Conversations), 'mr,ref\n"name[a café], open[yes]","It is\nopen."\nname[b],Go on\n'),
    "knover.tsv": (examples_of(Dialogues), "src\ttgt\nhi [SEP] café ?\tyes\nbye\tbye\n"),
    "numerical.tsv": (examples_of(Dialogues), "1 5 2 1 6 2;0 0 0 1 1 1;0 1 2 3 4 5\n"),
    "daily.txt": (examples_of(Dialogues), "hi __eou__ café ? __eou__ yes __eou__\n"),
    "long.csv": (examples_of(Sequences), "id,date,heat,kind,y\na,2024-02-01,1.5,é,1\na,2024-01-15,,fan,0\n"),
    "ucr.tsv": (examples_of(Sequences), "-1\t0.5\t1e-2\n1\t2\tNaN\n"),
    "numbers.csv": (examples_of(Arrays), "a,b,label\n1,2.5,é\n-3,4,x\n"),
    "wordpiece.txt": (lambda file: WordPiece.read(file).tokens, "\n".join([*MARKERS, "café", "##s", ""])),
    "words.txt": (lambda file: Vocabulary(file).words, "<S>\n</S>\n<UNK>\ncafé\n"),
    "subwords.txt": (lambda file: Subwords(file).encode("cafés"), "<unk>\n<s>\n</s>\ncafé@@ 7\ns 5\n"),
    "tokenizer.json": (lambda file: WordPiece.read(file).tokens, json.dumps(TOKENIZER, indent=1) + "\n"),
    "labels.txt": (lambda file: list(TorchvisionAdapter().labels(Mock(spare_file=lambda _: file))), "café\nred rose\n"),
    "config.toml": (read_layer, '[data]\nlabel = "é"\n[train]\nlr = 0.1\n'),
}  # fmt: skip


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


@pytest.mark.parametrize("name", [name for name, (read, _) in FORMATS.items() if hasattr(read, "kind")])
@IN_ONE_FOLDER
@given(edits=EDITS)
def test_a_trained_reader_takes_damaged_text_and_inputs_likewise(name, edits):
    """As eval and predict do, with the options that the clean file has settled."""
    (read, text), file = FORMATS[name], Path(name)
    file.write_text(text, encoding="utf-8")
    dataset = read.kind(**read.kind().recognise([file]))
    file.write_bytes(raw := damaged(text.encode(), edits))
    lines = raw.decode(errors="surrogateescape").split("\n")
    for examples in (
        lambda: dataset.read([file], labels=True),
        lambda: dataset.read([file], labels=False),
        lambda: dataset.parse_inputs(lines[-2:]),
    ):
        with suppress(UserError):
            assert all(map(dataclasses.is_dataclass, examples()))


def pixels_of(file):
    return [Images().to_store(example) for example in Images().read([file], labels=False)]


def image_as(format):
    return lambda file: Image.new("RGB", (8, 8), "red").save(file, format) or file.read_bytes()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("top/train.csv"), "text,label\n" * 9, zipfile.ZIP_DEFLATED)
    return file.read_bytes()


def tarred(file):
    with tarfile.open(file, "w") as archive:
        archive.addfile(tarfile.TarInfo("top/" + "é" * 60))
    return file.read_bytes().rstrip(b"\0").ljust(1536, b"\0")


CKPT = b"\n\x1a\n\x01w\x12\x15\x08\x02\x12\x07Float32\x1a\x08" + np.float32([1, 2]).tobytes()
BINARY = {
    "train.tfrecord": (examples_of(PlainText), lambda file: write_tfrecord(file, [{"input_ids": [7]}]).read_bytes()),
    "photo.jpg": (pixels_of, image_as("JPEG")),
    "photo.png": (pixels_of, image_as("PNG")),
    "data.zip": (lambda file: [locate(str(file))], zipped),
    "data.tar": (lambda file: [locate(str(file))], tarred),
    "numbers.npz": (examples_of(Arrays), lambda file: np.savez(file, x=[[1.5], [2]], y=[0, 1]) or file.read_bytes()),
    "model.ckpt": (read_weights, lambda file: CKPT),
    "types.safetensors": (read_weights, lambda file: (FIXTURES / "torch_files/types.safetensors").read_bytes()),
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


def test_a_pickle_that_states_an_impossible_length_is_damaged():
    Path("legacy.bin").write_bytes(b"\x8d" + (FIXTURES / "torch_files/legacy.bin").read_bytes())
    with pytest.raises(UserError, match="damaged"):
        read_weights(Path("legacy.bin"))


@pytest.mark.parametrize("name", BINARY)
def test_the_undamaged_bytes_are_read(name):
    read, original = BINARY[name]
    Path(name).write_bytes(original(Path(name)))
    assert read(Path(name))
