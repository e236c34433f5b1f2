"""Each registered name, against an archive with the layout of its real download and generated content, on loopback."""

import hashlib
import http.server
import io
import json
import shutil
import threading
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image

from helpers import criteo_line
from zoo_core import UserError
from zoo_core.config import registry
from zoo_core.data.splits import find_files, prediction_split, training_splits

TRAIN, DEV, TEST = 30, 12, 6
ABOUT = "What this is, and who made it.\n"
NLI = ["entailment", "neutral", "contradiction"]


def rows(count, **columns):
    """A column is a list to go round in, or a text with a place for the row's number."""
    return [
        {
            name: values[n % len(values)] if isinstance(values, list) else values.format(n)
            for name, values in columns.items()
        }
        for n in range(count)
    ]


def json_lines(count, **columns):
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows(count, **columns))


def tsv(count, **columns):
    return "".join("\t".join(cells) + "\n" for cells in [columns, *(row.values() for row in rows(count, **columns))])


def clue(inputs, labels, folder=""):
    return {
        f"{folder}train.json": json_lines(TRAIN, **labels, **inputs),
        f"{folder}dev.json": json_lines(DEV, **labels, **inputs),
        f"{folder}test.json": json_lines(TEST, id=list(range(TEST)), **inputs),
    }


def glue(folder, inputs, label, others=()):
    return {
        f"{folder}/train.tsv": tsv(TRAIN, **inputs, **label),
        f"{folder}/dev.tsv": tsv(DEV, **inputs, **label),
        f"{folder}/test.tsv": tsv(TEST, **{"index": "{}"} | inputs),
        **{f"{folder}/{name}": ABOUT for name in others},
    }


def tnews():
    labels, inputs = {"label": ["100", "116"], "label_desc": ["news_story", "news_game"]}, {"sentence": "新闻{}"}
    others = {"labels.json": json_lines(2, **labels), "test1.0.json": json_lines(3, **inputs), "README.txt": ABOUT}
    return clue(inputs | {"keywords": ["", "甲,乙"]}, labels) | others


def iflytek():
    labels = {"label": ["0", "118"], "label_des": ["打车", "其他"]}
    return clue({"sentence": "应用{}"}, labels) | {"labels.json": json_lines(2, **labels)}


def ocnli():
    top = "OCNLI-02d55cb3c7dc984682677b8dd81db6a1e4710720"
    labels = {
        "level": ["easy", "hard"],
        "label": NLI,
        **{f"label{n}": [None] for n in range(5)},
        "genre": ["gov", "tv"],
    }
    inputs = {"sentence1": "前提{}", "sentence2": "假设{}"}
    return clue(inputs, labels, f"{top}/data/ocnli/") | {f"{top}/README.md": ABOUT}


PAIR = {"sentence1": 'A "first {} text', "sentence2": "A second {} text"}
ENTAILS = {"label": ["entailment", "not_entailment"]}


def sts_b():
    about = {"genre": ["main-news"], "filename": ["MSRpar"], "year": ["2012test"], "old_index": "{:04}"}
    inputs = {"index": "{}", **about, "source1": ["none"], "source2": ["none"], **PAIR}
    others = ["LICENSE.txt", "readme.txt", *(f"original/sts-{split}.tsv" for split in ("train", "dev", "test"))]
    return glue("STS-B", inputs, {"score": ["0.400", "3.800", "5.000"]}, others)


def mnli():
    parses = {f"sentence{n}_{kind}": "( A {} )" for kind in ("binary_parse", "parse") for n in (1, 2)}
    inputs = {"index": "{}", "promptID": "{}", "pairID": "{}n", "genre": ["slate", "travel"], **parses, **PAIR}
    files = {"MNLI/train.tsv": tsv(TRAIN, **inputs, label1=NLI, gold_label=NLI), "MNLI/README.txt": ABOUT}
    for kind in ("matched", "mismatched"):
        files[f"MNLI/dev_{kind}.tsv"] = tsv(DEV, **inputs, **{f"label{n}": NLI[1:] for n in "12345"}, gold_label=NLI)
        files[f"MNLI/test_{kind}.tsv"] = tsv(TEST, **inputs)
    splits = "train", "dev_matched", "dev_mismatched"
    return files | {
        f"MNLI/original/multinli_1.0_{split}.{kind}": ABOUT for split in splits for kind in ("jsonl", "txt")
    }


def cifar10():
    files = {f"data_batch_{n}.bin": TRAIN // 5 for n in range(1, 6)} | {"test_batch.bin": TEST}
    files = {
        name: b"".join(bytes([n % 2]) + bytes([128] * 3072) for n in range(count)) for name, count in files.items()
    }
    files |= {"batches.meta.txt": "airplane\nautomobile\n\n", "readme.html": ABOUT}
    return {f"cifar-10-batches-bin/{name}": content for name, content in files.items()}


def flowers():
    Image.new("RGB", (8, 8), "grey").save(photo := io.BytesIO(), "JPEG")
    photos = {f"flower_photos/{('daisy', 'roses')[n % 2]}/{n}_n.jpg": photo.getvalue() for n in range(TRAIN)}
    return photos | {"flower_photos/LICENSE.txt": ABOUT}


def criteo():
    return {
        "readme.txt": ABOUT,
        "train.txt": "".join(criteo_line(n % 2, str(n)) + "\n" for n in range(TRAIN)),
        "test.txt": "".join(criteo_line(None, str(n)) + "\n" for n in range(TEST)),
    }


SST_2_ORIGINALS = [f"original/{name}.txt" for name in ("README", "datasetSentences", "datasetSplit", "dictionary")]
USUAL, HELD_OUT = [TRAIN, DEV, TEST], [TRAIN - 3, 3]
# The archive's files; the rows that are trained on, scored on and predicted for; and the labels.
LAYOUTS = {
    "tnews": (tnews(), USUAL, ["100", "116"]),
    "afqmc": (clue({"sentence1": "问题{}", "sentence2": "另一个{}"}, {"label": ["0", "1"]}), USUAL, ["0", "1"]),
    "iflytek": (iflytek(), USUAL, ["0", "118"]),
    "ocnli": (ocnli(), USUAL, NLI),
    "sst-2": (glue("SST-2", {"sentence": "film {} "}, {"label": ["0", "1"]}, SST_2_ORIGINALS), USUAL, ["0", "1"]),
    "sts-b": (sts_b(), USUAL, ["0.4", "3.8", "5.0"]),
    "rte": (glue("RTE", {"index": "{}", **PAIR}, ENTAILS), USUAL, ENTAILS["label"]),
    "qnli": (
        glue("QNLI", {"index": "{}", "question": "Why {}?", "sentence": "So {}."}, ENTAILS),
        USUAL,
        ENTAILS["label"],
    ),
    "mnli": (mnli(), [TRAIN, DEV, DEV, TEST], NLI),
    "cifar10": (cifar10(), [TRAIN, TEST, TEST], ["airplane", "automobile"]),
    "flowers": (flowers(), [*HELD_OUT, TRAIN], ["daisy", "roses"]),
    "criteo": (criteo(), [*HELD_OUT, TEST], ["0", "1"]),
}
KINDS = {entry.name: entry for entry in registry.entries("dataset") if entry.package == registry.OUR_PACKAGE}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Points a registered data set at loopback, and gives the file that stands for each of its sources."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))

    def serve(name):
        kind = KINDS[name].load()
        for file, content in LAYOUTS[name][0].items():
            Path("content", file).parent.mkdir(parents=True, exist_ok=True)
            Path("content", file).write_bytes(content.encode() if isinstance(content, str) else content)
        archive = Path(shutil.make_archive("archive", "zip" if kind.url.endswith(".zip") else "gztar", "content"))
        files = [Path(Path(urlsplit(url).path).name) for url in (kind.url, *getattr(kind, "mirrors", ()))]
        for file in files:
            shutil.copyfile(archive, file)
        url, *mirrors = (f"http://127.0.0.1:{server.server_port}/{file}" for file in files)
        algorithm = kind.checksum.partition(":")[0]
        monkeypatch.setattr(kind, "url", url)
        monkeypatch.setattr(kind, "mirrors", mirrors, raising=False)
        monkeypatch.setattr(kind, "checksum", f"{algorithm}:{hashlib.new(algorithm, archive.read_bytes()).hexdigest()}")
        return kind, files

    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield serve
        server.shutdown()


def test_every_name_has_a_layout():
    assert {name for name, entry in KINDS.items() if entry.load().url} == LAYOUTS.keys()


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_name_gives_its_splits(name, served):
    (kind, _), (_, counts, labels) = served(name), LAYOUTS[name]
    files = find_files(kind())
    dataset = kind(**kind().recognise(files["train"]))
    splits = training_splits(dataset, files, evaluate=True)
    assert [
        sum(map(len, each.chunks())) for each in (splits.train, *splits.scored, prediction_split(dataset, files))
    ] == counts
    for split in (splits.train, *splits.scored):
        found = [chunk.labels if name == "criteo" else [each.label for each in chunk] for chunk in split.chunks()]
        assert {str(label) for chunk in found for label in chunk} == set(labels)


def test_the_next_source_is_tried_if_one_is_gone_or_has_changed(served):
    kind, (first, second, third) = served("criteo")
    first.unlink()
    second.write_text("<html>We have moved.</html>")
    third.rename("away")
    with pytest.raises(UserError, match=rf"{first} \(HTTP 404\) or .*{second} \(wrong checksum.*{third} \(HTTP 404"):
        find_files(kind())
    Path("away").rename(third)
    assert find_files(kind())["train"][0].read_text() == LAYOUTS["criteo"][0]["train.txt"]
