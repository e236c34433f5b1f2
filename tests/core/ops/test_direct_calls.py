"""An operation with `in_graphs` stands in for an operator wherever a converted network calls it in a graph.

The operation here gives other values than its operators, so that the results tell which one ran.
"""

import numpy as np
import pytest
from mindspore import nn, ops

from zoo_core import Compiled, kernels, stock_operators
from zoo_core.ops import operation
from zoo_core.ops.direct_calls import _standing_in
from zoo_core.runtime.graph_keys import graph_key

X = np.ones((1, 1, 2, 2), np.float32)


def response_norm(x, *, depth_radius, **_):
    return NotImplemented if depth_radius == 1 else plus(x, 10.0 * depth_radius)


def product(x, axis, keep_dims):
    return plus(x, 100.0 + len(axis)) if keep_dims else NotImplemented


def plus(x, amount=0.5):
    return x + amount


@pytest.fixture(autouse=True)
def record(monkeypatch):
    monkeypatch.setattr(operation, "OPERATIONS", dict(operation.OPERATIONS))
    primitives = {"LRN": response_norm, "ReduceProd": product}
    yield kernels.operation("dense", fallback=plus, primitives=primitives, in_graphs=True)(plus)
    for name in primitives:
        del operation.BY_PRIMITIVE[name]


class Calls(nn.Cell):
    def __init__(self):
        super().__init__()
        self.held, self.declined = ops.LRN(2, alpha=0.0), ops.LRN(1, alpha=0.0)
        self.newer, self.newer_declined = ops.ReduceProd(True), ops.ReduceProd()

    def construct(self, x):
        held = self.held(x), self.declined(x), self.newer(x), self.newer(x, (2, 3)), self.newer_declined(x, 3)
        return held + (ops.LRN(depth_radius=3, alpha=0.0)(x), ops.ReduceProd()(x, 1), ops.lrn(x, 4, alpha=0.0))  # noqa: RUF005


class Both(nn.Cell):
    def __init__(self):
        super().__init__()
        self.converted, self.kept = Calls(), Calls()
        self.kept.keeps_stock_cells = True

    def construct(self, x):
        return self.converted(x) + self.kept(x)


def converted(cell):
    kernels.convert(cell)
    return cell


def results(cell):
    return [float(each.max()) for each in Compiled(cell)(X)]


@pytest.mark.end_to_end
def test_operators_that_are_held_built_or_inside_a_function_reach_the_record():
    assert results(converted(Calls())) == [21, 1, 101, 103, 1, 31, 1, 41]
    assert results(Calls()) == [1] * 8
    with stock_operators(["dense"]):
        assert results(converted(Calls())) == [1] * 8


@pytest.mark.end_to_end
def test_a_cell_that_keeps_its_stock_cells_keeps_its_operators():
    found = results(converted(Both()))
    assert found[:5] == [21, 1, 101, 103, 1] and found[8:] == [1] * 8


def test_the_key_of_a_graph_holds_the_functions_that_stand_in(monkeypatch):
    cell = converted(Calls())

    def key():
        with _standing_in(cell):
            return graph_key(cell, [X])

    before = key()
    assert key() == before
    monkeypatch.setitem(operation.BY_PRIMITIVE["LRN"].primitives, "LRN", product)
    assert key() != before


def test_an_operation_takes_its_arguments_by_name_too(record):
    class ByName(nn.Cell):
        def construct(self, x):
            return record(x, amount=2.0), record(amount=3.0, x=x), record(x=x)

    assert results(ByName()) == [3, 4, 1.5]
    assert [each.max() for each in Compiled(ByName(), as_graph=False)(X)] == [3, 4, 1.5]
    with pytest.raises(TypeError, match="count"):
        record(X, count=2)
