"""An error in a plugin's cell names the cell, the line and what to change."""

import re

import pytest

import zoo_core

SOURCE = '''
from mindspore import nn, ops
import numpy as np
from zoo_arrays import ArrayRecipe

class Block(nn.Cell):
    def __init__(self, inputs):
        super().__init__()
        self.mix = nn.Dense(inputs, 2)

    def construct(self, x):
        return self.mix(x)

class Guarded(Block):
    def construct(self, x):
        try:
            return self.mix(x)
        finally:
            pass

class Misfit(ArrayRecipe):
    """Its layer is too wide."""

    def sample(self):
        return np.eye(4)[np.arange(40) % 4], np.arange(40) % 2

    def network(self, shape, outputs):
        return nn.SequentialCell(nn.Tanh(), Block(5))

class Uncompilable(Misfit):
    """It has a statement that a graph cannot hold."""

    def network(self, shape, outputs):
        return nn.SequentialCell(nn.Tanh(), Guarded(4))

class Slope(Block):
    def construct(self, x):
        return self.mix(x) + ops.grad(self.mix)(x)[:, :2]

class SecondDerivative(Misfit):
    """Its output holds a gradient."""

    def network(self, shape, outputs):
        return Slope(4)

class Nested(Misfit):
    """Its output holds the gradient of a cell around a converted one."""

    def network(self, shape, outputs):
        network = Slope(4)
        network.mix = Block(4)
        return network

class KeptStock(Misfit):
    """It is mended as the error says."""

    def network(self, shape, outputs):
        network = Slope(4)
        network.keeps_stock_cells = True
        return network

class Whole(Block):
    def construct(self, x):
        return ops.MatMul(transpose_b=True)(x.int(), self.mix.weight)

class Mixed(Misfit):
    """It multiplies integers by floats."""

    def network(self, shape, outputs):
        return Whole(4)

class Forgetful(Block):
    def construct(self, x):
        return self.mix(x) * self.size

class Unnamed(Misfit):
    """It reads an attribute that it never set."""

    def network(self, shape, outputs):
        return Forgetful(4)
'''


@pytest.fixture(autouse=True)
def faulty(install):
    recipes = {
        name.lower(): f"zoo_faulty:{name}" for name in re.findall(r"class (\w+)\((?:Misfit|ArrayRecipe)", SOURCE)
    }
    install("zoo-faulty", {"recipes": recipes}, {"zoo_faulty.py": SOURCE})


@pytest.mark.parametrize("mode", ["graph", "pynative"])
def test_a_wrong_size(mode, zoo):
    done = zoo("train", "misfit", "--batch-size", 8, "--set", f"train.mode={mode}")
    words = "1.mix (Dense)", "[8, 4]", "zoo_faulty.py, line 12: `return self.mix(x)`", "Make its sizes fit"
    assert done.status == 1 and [word for word in words if word not in done.err] == []


def test_code_that_cannot_be_compiled(zoo):
    done = zoo("train", "uncompilable")
    assert (
        done.status == 1
        and "The cell Guarded" in done.err
        and "`try:`" in done.err
        and "train.mode=pynative" in done.err
    )
    assert zoo("train", "uncompilable", "--steps", 1, "--set", "train.mode=pynative").status == 0


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["secondderivative", "nested"])
def test_a_gradient_of_a_gradient_trains_with_either_remedy(recipe, zoo):
    short = "--steps", 1, "--no-eval"
    done = zoo("train", recipe, *short)
    assert done.status == 1 and "keeps_stock_cells = True" in done.err and "train.convert=false" in done.err, done.err
    assert zoo("train", recipe, *short, "--set", "train.convert=false").status == 0
    assert zoo("train", "keptstock", *short).status == 0


@pytest.mark.end_to_end
@pytest.mark.parametrize(("recipe", "remedy"), [("mixed", "Cast its inputs"), ("unnamed", "Define that name")])
def test_the_remedy_fits_the_fault(recipe, remedy, zoo):
    assert remedy in zoo("train", recipe).err


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("recipe", "option"),
    [("uncompilable", "train.mode=pynative"), pytest.param("nested", "train.convert=false", marks=pytest.mark.slow)],
)
def test_zoo_check_takes_the_option_that_it_recommends(recipe, option, zoo):
    assert f"--set {option}" in zoo_core.check(recipe, only=["learns"]).failures["learns"]
    assert zoo("check", recipe, "--set", option, "--json").json["failures"] == {}
    assert zoo("check", recipe, "--set", "train.mod=pynative").refused("train.mode")


def test_a_gradient_of_a_gradient_is_refused_operator_by_operator_too(zoo):
    short = "--steps", 1, "--no-eval", "--set", "train.mode=pynative"
    done = zoo("train", "nested", *short)
    assert done.status == 1 and "train.convert=false" in done.err
    assert zoo("train", "nested", *short, "--set", "train.convert=false").status == 0
