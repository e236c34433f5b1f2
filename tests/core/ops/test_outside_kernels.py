"""What a package can add to the kernels through public names."""

import importlib
from collections import Counter

import mindspore
import numpy as np
import onnx
import onnxruntime
import pytest
from mindspore import Tensor, nn
from scipy.special import softmax

import zoo_core
from helpers import code_blocks, last_tensors
from zoo_core import Batch, Compiled, Rescaling, WrapCell, kernels, stock_operators
from zoo_core.ops.library import GROUPS
from zoo_core.ops.operation import BY_CELL, BY_PRIMITIVE, OPERATIONS
from zoo_core.runtime.compiled import eager
from zoo_core.training.step.step import TrainStep
from zoo_models import Embedding

PAGE = "docs/kernels.md"
SOURCE, MODULE = code_blocks(PAGE, "c")["mish.c"], code_blocks(PAGE, "python")["zoo_mish.py"]
RECIPE = '''
from mindspore import nn
from zoo_arrays import ArrayRecipe
from zoo_mish import mish

class Network(nn.Cell):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.second, self.last = nn.Dense(inputs, 16), nn.Dense(16, 16), nn.Dense(16, outputs)
        self.stock = nn.Mish()

    def construct(self, x):
        return self.last(self.stock(self.second(mish(self.first(x)))))

class Curved(ArrayRecipe):
    """A network with the layer of the guide."""

    standardize: bool = False

    def network(self, shape, outputs):
        return Network(shape[0], outputs)
'''


@pytest.fixture
def installed(install):
    def installed(source=SOURCE):
        entry_points = {"kernels": {"mish": "zoo_mish:MishKernels"}, "recipes": {"curved": "zoo_curved:Curved"}}
        install("zoo-mish", entry_points, {"mish.c": source, "zoo_mish.py": MODULE, "zoo_curved.py": RECIPE})
        return importlib.import_module("zoo_mish")

    yield installed
    for table, key in ((GROUPS, "mish"), (OPERATIONS, "zoo_mish.mish"), (BY_CELL, nn.Mish), (BY_PRIMITIVE, "Mish")):
        table.pop(key, None)


def mish(x):
    return x * np.tanh(np.logaddexp(x, 0))


class WithSlope(nn.Cell):
    def __init__(self, cell):
        super().__init__()
        self.both = mindspore.value_and_grad(cell)

    def construct(self, x):
        return self.both(x)


def test_the_kernel_in_the_guide_gives_the_formula_in_a_graph_and_out_of_one(installed):
    module, x = installed(), 30 * np.random.default_rng(0).standard_normal((7, 43, 37), np.float32)
    exact = x.astype(float)
    assert kernels.fused("mish") and zoo_core.check("mish").failures == {}
    kernels.convert(cell := nn.Mish())
    for as_it_goes, stock, tolerance in [(False, (), 1e-5), (True, (), 1e-5), (True, ["mish"], 1e-3)]:
        with eager(as_it_goes), stock_operators(stock):
            y, slope = Compiled(WithSlope(cell))(x)
        np.testing.assert_allclose(y, mish(exact), atol=tolerance)
        np.testing.assert_allclose(slope, (mish(exact + 1e-6) - mish(exact - 1e-6)) / 2e-6, atol=tolerance)
    np.testing.assert_allclose(BY_PRIMITIVE["Mish"].primitives["Mish"](Tensor(x)).asnumpy(), mish(exact), atol=1e-5)
    with pytest.raises(ValueError, match="takes tensors like"):
        module.forward(Tensor(np.int32([[1]])))


@pytest.mark.end_to_end
def test_the_layer_in_the_guide_is_trained_served_and_exported(installed, monkeypatch):
    x = np.random.default_rng(0).standard_normal((400, 2), np.float32)
    labels = x[:, 0] * x[:, 1] > 0  # which no linear network learns
    np.savez("train.npz", x=x, y=labels)
    with monkeypatch.context() as patch:
        patch.setattr(installed(), "ops", None)  # so that the fallback would fail
        zoo_core.train("curved", data="train.npz", out="run", steps=100, lr=0.02, evaluate=False)
        model = zoo_core.load("run")
        answers = model.predict(list(x))

    hidden, weights = x.astype(float), last_tensors("run")
    for layer in ("first", "second"):
        hidden = mish(hidden @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"])
    logits = hidden @ weights["last.weight"].T + weights["last.bias"]
    assert np.mean(logits.argmax(1) == labels) > 0.9
    shares = [list(answer["probabilities"].values()) for answer in answers]
    np.testing.assert_allclose(shares, softmax(logits, 1), atol=1e-5)

    model.export("onnx", "model.onnx")
    assert Counter(node.op_type for node in onnx.load("model.onnx").graph.node)["Mish"] == 2
    session = onnxruntime.InferenceSession("model.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: x})[0], logits, atol=1e-4)

    zoo_core.load("run").export("mindir", "model.mindir")
    from_file = nn.GraphCell(mindspore.load("model.mindir"))(Tensor(x))
    np.testing.assert_allclose(from_file.asnumpy(), logits, atol=5e-3)  # MindSpore's tanh is off by 1e-4


def test_source_that_does_not_compile_is_named_and_the_fallback_runs(installed, capsys):
    module = installed(SOURCE.replace("sigmoid", "sigmoid +"))
    assert module.mish(Tensor(np.float32([[0, 50]]))).asnumpy().tolist() == [[0, 50]]
    assert "'mish' are missing" in capsys.readouterr().err and kernels.fused("dense")
    assert "mish.c" in zoo_core.check("mish").failures["builds"]


def test_a_c_function_with_other_arguments_is_not_run(installed):
    module = installed(SOURCE.replace("Floats x, Floats y)", "Floats x, Floats y, Floats more)"))
    with pytest.raises(TypeError, match="another number of tensors"):
        module.mish(Tensor(np.float32([[1]])))


def test_two_groups_cannot_share_a_name():
    with pytest.raises(ValueError, match="Rename one"):

        class Mine(kernels.Group):
            name, sources = "dense", ("mine.c",)


class Squares(nn.Cell):
    def __init__(self, start):
        super().__init__()
        self.table = Embedding(*start.shape, lambda shape: Tensor(start), sparse=True)

    def construct(self, batch):
        return {"squares": (self.table(batch["ids"]) ** 2).sum() / 2}

    def term_weights(self, batch):
        return {"squares": 1}


class UnitNorm(WrapCell):
    def build(self, weights):
        return ToUnitNorm()


class ToUnitNorm(Rescaling):
    def transform(self, gradients):
        return (gradients[0] / (gradients[0] ** 2).sum().sqrt(),)

    def factors(self, squares):
        return squares().sum() ** -0.5


@pytest.mark.parametrize("stock", [(), ["lion"]])
def test_an_outside_optimizer_and_clipper_keep_the_fused_update_and_sparse_tables(stock):
    from zoo_plato.lion import Lion

    rng = np.random.default_rng(0)
    weight, mean = rng.standard_normal((40, 19), np.float32), 0
    loss = Squares(weight.copy())
    with eager(), stock_operators(stock):
        step = TrainStep(loss, loss, Lion(weight_decay=0.5), {"unit": UnitNorm()})
        assert (loss.table.collector is None) == bool(stock)
        for number, ids in enumerate(rng.integers(40, size=(3, 9), dtype=np.int32)):
            step([Batch({"ids": ids}, np.arange(1))], 0.1, number)
            gradient = weight * np.bincount(ids, minlength=40)[:, None]
            gradient /= np.linalg.norm(gradient)
            weight = weight * 0.95 - 0.1 * np.sign(0.9 * mean + 0.1 * gradient)
            mean = 0.99 * mean + 0.01 * gradient
    np.testing.assert_allclose(loss.table.weight.asnumpy(), weight, atol=1e-6)
    np.testing.assert_allclose(step.state["optimizer/mean/table.weight"].asnumpy(), mean, atol=1e-8)
