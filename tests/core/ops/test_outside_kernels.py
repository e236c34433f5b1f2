"""What a package can add to the kernels through public names."""

import importlib
import sys

import mindspore
import numpy as np
import pytest
from mindspore import Tensor, nn

import zoo_core
from helpers import ROOT, write_distribution
from zoo_core import Batch, Compiled, Rescaling, WrapCell, kernels, stock_operators
from zoo_core.ops.library import GROUPS
from zoo_core.runtime.compiled import eager
from zoo_core.training.step.step import TrainStep
from zoo_models import Embedding

GUIDE = (ROOT / "docs/kernels.md").read_text("utf-8")
SOURCE, MODULE = (GUIDE.split(f"```{language}\n")[1].split("```")[0] for language in ("c", "python"))


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source=SOURCE, name="swish"):
        (tmp_path / "swish.c").write_text(source)
        (tmp_path / "zoo_swish.py").write_text(MODULE)
        write_distribution(tmp_path, "zoo-swish", {"kernels": {name: "zoo_swish:SwishKernels"}})
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("zoo_swish")

    yield install
    GROUPS.pop("swish", None)
    sys.modules.pop("zoo_swish", None)


class WithSlope(nn.Cell):
    def __init__(self, cell):
        super().__init__()
        self.both = mindspore.value_and_grad(cell)

    def construct(self, x):
        return self.both(x)


def test_the_kernel_in_the_guide_gives_the_formula_in_a_graph_and_out_of_one(install, capsys):
    module, x = install(), np.random.default_rng(0).standard_normal((301, 37), np.float32)
    gate = 1 / (1 + np.exp(-x))
    assert kernels.fused("swish") and zoo_core.check("swish").failures == {}
    for as_it_goes, stock in [(False, ()), (True, ()), (True, ["swish"])]:
        with eager(as_it_goes), stock_operators(stock):
            y, slope = Compiled(WithSlope(module.Swish()))(x)
        np.testing.assert_allclose(y, x * gate, atol=1e-5)
        np.testing.assert_allclose(slope, gate + x * gate * (1 - gate), atol=1e-5)
    with pytest.raises(ValueError, match="takes tensors like"):
        module.swish(Tensor(np.int32([[1]])))


def test_source_that_does_not_compile_is_named_and_the_fallback_runs(install, capsys):
    module = install(SOURCE.replace("sigmoid", "sigmoid +"), name="swish")
    assert module.Swish()(Tensor(np.float32([[0, 50]]))).asnumpy().tolist() == [[0, 50]]
    assert "'swish' are missing" in capsys.readouterr().err and kernels.fused("dense")
    assert "swish.c" in zoo_core.check("swish").failures["builds"]


def test_a_c_function_with_other_arguments_is_not_run(install):
    module = install(SOURCE.replace("Floats x, Floats y)", "Floats x, Floats y, Floats more)"))
    with pytest.raises(TypeError, match="another number of tensors"):
        module.Swish()(Tensor(np.float32([[1]])))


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
