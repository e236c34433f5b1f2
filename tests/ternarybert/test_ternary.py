import shutil
from pathlib import Path

import mindspore
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mindspore import Parameter, Tensor, nn

import zoo_core
from helpers import last_tensors
from zoo_core import Batch
from zoo_core.optim.optimizers import Momentum
from zoo_core.training.step.step import TrainStep
from zoo_ternarybert.activations import Range
from zoo_ternarybert.packing import TernaryFormat
from zoo_ternarybert.step import ClipWeights, TernaryWeights


def quantised(values, **options):
    weight = Parameter(Tensor(np.array(values, np.float32)))
    return TernaryWeights(matrices=("w",), **options).build({"w": weight}).forward_weights((weight,))[0].asnumpy()


def test_the_published_example():
    np.testing.assert_allclose(quantised([[0.9, -0.6], [0.1, -0.2]]), [[0.75, -0.75], [0, 0]])


def test_a_scale_for_each_row_a_row_of_zeros_and_the_clamp():
    found = quantised([[0.9, -0.6, 0.1, -0.2], [0, 0, 0, 0], [9, -2, 0, 0]], by_row=("w",))
    np.testing.assert_allclose(found, [[0.75, -0.75, 0, 0], [0, 0, 0, 0], [2.5, -2.5, 0, 0]])


def test_more_bits_give_even_levels():
    np.testing.assert_allclose(quantised([[0, 0.12, 0.36, 0.7]], bits=3), [[0, 0.1, 0.4, 0.7]], atol=1e-6)


def test_gradients_are_taken_at_the_ternary_weights_and_applied_to_the_true_ones():
    class Squares(nn.Cell):
        def __init__(self):
            super().__init__()
            self.w = Parameter(Tensor([[0.9, -0.6], [0.1, -0.2]], mindspore.float32))

        def construct(self, batch):
            return {"loss": -(self.w * self.w * batch["half"]).sum()}

        def term_weights(self, batch):
            return {"loss": 1}

    network = Squares()
    cells = {"ternary": TernaryWeights(matrices=("w",)), "clip": ClipWeights(matrices=("w",), limit=1.0)}
    TrainStep(network, network, Momentum(), cells)([Batch({"half": np.float32(0.5)}, np.arange(1))], 0.2, 0)
    np.testing.assert_allclose(network.w.asnumpy(), [[1.0, -0.75], [0.1, -0.2]], atol=1e-6)  # 1.05 is clipped


def test_activation_ranges_move_in_training_and_are_frozen_after():
    cell, values = Range(8, round_in_evaluation=True), np.linspace(-1, 7.5, 1000, dtype=np.float32)[None]
    output, gradient = mindspore.value_and_grad(cell.set_train())(Tensor(values))
    low, high = -2.5 + 0.1 * 1.5, 2.5 + 0.1 * 5
    step = (high - low) / 255
    expected = np.round(values.clip(low, high) / step) * step
    np.testing.assert_allclose(output.asnumpy(), expected, atol=1e-5)
    assert (gradient.asnumpy() == 1).all()
    np.testing.assert_allclose(cell.set_train(False)(Tensor(values)).asnumpy(), expected, atol=1e-5)
    assert (cell.low.asnumpy(), cell.high.asnumpy()) == pytest.approx((low, high))


@given(st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_packing_loses_nothing(rows, columns, by_row):
    generator = np.random.default_rng(rows * columns)
    ternary = (generator.integers(-1, 2, (rows, columns)) * generator.random((rows if by_row else 1, 1))).astype(
        np.float32
    )
    weights = {"ternary": ternary, "plain": generator.normal(size=(3, 3)), "bias": np.ones(4)}
    packed = TernaryFormat().pack(weights)
    assert packed["ternary:codes"].nbytes == -(-ternary.size // 4)
    np.testing.assert_equal(TernaryFormat().unpack(packed, "float32"), weights)


@pytest.mark.end_to_end
def test_the_saved_model_is_ternary_where_the_paper_says(tiny_run):
    tensors = last_tensors(tiny_run("ternarybert").run)
    matrices = {name: values for name, values in tensors.items() if values.ndim == 2 and "/" not in name}
    whole = {name for name, values in matrices.items() if len(np.unique(values)) == 3}
    assert matrices.keys() - whole == {
        "classifier.weight",
        *(f"encoder.embeddings.{n}.weight" for n in ("words", "positions", "segments")),
    }
    assert {len(np.unique(np.abs(row))) for row in matrices["encoder.embeddings.words.weight"]} == {2}
    assert len(np.unique(tensors["trained/pooler.weight"])) > 100


@pytest.mark.end_to_end
def test_a_packed_file_stands_alone_and_answers_as_its_run(tiny_run, zoo):
    trained = tiny_run("ternarybert")
    shutil.copytree(trained.run, "run")
    texts = ["the film was wonderful", "this story is a real mess"]
    expected = zoo("predict", "run", *texts, "--json").json
    assert zoo("export", "run", "--format", "ternary", "--out", "model", "--json").json["format"] == "ternary"
    shutil.rmtree("run")
    assert zoo("predict", "model", *texts, "--precision", "float32", "--json").json == expected
    assert zoo("eval", "model", "--precision", "float32", "--json").json["metrics"] == trained.metrics
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("zoo_ternarybert.packing._StoredMatrix.expanded")  # these are the two ways to expand a matrix
        patch.delattr(zoo_core.kernels.PreparedWeight, "asnumpy")
        on_integers = zoo("predict", "model", *texts, "--json").json
    assert on_integers != expected
    for rounded, exact in zip(on_integers, expected, strict=True):
        assert rounded["probabilities"] == pytest.approx(exact["probabilities"], abs=0.01)
    weights = dict(zoo_core.load("model").network.parameters_and_names())
    for path, exact in zoo_core.load("model", precision="float32").network.parameters_and_names():
        np.testing.assert_array_equal(weights.pop(path).asnumpy(), exact.asnumpy())
    assert not weights
    raw = bytearray(Path("model").read_bytes())
    raw[-1500] ^= 1
    Path("model").write_bytes(raw)
    assert zoo("eval", "model").refused("model is damaged", "export it again")


@pytest.mark.end_to_end
def test_a_ternary_run_can_be_fine_tuned(tiny_run, zoo):
    done = zoo("train", "bert-glue", "--preset", "tiny", "--init-from", tiny_run("ternarybert").run, "--dry-run")
    assert done.status == 0 and "is new" not in done.err


@pytest.mark.pretrained
@pytest.mark.real_data
def test_bert_tiny_on_sts_b_keeps_its_score_at_a_tenth_of_the_size(data):
    settings = {"data": data / "sts-b", "batch_size": 32, "lr": 3e-4, "epochs": 3, "eval_every": 0}
    teacher = zoo_core.train("bert-glue", init_from="google/bert_uncased_L-2_H-128_A-2", out="teacher", **settings)
    assert teacher.n == 1500 and teacher.metrics["pearson"] > 0.79
    student = zoo_core.train("ternarybert", teacher="teacher", out="student", **settings | {"epochs": 1})
    assert student.metrics["pearson"] > 0.95 * teacher.metrics["pearson"]
    zoo_core.load("student").export("ternary", "packed")
    assert Path("packed").stat().st_size * 10 < Path(student.checkpoint, "weights.safetensors").stat().st_size
    assert zoo_core.load("packed").evaluate().metrics["pearson"] == pytest.approx(student.metrics["pearson"], abs=0.005)
