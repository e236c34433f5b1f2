"""Recipes that write only `TokenRecipe.network`."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from helpers import ROOT, assert_close, assert_same_run, code_blocks, last_tensors
from zoo_core import UserError

pytestmark = pytest.mark.end_to_end

SOURCE = '''
from mindspore import nn, ops
from zoo_text import TokenRecipe

class Net(nn.Cell):
    """It ignores `lengths`, averages over the padding too, and needs `window` tokens."""

    def __init__(self, vocab_size, outputs, window, masks):
        super().__init__()
        self.words, self.masks = nn.Embedding(vocab_size, 8), masks
        self.convolution = nn.Conv1d(8, 8, window, pad_mode="valid")
        self.dropout, self.last = nn.Dropout(p=0.1), nn.Dense(8, outputs)

    def construct(self, ids, lengths):
        words = self.words(ids)
        if self.masks:
            return self.last((words * ops.expand_dims((ids > 0).float(), 2)).sum(1))
        return self.last(self.dropout(self.convolution(words.transpose(0, 2, 1)).mean(2) + words.mean(1)))

class Recipe(TokenRecipe):
    window: int = 1
    masks: bool = False
    fault: str = ""

    def network(self, vocab_size, outputs):
        network = Net(vocab_size, 7 if self.fault == "outputs" else outputs, self.window, self.masks)
        if self.fault == "flatten":
            network.dropout = nn.Identity()
            network.convolution = nn.SequentialCell(nn.Flatten(), nn.Dense(8 * 32, 8), nn.Unflatten(1, (8, 1)))
        return network
'''
TEXTS = ["", "good", "bad " * 20, "zebra 😀 ภาษา", "好 " * 9, "good so " * 50]
BUCKETS = {"recipe.padded_lengths": [8, 16], "data.max_length": 32}


@pytest.fixture(autouse=True)
def recipe(install):
    install("zoo-net", {"recipes": {"net": "net:Recipe"}}, {"net.py": SOURCE})


def rows(label=lambda word: word, words=("good", "bad", "好"), count=150):
    chosen = [words[n % len(words)] for n in range(count)]
    return [
        {"text": f"{word} {word} n{n} " + f"so {word} " * (n % 7), "label": label(word)}
        for n, word in enumerate(chosen)
    ]


def train(data, options=(), out="run", **more):
    options = {"train.mode": "pynative", "train.eval_every": 0, **BUCKETS, **dict(options)}
    options = {key: value for key, value in options.items() if value is not None}
    return zoo_core.train(
        "net", data=data, out=out, options=options, **{"steps": 30, "batch_size": 16, "lr": 0.05} | more
    )


def from_export(texts):
    """Follows the description's steps, as a program without zoo would."""
    export = runpy.run_path(ROOT / "scripts/predict_from_export.py")["Export"](Path("model.onnx"))
    return [export.predict(text) for text in texts]


def untruncated(answers):
    return [{key: value for key, value in answer.items() if key != "truncated"} for answer in answers]


def test_a_network_that_reads_its_padding_answers_alike_in_any_batch_and_in_an_export():
    result = train(rows(), {"recipe.calibrate": True, "train.class_weights": "balanced"})
    assert result.metrics["accuracy"] == 1 and last_tensors("run")["temperature"] != 1
    model = zoo_core.load("run")
    answers = model.predict(TEXTS)
    assert [answer["prediction"] for answer in answers[1:3]] == ["good", "bad"] and answers[-1]["truncated"]
    assert_close([model.predict([text])[0] for text in TEXTS], answers, 1e-5)
    for shapes, length in (({}, None), ({"length": 30}, 32)):
        described = model.export("onnx", "model.onnx", **shapes)
        assert described["inputs"][0]["shape"] == [None, length]
        assert described["preprocessing"]["steps"][-1]["reads_padding"]
        assert_close(from_export(TEXTS[:-1]), answers[:-1], 1e-4)


def test_a_run_over_several_lengths_resumes_exactly():
    train(rows(), {"train.save_every": 5, "train.keep": 9}, steps=12, evaluate=False)
    for folder in Path(shutil.copytree("run", "resumed"), "checkpoints").glob("step-1?"):
        shutil.rmtree(folder)
    train(rows(), {"train.save_every": 5, "train.keep": 9}, "resumed", steps=12, evaluate=False, resume=True)
    assert_same_run("run", "resumed")


def test_a_class_of_weight_zero_is_never_predicted():
    train(rows(), {"train.class_weights": "bad=0"}, evaluate=False, steps=15)
    assert zoo_core.load("run").predict(["bad bad bad"])[0]["probabilities"]["bad"] < 0.2


def test_numbers_in_their_own_units_and_an_import():
    result = train(rows({"good": 5000.5, "bad": 1000.5, "好": 3000.5}.get), {"data.task": "regression"}, steps=40)
    assert result.metrics["rmse"] < 700  # their deviation is 1,633
    zoo_core.import_model("net", "run", out="imported")
    assert zoo_core.load("imported").predict(TEXTS) == zoo_core.load("run").predict(TEXTS)


def test_several_labels_with_a_network_that_ignores_its_padding(zoo):
    result = train(rows({"good": ["a", "b"], "bad": ["b", "c"], "好": ["c"]}.get), {"recipe.masks": True})
    assert result.metrics["f1"] > 0.95 and (last_tensors("run")["thresholds"] != 0.5).all()
    model = zoo_core.load("run")
    assert not model.export("onnx", "model.onnx")["preprocessing"]["steps"][-1]["reads_padding"]
    assert_close(from_export(TEXTS), untruncated(model.predict(TEXTS)), 1e-4)
    assert zoo("report", "run", "--out", "report.html").status == 0


def test_vectors_reach_the_table_and_a_later_run_keeps_them_with_a_new_head():
    Path("glove.txt").write_text("good 1 2 3 4 5 6 7 8\nunseen 8 7 6 5 4 3 2 1\n")
    quickly = {"steps": 1, "lr": 1e-20, "evaluate": False}
    train(rows(), {"recipe.vectors": "glove.txt", "recipe.window": 2}, **quickly)
    tokens, table = (
        Path("run/assets/vocab.txt").read_text().split(),
        last_tensors("run")["network.words.embedding_table"],
    )
    assert table[[tokens.index("good"), tokens.index("unseen")], 0].tolist() == [1, 8]
    Path("glove.txt").unlink()
    train(rows(words=("good", "bad")), out="later", init_from="run", seed=3, **quickly)
    later = last_tensors("later")
    assert np.allclose(later["network.words.embedding_table"], table) and len(later["network.last.bias"]) == 2


def test_the_vocabulary_is_of_the_training_rows_and_the_least_length_is_found():
    Path("dev.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows() + rows(lambda _: "bad", ["ξ"], 9)))
    short = [row | {"text": row["text"][:14]} for row in rows()]
    train(short, {"data.dev": "dev.jsonl", "recipe.window": 20, "recipe.padded_lengths": None}, steps=1)
    assert "ξ" not in Path("run/assets/tokenizer.json").read_text()
    model = zoo_core.load("run")
    assert model._task.padded_lengths == [24, 32] and len(model.predict(TEXTS)) == len(TEXTS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe.fault": "outputs"}, r"gives the shape \[2, 7\]"),
        ({"recipe.fault": "flatten", "data.max_length": 64, "recipe.padded_lengths": None}, "data.max_length=32"),
        ({"recipe.window": 9}, "fails on 8 tokens"),
        ({"model.name": "bert"}, "`vocab_size` and `outputs`"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        train(rows(), options)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "name"), [("docs/plugins.md", "Bag"), ("docs/text.md", "BiLstm")])
def test_the_manuals_networks_keep_the_contract(page, name, install):
    module = f"zoo_{name.lower()}"
    sources = {f"{module}.py": code_blocks(page, "python")[f"{module}.py"]}
    install("zoo-manual", {"recipes": {"manual": f"{module}:{name}Recipe"}}, sources)
    assert zoo_core.check("manual").failures == {}
