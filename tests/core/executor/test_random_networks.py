"""Random networks give what plain MindSpore gives, while their inputs and shapes keep changing."""

import ctypes
import gc
import sys

import mindspore
import numpy as np
import psutil
import pytest
from mindspore import Tensor, nn, ops
from mindspore.graph.api import _pynative_executor

import zoo_core
from random_networks import ENTRY_POINTS, WIDTH, Attending, RandomNetwork, RandomRecipe, plan_of, unknown_to_zoo
from serving_helpers import served
from zoo_core.checks import suite
from zoo_core.executor.executor import Executor
from zoo_core.executor.weights import PrepackedWeights
from zoo_core.runtime.parameters import parameters_of


def twins(seed):
    """Returns a plain network, and a converted one with the same weights."""
    mindspore.set_seed(seed)
    plain, converted = (RandomNetwork(seed).set_train(False) for _ in range(2))
    for path, weight in parameters_of(plain).items():
        parameters_of(converted)[path].set_data(Tensor(weight.asnumpy().copy()))
    zoo_core.kernels.convert(converted)
    return plain, converted


def tier_of(seed):
    return [] if seed < 2 else [pytest.mark.end_to_end] if seed < 20 else [pytest.mark.slow]


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=tier_of(seed)) for seed in range(100)])
def test_the_executor_agrees_with_plain_mindspore(seed):
    rng, (plain, converted) = np.random.default_rng(seed), twins(seed)
    executor = Executor(PrepackedWeights(converted, "float32"))
    shapes = [(rng.integers(1, 3), rng.integers(1, 9), WIDTH) for _ in range(5)]
    for shape in [*shapes, *shapes[:3], *shapes[:3]]:
        x = rng.standard_normal(shape, np.float32)
        with executor.active():
            found = zoo_core.Compiled(converted)(x)
        np.testing.assert_allclose(found, plain(Tensor(x)).asnumpy(), 1e-3, 2e-4, err_msg=f"{plain.plan} on {shape}")
    assert bool(executor.obstacles) == (seed % 2 == 0), executor.obstacles


@pytest.fixture
def trained(install):
    install("zoo-random", ENTRY_POINTS)

    def train(seed):
        options = {"recipe.plan": seed, "recipe.standardize": False, "train.mode": "pynative"}
        return zoo_core.train("random-network", options=options, steps=2, evaluate=False, out=f"run-{seed}").run

    return train


@pytest.mark.end_to_end
@pytest.mark.parametrize("seed", [0, 2, 3])
def test_no_answer_of_a_loaded_model_comes_from_an_earlier_input(trained, seed):
    run, rng = trained(seed), np.random.default_rng(seed)
    model, plain = zoo_core.load(run), zoo_core.load(run, options={"train.convert": False}).network
    for count in (1, 1, 1, 3, 1, 3, 3, 2, 1):
        rows = rng.standard_normal((count, 6, WIDTH), np.float32)
        found = [list(answer["probabilities"].values()) for answer in model.predict(list(rows))]
        np.testing.assert_allclose(found, ops.softmax(plain(Tensor(rows)), 1).asnumpy(), atol=1e-4)


class MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "e", "f", "in_use", "g", "h"))


def bytes_in_use():
    _pynative_executor.clear_res()
    gc.collect()
    (mallinfo := ctypes.CDLL(None).mallinfo2).restype = MallocInfo
    found = mallinfo()
    return found.mapped + found.in_use + 64 * sys.getallocatedblocks()


# Each has attention and an operator that zoo does not know. The first runs as a program, and the second in Python.
LEAKED_ONCE = [
    next(seed for seed in range(first, 999, 2) if Attending in plan_of(seed)[0] and unknown_to_zoo in plan_of(seed)[1])
    for first in (1, 0)
]


@pytest.mark.end_to_end
@pytest.mark.parametrize("seed", LEAKED_ONCE)
def test_a_loaded_model_loses_no_memory(trained, seed):
    model, row, used = zoo_core.load(trained(seed)), np.ones((6, WIDTH), np.float32), []
    for calls in (200, 400):
        for number in range(calls):
            model.predict([row * number])
        used.append(bytes_in_use())
    assert (used[1] - used[0]) / 400 < 100  # a single operator on MindSpore's usual path loses 160 bytes


@pytest.mark.slow
@pytest.mark.parametrize("seed", LEAKED_ONCE)
def test_a_server_has_level_memory_over_20000_requests(trained, seed):
    rng, sizes = np.random.default_rng(0), []
    with served(trained(seed)) as server:
        for _ in range(10):
            for _ in range(2000):
                rows = rng.standard_normal((rng.integers(1, 4), 6, WIDTH)).round(2).tolist()
                assert server.call("/predict", {"inputs": rows}).status == 200
            sizes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
    print(sizes)
    assert sizes[-1] - sizes[1] < 2


@pytest.mark.end_to_end
def test_zoo_check_names_what_is_slow_with_its_line(install, zoo, monkeypatch):
    install("zoo-random", ENTRY_POINTS)
    monkeypatch.setattr(RandomRecipe, "network", lambda self, shape, outputs: Summing(outputs))
    monkeypatch.setattr(suite, "CHECKS", {"reload": suite.CHECKS["reload"]})
    (slow,) = zoo("check", "random-network", "--json").json["slow"]
    assert slow.startswith(f"CumSum runs on MindSpore's own operator, at {__file__}, line") and "ops.cumsum" in slow


class Summing(nn.Cell):
    def __init__(self, outputs):
        super().__init__()
        self.dense = nn.Dense(WIDTH, outputs)

    def construct(self, x):
        return self.dense(ops.cumsum(x, 1)[:, -1])
