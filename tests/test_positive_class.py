"""Precision, recall and F1 are those of the class that the run names, whatever the order of its outputs."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo_core
from bert_helpers import PRETRAINER
from zoo_text import FineTuning

pytestmark = pytest.mark.end_to_end

TRUTH = np.array(["fraud", "legit", "legit", "legit"] * 10)
OPTIONS = {"train.mode": "pynative", "train.metrics": "recall"}
NET = """
from mindspore import nn
from zoo_arrays import ArrayRecipe

class Net(ArrayRecipe):
    def network(self, shape, outputs):
        return nn.Dense(shape[0], outputs)
"""


def write(recipe):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=len(TRUTH)).round(3)
    if recipe == "mobilenetv2-cifar10":
        inputs = [f"{n}.png" for n in range(len(TRUTH))]
        for name in inputs:
            Image.fromarray(rng.integers(0, 255, (32, 32, 3), np.uint8)).save(name)
    elif recipe in ("bert-glue", "few-shot"):
        inputs = [f"payment number {n}" for n in range(len(TRUTH))]
    Path("rows.csv").write_text("input,label\n" + "".join(f"{x},{y}\n" for x, y in zip(inputs, TRUTH, strict=True)))


def assert_recall_is_of(label, model):
    predicted = np.array([answer["prediction"] for answer in model.predict(data="rows.csv")])
    recalls = {name: np.mean(predicted[name == TRUTH] == name) for name in ("fraud", "legit")}
    assert recalls["fraud"] != recalls["legit"]
    assert model.evaluate("rows.csv").metrics["recall"] == pytest.approx(recalls[label])


@pytest.mark.parametrize("recipe", ["bert-glue", "few-shot", "tabular", "net", "mobilenetv2-cifar10"])
def test_the_rare_class_is_scored_unless_the_user_names_the_other(recipe, install, capsys):
    install("zoo-net", {"recipes": {"net": "net:Net"}}, {"net.py": NET})
    write(recipe)
    start = {"init_from": PRETRAINER} if recipe in ("bert-glue", "few-shot") else {"preset": "tiny"}
    common = {"data": "rows.csv", "steps": 1, "evaluate": False}
    zoo_core.train(recipe, out="run", options=OPTIONS, **common, **start)
    assert "The positive label is fraud." in capsys.readouterr().err
    assert_recall_is_of("fraud", zoo_core.load("run"))
    assert_recall_is_of("legit", zoo_core.load("run", options={"data.classes": "fraud,legit"}))
    zoo_core.train(recipe, out="other", init_from="run", options=OPTIONS | {"data.classes": "fraud,legit"}, **common)
    assert Path("other/assets/labels.json").read_text() == Path("run/assets/labels.json").read_text()
    zoo_core.train(recipe, out="third", init_from="other", options=OPTIONS, **common)
    assert tomllib.loads(Path("third/config.toml").read_text())["data"]["classes"] == ["fraud", "legit"]


def test_a_click_model_keeps_the_class_that_it_was_trained_with():
    write("deepfm-criteo")
    zoo_core.train("deepfm-criteo", data="rows.csv", preset="tiny", steps=1, out="run", options=OPTIONS)
    with pytest.raises(zoo_core.UserError, match="trained with fraud as the click"):
        zoo_core.load("run", options={"data.classes": "fraud,legit"}).evaluate("rows.csv")


@pytest.mark.parametrize(
    ("labels", "classes"), [(["Positive", "negative"], ["negative", "Positive"]), (["a", "b"], None)]
)
def test_a_text_run_of_the_first_format_keeps_its_positive_class(labels, classes, tmp_path):
    zoo_core.Labels(labels).save(tmp_path)
    FineTuning.migrate(1, options := {}, tmp_path)
    assert options.get("data.classes") == classes
