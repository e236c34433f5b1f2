"""An error in a plugin's cell names the cell, the line and what to change."""

import pytest

SOURCE = '''
from mindspore import nn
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
        return np.eye(40, 4), np.arange(40) % 2

    def network(self, shape, outputs):
        return nn.SequentialCell(nn.Tanh(), Block(5))

class Uncompilable(Misfit):
    """It has a statement that a graph cannot hold."""

    def network(self, shape, outputs):
        return nn.SequentialCell(nn.Tanh(), Guarded(4))
'''


@pytest.fixture(autouse=True)
def faulty(install):
    recipes = {name.lower(): f"zoo_faulty:{name}" for name in ("Misfit", "Uncompilable")}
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
