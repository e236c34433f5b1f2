"""Converted cells against the stock cells that they were, in outputs and gradients, over odd shapes."""

import copy

import mindspore
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from mindspore import Tensor, nn

from zoo_core import Compiled, kernels, stock_operators
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.dropout import DropoutKey
from zoo_core.runtime.compiled import eager

small, sides, channels = st.integers(1, 3), st.integers(1, 13), st.integers(1, 19)
pairs = st.tuples(small, small)
modes = st.sampled_from(["same", "valid", "pad"])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


class Differentiated(nn.Cell):
    def __init__(self, cell, positions):
        super().__init__()
        self.cell = cell
        self.both = mindspore.value_and_grad(self.objective, positions, cell.trainable_params(), has_aux=True)

    def objective(self, x):
        y = self.cell(x)
        return (y * mindspore.ops.arange(y.size, dtype=y.dtype).sin().reshape(y.shape)).sum(), y

    def construct(self, x):
        return self.both(x)


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple) else [value]


def outcome(cell, x, compiled=False):
    with eager(not compiled):
        (_, y), gradients = Compiled(Differentiated(cell, 0 if x.dtype == np.float32 else None))(x)
    return [y, *leaves(gradients), *(weight.asnumpy() for weight in cell.get_parameters())]


def check(cell, x, tolerance=2e-5, training=True, compiled=False):
    for weight in cell.trainable_params():
        weight.set_data(Tensor(normal(*weight.shape) / np.float32(np.sqrt(weight.size / weight.shape[0]))))
    ours = copy.deepcopy(cell.set_train(training))
    kernels.convert(ours)
    assert any(isinstance(inner, Converted) for _, inner in ours.cells_and_names()) and isinstance(ours, type(cell))
    # The stock LayerNorm has a gradient only in a graph.
    stock = outcome(cell, x, any(isinstance(inner, nn.LayerNorm) for _, inner in cell.cells_and_names()))
    for number, (found, expected) in enumerate(zip(outcome(ours, x, compiled), stock, strict=True)):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, 0, tolerance * max(np.abs(expected).max(), 1), err_msg=f"{number}")


@settings(max_examples=50)
@given(
    small, sides, sides, st.tuples(st.integers(1, 7), small), pairs, pairs, modes, small, small, channels, st.booleans()
)
@example(5, 11, 9, (3, 3), (1, 1), (1, 1), "same", 1, 17, 19, True)  # Winograd
@example(3, 70, 66, (3, 3), (1, 1), (1, 1), "same", 1, 16, 16, False)
@example(70, 8, 8, (3, 3), (1, 1), (1, 1), "same", 1, 16, 64, False)
@example(3, 9, 21, (5, 3), (2, 2), (1, 2), "pad", 35, 1, 1, True)  # depthwise
@example(3, 90, 85, (7, 3), (2, 2), (1, 1), "pad", 2, 3, 5, True)  # several blocks in a map
@example(9, 45, 41, (1, 1), (1, 1), (1, 1), "same", 2, 5, 7, False)
@example(9, 5, 4, (1, 1), (1, 1), (1, 1), "valid", 2, 5, 7, False)
def test_conv2d(images, height, width, kernel, stride, dilation, mode, groups, inputs, outputs, bias):
    padding = (2, 1, 0, 3) if mode == "pad" else 0
    reach = (np.array(kernel) - 1) * dilation + 1
    assume(mode == "same" or all(reach <= np.array([height, width]) + 3 * (mode == "pad")))
    cell = nn.Conv2d(inputs * groups, outputs * groups, kernel, stride, mode, padding, dilation, groups, bias)
    check(cell, normal(images, inputs * groups, height, width), 5e-5)


@settings(max_examples=10)
@given(small, st.integers(9, 40), small, small, small, modes, small, small, small)
def test_conv1d(rows, length, kernel, stride, dilation, mode, groups, inputs, outputs):
    cell = nn.Conv1d(
        inputs * groups, outputs * groups, kernel, stride, mode, 2 * (mode == "pad"), dilation, groups, True
    )
    check(cell, normal(rows, inputs * groups, length))


@pytest.mark.parametrize("kind", [nn.MaxPool2d, nn.AvgPool2d, nn.MaxPool1d, nn.AvgPool1d])
@settings(max_examples=15)
@given(channels, st.integers(5, 19), st.integers(2, 3), small, modes, st.booleans())
def test_pools(kind, count, side, kernel, stride, mode, other_way):
    assume(not (kind is nn.AvgPool1d and mode == "same"))
    more = {"padding": 1} if mode == "pad" else {}
    if mode == "pad" and other_way:
        more |= {"ceil_mode": True, "dilation": 2} if "Max" in kind.__name__ else {"count_include_pad": False}
    shape = (2, count, side, side + 1) if "2d" in kind.__name__ else (2, count, side)
    check(kind(kernel, stride, mode, **more), normal(*shape).round())


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(7, 5), (3, 5, 19), (4, 5, 1, 1), (3, 70, 9, 23)])
def test_batch_norm(shape, training):
    cell = (nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(shape[1], 1e-3, 0.7)
    check(cell, 2 + 3 * normal(*shape), training=training)


@pytest.mark.parametrize(
    "cell",
    [
        nn.Dense(21, 5, activation="relu"), nn.Dense(21, 33, has_bias=False), nn.LayerNorm((21,)),
        nn.LayerNorm((6, 21), 2, 2), nn.AdaptiveAvgPool2d((2, 7)), nn.AdaptiveAvgPool2d(4), nn.ReLU(), nn.ReLU6(),
        nn.LeakyReLU(0.1), nn.GELU(), nn.GELU(False), nn.Tanh(), nn.Sigmoid(), nn.SiLU(), nn.HSigmoid(), nn.HSwish(),
        nn.Softmax(), nn.Softmax(1),
    ],
    ids=lambda cell: type(cell).__name__,
)  # fmt: skip
def test_the_other_cells(cell):
    check(cell, 3 * normal(2, 3, 6, 21), 2e-4 if isinstance(cell, nn.Tanh | nn.GELU) else 2e-5)  # the stock tanh is off


def test_an_embedding():
    check(nn.Embedding(7, 19, padding_idx=0), np.random.default_rng(0).integers(7, size=(3, 5)))


class Residual(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(4, 4, 3, has_bias=True), nn.BatchNorm2d(4), nn.ReLU()
        self.pool, self.head = (
            nn.MaxPool2d(3, 2, "same"),
            nn.SequentialCell(nn.Dense(3, 2), nn.LayerNorm((2,), epsilon=0.1)),
        )

    def construct(self, x):
        y = self.norm(self.conv(x))
        y += x
        y = self.conv(self.relu(y))
        y += x
        return self.head(self.pool(y))


@pytest.mark.parametrize("compiled", [False, True])
def test_outputs_may_be_changed_in_place(compiled):
    check(Residual(), normal(3, 4, 5, 6), compiled=compiled)


class OwnDropout(nn.Dropout):
    def __init__(self):
        super().__init__(p=0.25)


class Twice(nn.Cell):
    def __init__(self):
        super().__init__()
        self.drop, self.channels = OwnDropout(), nn.Dropout2d(0.5)

    def construct(self, x):
        return mindspore.ops.stack([self.drop(x), self.drop(x), self.channels(x)])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.end_to_end
def test_dropout_is_keyed_and_each_call_has_its_own_mask(compiled):
    kernels.convert(cell := Twice().set_train())
    key, x, found = DropoutKey(cell), np.ones((20, 20, 5, 5), np.float32), []
    for number, groups in ((1, ()), (2, ()), (1, ("all",))):
        key.set(number)
        with eager(not compiled), stock_operators(groups):
            (_, y), (dx, _) = Compiled(Differentiated(cell, 0))(x)
        np.testing.assert_allclose(dx, (y * np.sin(np.arange(y.size)).reshape(y.shape)).sum(0), atol=1e-3)
        found.append(y)
    np.testing.assert_allclose(found[0], found[2], 1e-6)
    first, second, planes = found[0] == 0
    assert (first.mean(), (first & second).mean()) == pytest.approx((1 / 4, 1 / 16), abs=0.015)
    assert (first & (found[1][0] == 0)).mean() == pytest.approx(1 / 16, abs=0.015)
    assert (planes.all((2, 3)) == planes.any((2, 3))).all() and planes.mean() == pytest.approx(0.5, abs=0.08)


def changed(cell, **attributes):
    for name, value in attributes.items():
        setattr(cell, name, value)
    return cell


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "cell",
    [
        changed(nn.BatchNorm2d(4), eps=0.5, momentum=0.7),
        changed(nn.BatchNorm2d(4), bn_infer=mindspore.ops.BatchNorm(epsilon=0.5)),
        changed(nn.LayerNorm((9,)), epsilon=0.5),
        changed(nn.Conv2d(4, 4, 3, 2, "pad", 1), stride=(1, 1), dilation=(2, 2), padding=2),
        changed(nn.Conv2d(4, 4, 3), pad_mode="valid", group=2),
        changed(nn.MaxPool2d(3, 2), stride=1, pad_mode="SAME"),
        changed(nn.MaxPool2d(3, 2, "pad", 1), kernel_size=2),
        changed(nn.AvgPool2d(3, 2, "same"), kernel_size=2, pad_mode="VALID"),
    ],
    ids=lambda cell: type(cell).__name__,
)
def test_an_attribute_that_the_stock_cell_ignores_is_ignored(cell, training):
    check(cell, normal(3, 4, 8, 9), training=training)


@pytest.mark.parametrize(("built", "later", "dropped"), [(0.25, 0.75, 0.25), (0.25, 0, 0)])
def test_dropout_keeps_the_rate_of_its_operator_unless_it_is_turned_off(built, later, dropped):
    kernels.convert(cell := changed(nn.Dropout(p=built), p=later).set_train())
    DropoutKey(cell).set(1)
    assert (cell(Tensor(np.ones(10_000, np.float32))).asnumpy() == 0).mean() == pytest.approx(dropped, abs=0.02)


@pytest.mark.parametrize(
    "cell",
    [
        changed(nn.ReLU(), relu=mindspore.ops.ReLU6()),
        changed(nn.Tanh(), tanh=nn.Softsign()),
        changed(nn.Dense(9, 9), matmul=mindspore.ops.MatMul()),
        changed(nn.AvgPool1d(3, 2), kernel_size=(1, 9)),
    ],
    ids=lambda cell: type(cell).__name__,
)
def test_a_cell_whose_operator_was_replaced_computes_as_before(cell):
    x = Tensor(9 * normal(3, 4, 9))
    before = cell(x).asnumpy()
    kernels.convert(cell)
    np.testing.assert_array_equal(cell(x).asnumpy(), before)
