import json
from pathlib import Path

import mindspore
import numpy as np
import onnxruntime
import pytest
from mindspore import Tensor, nn

import zoo_core
from helpers import FIXTURES, assert_close
from zoo_core import metrics
from zoo_core.weights.formats import read_weights
from zoo_text.tokenizer.wordpiece import WordPiece
from zoo_transformer import vocabulary

TEXTS = ["a fine film", "it was dull and far too long for me", "good"]


def probabilities(run, texts):
    return np.array([list(answer["probabilities"].values()) for answer in zoo_core.load(run).predict(texts)])


def run_onnx(file, **inputs):
    return onnxruntime.InferenceSession(file).run(None, inputs)


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["bert-glue", "ternarybert"])
def test_onnxruntime_and_graphcell_agree_with_predict(recipe, tiny_run):
    run = tiny_run(recipe).run
    zoo_core.load(run).export("onnx", "model.onnx", batch_size=3, length=24)
    described = zoo_core.load(run).export("mindir", "model.mindir")
    assert described["inputs"][0]["shape"] == [None, None]
    assert described["labels"] == list(zoo_core.load(run).predict(["x"])[0]["probabilities"])
    tokenizer = WordPiece.load(Path("model.onnx.assets"))
    joined = [tokenizer.join(pieces.ids, None, 24)[0] for pieces in tokenizer.split(TEXTS)]
    ids = np.stack([np.pad(row, (0, 24 - len(row))) for row in joined])
    inputs = {"input_ids": ids, "token_type_ids": 0 * ids, "attention_mask": np.int32(ids > 0)}
    reloaded = nn.GraphCell(mindspore.load("model.mindir"))(*map(Tensor, inputs.values())).asnumpy()
    for logits in (run_onnx("model.onnx", **inputs)[0], reloaded):
        np.testing.assert_allclose(np.exp(metrics.log_softmax(logits)), probabilities(run, TEXTS), atol=1e-4)


@pytest.mark.end_to_end
def test_the_exported_encoder_and_step_translate_as_predict_does(tiny_run):
    model = zoo_core.load(tiny_run("transformer-nmt").run, options={"recipe.decoding": "greedy"})
    described, pieces = model.export("onnx", "nmt.onnx", length=16), vocabulary.load(Path("nmt.onnx.assets"))
    source = [*pieces.encode("A dog runs."), pieces.end]
    ids, mask = np.int32([np.pad(source, (0, 16 - len(source)))]), np.int32([np.arange(16) < len(source)])
    (memory,) = run_onnx("nmt.onnx", source_ids=ids, source_mask=mask)
    past, tokens = (
        np.zeros((1, *described["other_graphs"]["step"]["inputs"][2]["shape"][1:]), np.float32),
        [pieces.start],
    )
    while tokens[-1] != pieces.end and len(tokens) <= 12:
        at = len(tokens) - 1
        inputs = {"token": np.int32([tokens[-1:]]), "position": np.int32([[at]]), "past": past}
        logs, past[:, :, :, at : at + 1] = run_onnx("nmt.step.onnx", **inputs, memory=memory, source_mask=mask)
        tokens.append(int(logs.argmax()))
    assert pieces.decode(tokens) == model.predict(["A dog runs."])[0]["prediction"]


def test_a_hugging_face_folder_has_the_names_tensors_and_sizes_that_transformers_wrote(zoo):
    theirs = FIXTURES / "bert_classifier"
    zoo_core.import_model("bert-glue", theirs, out="run")
    assert zoo("export", "run", "--format", "huggingface", "--out", "folder").status == 0
    np.testing.assert_equal(*(read_weights(folder / "model.safetensors") for folder in (Path("folder"), theirs)))
    ours, config = (json.loads((folder / "config.json").read_text()) for folder in (Path("folder"), theirs))
    assert ours.pop("sentence_transformers") == {"activation_fn": "torch.nn.modules.linear.Identity"}
    assert {key: config[key] for key in ours if key != "label2id"}.items() <= ours.items()
    zoo_core.import_model("bert-glue", "folder", out="again")
    assert_close(zoo_core.load("again").predict(TEXTS), zoo_core.load("run").predict(TEXTS), 0)


@pytest.mark.end_to_end
def test_a_bert_ckpt_has_modelzoos_names(tiny_run):
    zoo_core.load(tiny_run("bert-pretrain").run).export("ckpt", "model.ckpt")
    assert {
        "bert.bert.bert_embedding_lookup.embedding_table",
        "bert.bert.bert_embedding_postprocessor.token_type_embedding.embedding_table",
        "bert.bert.bert_embedding_postprocessor.layernorm.gamma",
        "bert.bert.bert_encoder.layers.0.attention.attention.query_layer.weight",
        "bert.bert.dense.bias",
        "bert.cls1.output_bias",
        "bert.cls2.dense.weight",
    } <= mindspore.load_checkpoint("model.ckpt").keys()


@pytest.mark.end_to_end
def test_a_bert_ckpt_keeps_relative_positions_and_drops_what_only_training_needs(tiny_run, zoo):
    options = {"model.relative_reach": 4, "train.mode": "pynative"}
    zoo_core.train("bert-glue", preset="tiny", out="nezha", steps=1, evaluate=False, options=options)
    zoo_core.load("nezha").export("ckpt", "nezha.ckpt")
    assert "bert.bert.encoder.layers.0.attention.relative" in mindspore.load_checkpoint("nezha.ckpt")
    for recipe in ("bert-glue", "ternarybert"):
        zoo_core.load(tiny_run(recipe).run).export("ckpt", f"{recipe}.ckpt")
    assert mindspore.load_checkpoint("ternarybert.ckpt").keys() == mindspore.load_checkpoint("bert-glue.ckpt").keys()
    rounding = ["--format", "ckpt", "--out", "rounding.ckpt", "--set", "recipe.round_in_evaluation=true"]
    assert zoo("export", tiny_run("ternarybert").run, *rounding).refused("cannot quantise activations")


@pytest.mark.end_to_end
def test_a_packed_file_is_not_kept_if_it_reads_back_changed_nor_written_over_by_its_use(tiny_run, zoo, monkeypatch):
    command = ["export", tiny_run("ternarybert").run, "--format", "ternary", "--out"]
    assert zoo(*command, "small").status == 0
    for use in (["predict", "small", "good"], ["report", "small"], ["export", "small", "--format", "ckpt"]):
        assert zoo(*use, "--out", "./small").refused("its own input")
    monkeypatch.setattr("zoo_ternarybert.packing.TernaryFormat.unpack", lambda self, packed, precision: packed)
    assert zoo(*command, "lossy").refused("changed", "nothing was written") and not Path("lossy").exists()


def test_a_plugin_is_exported_with_no_code_of_its_own_when_training_ends(toy, zoo):
    assert zoo("train", "toy", "--out", "run", "--set", "export.format=onnx").status == 0
    Path("x.txt").write_text("1 2 3\n")
    (found,) = run_onnx("run/export/model.onnx", input_0=np.float32([[1, 2, 3]]))
    assert found.item() == pytest.approx(zoo_core.load("run").predict(data="x.txt")[0]["prediction"], abs=1e-5)


@pytest.mark.end_to_end
def test_an_export_that_differs_or_cannot_be_made_leaves_no_file(toy, zoo, monkeypatch):
    zoo_core.train("toy", out="run", steps=1)
    monkeypatch.setattr("zoo_core.export.onnx.files.open_session", lambda file: lambda _: [np.ones(9)])
    assert zoo("export", "run", "--format", "onnx", "--out", "model.onnx").refused("differs", "nothing was written")
    assert zoo("export", "run", "--format", "air", "--out", "model.air").refused("Ascend")
    assert zoo("export", "run", "--format", "huggingface", "--out", "model").refused("mindir, onnx, air, ckpt")
    assert zoo("train", "toy", "--set", "export.format=onx").refused("Did you mean 'onnx'")
    assert [path.name for path in Path().iterdir()] == ["run"]


ARRAYS = """
from pathlib import Path
import numpy as np
from mindspore import Tensor, nn, ops
from zoo_arrays import ArrayRecipe
from zoo_core import kernels

class Plain(ArrayRecipe):
    "Tells the sign of a sum."
    def sample(self):
        points = np.random.default_rng(0).normal(size=(400, 32))
        return points, points[:, 1:4].sum(1) > 0
    def network(self, shape, outputs):
        return nn.Dense(32, outputs)

class LateEps(Plain):
    def network(self, shape, outputs):
        norm = nn.BatchNorm1d(8)
        norm.eps = 0.5
        return nn.SequentialCell(nn.Dense(32, 8), norm, nn.Dense(8, outputs))

class Unfaithful(nn.Dense):
    def construct(self, x):
        return nn.Dense.construct(self, x) + (1.0 if kernels.fused("dense") else 0.0)

class OtherFallback(Plain):
    def network(self, shape, outputs):
        return Unfaithful(32, outputs)

class Cooled(Plain):
    def prepare(self, setup, data):
        super().prepare(setup, data)
        (setup.assets / "more" / "deeper").mkdir(parents=True)
        (setup.assets / "more" / "deeper" / "scale.txt").write_text(Path("scale.txt").read_text())
    def task(self, setup):
        task, scale = super().task(setup), float((setup.assets / "more" / "deeper" / "scale.txt").read_text())
        encode, predict = task.encode, task.predict
        task.encode = lambda some, labels: (rows := encode(some, labels=labels)) | {"inputs": rows["inputs"] * scale}
        task.predict = lambda example, output: predict(example, output * scale)
        return task

class Outlier(nn.Cell):
    def __init__(self, outputs):
        super().__init__()
        self.first, self.second = nn.Dense(33, 64), nn.Dense(64, outputs)
    def construct(self, x):
        huge = ops.cat((x, ops.ones_like(x[:, :1]) * 1000), 1)
        return self.second(self.first(huge) - self.first(huge * Tensor([0.0] * 32 + [1.0])))

class Ruined(Plain):
    def network(self, shape, outputs):
        return Outlier(outputs)
"""


@pytest.fixture
def arrays(install):
    names = {name.lower(): f"zoo_odd:{name}" for name in ("LateEps", "OtherFallback", "Cooled", "Ruined")}
    install("zoo-odd", {"recipes": names}, {"zoo_odd.py": ARRAYS})
    options = {"train.mode": "pynative", "recipe.standardize": False}
    return lambda name, out="run": zoo_core.train(name, preset="tiny", out=out, options=options)


@pytest.mark.end_to_end
def test_a_batch_norm_whose_eps_is_set_too_late_exports_as_it_predicts(arrays):
    arrays("lateeps")
    zoo_core.load("run").export("onnx", "model.onnx")
    points = np.random.default_rng(1).standard_normal((50, 32), np.float32)
    logits = run_onnx("model.onnx", inputs=points)[0]
    np.testing.assert_allclose(np.exp(metrics.log_softmax(logits)), probabilities("run", points), atol=1e-5)


@pytest.mark.end_to_end
@pytest.mark.parametrize("format", ["onnx", "mindir"])
def test_an_export_is_held_to_the_kernels_that_predict_runs(format, arrays, zoo):
    arrays("otherfallback")
    assert zoo("export", "run", "--format", format, "--out", "model").refused("differs", "by 1,")


@pytest.mark.end_to_end
def test_an_export_whose_steps_do_not_lead_to_the_answer_of_predict_is_refused(arrays, zoo):
    Path("scale.txt").write_text("0.25")
    arrays("cooled")
    assert zoo("export", "run", "--format", "onnx", "--out", "model").refused("`predict` answers", "`graphs`")


@pytest.mark.end_to_end
def test_assets_in_folders_are_exported_and_tell_cached_rows_apart(arrays):
    checkpoints = []
    for scale in ("1", "0"):
        Path("scale.txt").write_text(scale)
        checkpoints.append(arrays("cooled", scale).checkpoint)
    states = [read_weights(Path(checkpoint, "state.safetensors")) for checkpoint in checkpoints]
    moved = [any(np.any(values) for values in state.values() if values.ndim == 2) for state in states]
    assert moved == [True, False]  # inputs of 0 give the matrix no gradient
    described = zoo_core.load("1").export("onnx", "model.onnx")
    assert "model.onnx.assets/more/deeper/scale.txt" in described["preprocessing"]["files"]
    assert Path("model.onnx.assets/more/deeper/scale.txt").read_text() == "1"


@pytest.mark.end_to_end
def test_a_network_that_int8_ruins_is_refused_and_a_sound_one_is_measured(arrays, tiny_run, zoo):
    arrays("ruined")
    assert zoo("export", "run", "--format", "onnx", "--out", "bad.onnx", "--precision", "int8").refused(
        "32 rows", "labels change"
    )
    assert not Path("bad.onnx").exists()
    described = zoo_core.load(tiny_run("bert-glue").run).export("onnx", "model.onnx", precision="int8")
    assert (described["rows"], described["changed_labels"]) == (32, 0) and 0 < described["relative_error"] < 0.05
