"""A replayed cell gives what it gives operator by operator, whatever it does."""

import numpy as np
import pytest
from mindspore import Parameter, Tensor, float32, nn, ops

from zoo_core import Compiled
from zoo_core.ops import replay
from zoo_core.ops.prepacked import PrepackedWeights
from zoo_core.runtime.compiled import eager
from zoo_models.nn.layers import Dense, Gelu, LayerNorm


class Network(nn.Cell):
    def __init__(self, ending):
        super().__init__()
        self.body = nn.SequentialCell(Dense(8, 20), Gelu(), Dense(20, 8), LayerNorm(8, 1e-5))
        self.calls, self.ending = Parameter(Tensor(0, float32), requires_grad=False), ending

    def construct(self, x):
        return self.ending(self, x, self.body(x))


def in_place(cell, x, y):
    y[0] = 5
    return y


def counting(cell, x, y):
    ops.assign_add(cell.calls, Tensor(1, float32))
    return y + cell.calls


TRACED = {
    "arithmetic": lambda cell, x, y: (2 - x) * y + ops.add(x, y) * 0.1,
    "movement": lambda cell, x, y: ops.stack((x, y), 1).reshape(-1, 4)[::2, None, 1:],
    "several outputs": lambda cell, x, y: {"both": (ops.concat((x, y), 1), None), "input": x, "again": x},
    "of image networks": lambda cell, x, y: (
        ops.expand_dims(ops.Pad(((0, 0), (1, 2)))(ops.bias_add(y, cell.body[3].weight)), -1).mean((1, 2))
        + ops.mean(y, 0, True)[:, 0]
    ),
    "of pooling": lambda cell, x, y: ops.BatchMatMul()(
        ops.cast(ops.Equal()(x, x * x), float32).reshape(-1, 2, 4),
        ops.stop_gradient(y / ops.Sqrt()(ops.Maximum()((y * y).sum(1, keepdims=True), 1.0))).reshape(-1, 4, 2),
    ),
    "an outer product": lambda cell, x, y: ops.MatMul()(y.reshape(-1, 1), ops.ones((1, 3), float32)),
    "constants": lambda cell, x, y: ops.gather(y, ops.arange(x.shape[0]), 0) + ops.ones(x.shape, float32),
}
NOT_TRACED = {
    "a branch on values": lambda cell, x, y: y if x[0, 0] > 0 else -y,
    "a comparison": lambda cell, x, y: y * (x == 0),
    "a test of the type": lambda cell, x, y: y if isinstance(y, Tensor) else y[:1],
    "numpy": lambda cell, x, y: Tensor(np.asarray(y) * 2),
    "another operator": lambda cell, x, y: ops.cumsum(y, 0),
    "a write in place": in_place,
    "state": counting,
}


def both_ways(ending):
    network = Network(ending).set_train(False)
    rng = np.random.default_rng(0)
    inputs = [np.rint(rng.standard_normal((rows, 8), np.float32)) for rows in (3, 3, 3, 5, 3, 3)]
    with eager():
        expected = [Compiled(network)(x) for x in inputs]
    network.calls.set_data(Tensor(0, float32))
    replayer = replay.Replayer(PrepackedWeights(network, "float32"))
    with replayer.active():
        np.testing.assert_equal([Compiled(network)(x) for x in inputs], expected)
    return network, replayer


@pytest.mark.parametrize("name", TRACED)
def test_a_cell_of_kernels_and_simple_operators_is_replayed_whole(name):
    assert both_ways(TRACED[name])[1].untraceable == {}


@pytest.mark.parametrize("name", NOT_TRACED)
def test_any_other_cell_runs_as_usual_around_its_replayed_parts(name):
    network, replayer = both_ways(NOT_TRACED[name])
    assert list(replayer.untraceable) == [network]
    assert network.body in {key[0] for key in replayer._replays}


def test_only_so_many_shapes_are_kept(monkeypatch):
    monkeypatch.setattr(replay, "_MOST_PROGRAMS", 1)
    assert len(both_ways(TRACED["arithmetic"])[1]._replays) == 1
