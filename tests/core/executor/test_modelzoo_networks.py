"""Networks in the styles of ModelZoo run as programs, and give what plain MindSpore gives."""

import copy

import numpy as np
import pytest
from mindspore import Tensor

import zoo_core
from modelzoo_networks import SHAPES
from zoo_core.executor.executor import Executor
from zoo_core.executor.weights import PrepackedWeights

pytestmark = pytest.mark.end_to_end
LEFT_TO_MINDSPORE = {"Generator": {"DepthToSpace"}, "ResNet3d": {"MaxPool3D", "Conv3DTranspose"}}


@pytest.mark.parametrize("network", SHAPES)
def test_it_runs_as_a_program(network):
    stock, rng = network().set_train(False), np.random.default_rng(0)
    zoo_core.kernels.convert(cell := copy.deepcopy(stock))
    executor = Executor(PrepackedWeights(cell, "float32"))
    for shape in SHAPES[network] * 3:
        x = rng.standard_normal((2, *shape), np.float32)
        with executor.active():
            found = zoo_core.Compiled(cell)(x)
        np.testing.assert_allclose(found, stock(Tensor(x)).asnumpy(), 2e-4, 2e-4)
    assert executor.obstacles == []
    assert {slow.what for slow in executor.stock_operators} == LEFT_TO_MINDSPORE.get(network.__name__, set())
