"""An ONNX file with its description gives the answers of `predict` to a program that cannot import zoo."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import text_samples
import zoo_core
from helpers import FIXTURES, ROOT, assert_close

WITHOUT_ZOO = """
import runpy, sys

class Refuse:
    def find_spec(self, name, *_):
        if name.startswith(("zoo", "mindspore")):
            raise ImportError(name)

sys.meta_path.insert(0, Refuse())
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
ARRAY_RECIPE = """
from mindspore import nn
from zoo_arrays import ArrayRecipe

class Net(ArrayRecipe):
    def network(self, shape, outputs):
        return nn.Dense(shape[0], outputs)
"""
QUICKLY = {"preset": "tiny", "evaluate": False, "out": "run"}
EAGER = {"train.mode": "pynative"}


LONG = "ada is in oslo . " + text_samples.FILLER * 3 + "Café—bob's in Rome, 电影 😀 unbelievably " * 2
TEXTS = ["a fine film", "", LONG]


def assert_enough(run, inputs, options=None, **shapes):
    model = zoo_core.load(run, options=options)
    answers = model.predict(inputs)
    model.export("onnx", "model.onnx", **shapes)
    command = [sys.executable, "-c", WITHOUT_ZOO, ROOT / "scripts/predict_from_export.py", "model.onnx"]
    found = json.loads(subprocess.run([*command, json.dumps(inputs)], stdout=subprocess.PIPE, check=True).stdout)
    expected = [{key: answer[key] for key in answer.keys() - {"input", "truncated", "unknown"}} for answer in answers]
    assert_close(found, expected, 1e-4)
    return answers


def imported(name):
    """A tiny model that transformers wrote."""
    zipfile.ZipFile(FIXTURES / "encoders.zip").extractall("encoders")
    return zoo_core.import_model("bert-glue", f"encoders/{name}", out="run", options={"data.max_length": 24}).run


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("electra/SequenceClassification", [*TEXTS, ["ada", LONG], [LONG, LONG[9:]]], {"recipe.windows": 3}),
        ("roberta/SequenceClassification", [*TEXTS, ["ada", LONG], [LONG, LONG[9:]]], {}),
        ("distilbert/TokenClassification", TEXTS, {}),
        ("xlm-roberta/TokenClassification", TEXTS, {}),
        ("modernbert/QuestionAnswering", [["who ?", "ada is in oslo"], ["who ?", LONG], [LONG, LONG]], {}),
        (
            "roberta/MultipleChoice",
            [{"question": "a [MASK]", "choices": ["b", LONG]}, {"question": "a", "context": LONG, "choices": TEXTS}],
            {},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_heads_on_each_encoder(name, inputs, options):
    answers = assert_enough(imported(name), inputs, options)
    assert "Token" not in name or answers[-1]["prediction"][-1]["start"] > len(LONG) / 2  # in a later window


@pytest.mark.end_to_end
def test_several_labels_and_a_number_at_a_fixed_length():
    numbers = [{"text": row["text"], "label": 100.5 + number} for number, row in enumerate(text_samples.labels())]
    for name, rows, shapes in (("labels", text_samples.labels(), {}), ("numbers", numbers, {"length": 128})):
        data = text_samples.write(f"{name}.jsonl", rows)
        zoo_core.train("bert-glue", data=data, steps=10, options=EAGER, **QUICKLY | {"out": name})
        assert_enough(name, ["ada is in oslo", *TEXTS], **shapes)


@pytest.mark.end_to_end
def test_vectors_from_a_run_that_has_only_a_vocabulary(tiny_run):
    shutil.copytree(tiny_run("sentence-embedding").run, "run")
    Path("run/assets/tokenizer.json").unlink()
    assert_enough("run", TEXTS)


def test_a_subclass_that_answers_in_its_own_way_inherits_no_steps_to_the_answer(tiny_run):
    task = zoo_core.load(tiny_run("bert-glue").run)._task
    task.__class__ = type("Theirs", (type(task),), {"answer": lambda *_: {"prediction": 0}})
    graph = task.graphs(None)["bert"]
    assert graph.preprocessing and not graph.postprocessing


@pytest.mark.end_to_end
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_images(interpolation):
    rng, names = np.random.default_rng(0), []
    for name, mode, size in (
        ("large.jpg", "RGB", (701, 413)),
        ("thin.png", "RGBA", (45, 203)),
        ("small.gif", "P", (19, 12)),
        ("deep.png", "I;16", (50, 41)),
    ):
        image = Image.frombytes(mode, size, rng.bytes(4 * size[0] * size[1]))
        (exif := Image.Exif())[0x0112] = 6
        image.save(name, exif=exif)
        names.append(name)
    options = {"data.crop": 0.875, "data.interpolation": interpolation}
    zoo_core.train("mobilenetv2-cifar10", steps=12, options=EAGER | options, **QUICKLY)
    answers = assert_enough("run", names)
    assert np.ptp([list(answer["probabilities"].values()) for answer in answers], axis=0).max() > 0.01  # pixels matter


@pytest.mark.end_to_end
@pytest.mark.parametrize("white", [0, 4095])
def test_deep_images_of_any_range(tiny_run, white):
    shades = np.random.default_rng(0).random((40, 40))
    images = {
        "8-bits-in-16.png": (shades * 255).astype(np.uint16),
        "deep.png": (shades * (white or 65535)).astype(np.uint16),
        "floats.tiff": shades.astype(np.float32),
    }
    for name, values in images.items():
        Image.fromarray(values).save(name)
    assert_enough(tiny_run("mobilenetv2-cifar10").run, list(images), {"data.white": white})


def test_arrays(install):
    install("zoo-net", {"recipes": {"net": "net:Net"}}, {"net.py": ARRAY_RECIPE})
    inputs = np.random.default_rng(0).normal(50, 3, (12, 2))
    np.savez("train.npz", x=inputs, y=1000 * inputs.sum(1))
    zoo_core.train("net", data="train.npz", out="run", steps=1, evaluate=False, options=EAGER)
    assert_enough("run", inputs[:3].tolist())


@pytest.mark.end_to_end
@pytest.mark.parametrize("buckets", [8, 0])
def test_tables_with_numbers_on_the_edges_of_buckets(buckets):
    zoo_core.train("deepfm-criteo", steps=20, options=EAGER | {"recipe.buckets": buckets}, **QUICKLY)
    features = json.loads(Path("run/assets/features.json").read_text())
    edges = features["edges"][1] if buckets else [1, 2]
    numbers = [*edges, *(edge + 0.01 for edge in edges), None, "NA", -1e6, 1e6]
    categories = [*features["categories"][0], f" {features['categories'][0][0]} ", "never seen", None]
    rows = [
        {"price": numbers[-n], "visits": number, "device": categories[n % len(categories)], "product": "p1"}
        for n, number in enumerate(numbers)
    ]
    assert_enough("run", rows)


@pytest.mark.end_to_end
@pytest.mark.parametrize("labels", [["No", "Yes"], ["a", "b", "c"], [1000.5, 2000.5, 5000], [-1.5, 2, 3]])
def test_any_table_with_deepfm(labels):
    genres = ["A|B", "B", "", "C|A|B", "C"]
    rows = [{"size": n % 7 * 1.5, "genres": genres[n % 5], "label": labels[n % len(labels)]} for n in range(60)]
    rows = [row | {"paid": "YN"[n % 4 // 2], "zip": ("02163", "NA", "Ab", "AB")[n % 4]} for n, row in enumerate(rows)]
    options = EAGER | {"model.name": "deepfm", "recipe.log_target": labels[0] == 1000.5}
    zoo_core.train("tabular", data=rows, steps=10, lr=0.1, options=options, **QUICKLY)
    odd = [(None, None, True, 2163.0), (1e6, ["B", "a"], "0", None), (3, "b| new |Ａ|B", "perhaps", "ab")]
    assert_enough("run", [*rows[:5], *(dict(zip(("size", "genres", "paid", "zip"), row, strict=True)) for row in odd)])


@pytest.mark.end_to_end
@pytest.mark.parametrize("labels", [["No", "Yes"], ["a", "b", "c"], [10.5, 2000.5, 5000]])
def test_a_table_with_dates_text_and_many_categories(labels):
    rows = [
        {
            "size": n % 7 * 1.5 if n % 9 else None,
            "shop": f"s{n % 30}",
            "genres": ["A|B", "B", "", "C|A|B", "C"][n % 5],
            "sent": f"202{n % 3}-{n % 12 + 1:02}-{n % 28 + 1:02} {n % 24:02}:30+08:00",
            "paid": f"2023-{n % 11 + 1:02}-{n % 27 + 1:02}" if n % 4 else "",
            "note": f"{('Très bien', 'not so GOOD', '很好 😀')[n % 3]} order number {n}",
            "label": labels[n % len(labels)],
        }
        for n in range(120)
    ]
    zoo_core.train("tabular", data=rows, steps=20, options=EAGER, **QUICKLY)
    odd = {"size": 1e6, "shop": "new", "genres": ["b", "Z"], "sent": None, "paid": "1969-01-02", "note": None}
    answers = assert_enough("run", [*rows[:6], odd, rows[0] | {"shop": "S1", "note": "ＮＯＴ so good"}])
    assert len({json.dumps(answer) for answer in answers}) > 4
