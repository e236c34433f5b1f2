"""The records of activations, softmax, layer norm and embedding: their cells, primitives and ONNX forms."""

import copy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import mindspore
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mindspore import Tensor, mint, nn, ops
from scipy import special

import zoo_core
from zoo_core import Dropout, kernels, stock_operators
from zoo_core.config.settings import ExportOptions
from zoo_core.export.graphs import write_graph
from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.dropout import DropoutKey
from zoo_core.ops.layers.rectifier import prelu
from zoo_core.ops.layers.softmax import softmax
from zoo_core.ops.library import call
from zoo_core.ops.operation import BY_PRIMITIVE
from zoo_core.runtime.compiled import cells_run_by
from zoo_models import LayerNorm

shapes = st.lists(st.integers(1, 19), min_size=1, max_size=4).map(tuple)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def close(found, expected, tolerance=1e-5):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.asnumpy(), expected, 0, tolerance * max(np.abs(expected).max(), 1))


def with_gradients(function, dy, *inputs):
    y, back = mindspore.vjp(function, *map(Tensor, inputs))
    return y, *back(Tensor(dy))


def standard(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "erf": special.erf,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "gelu_sigmoid": lambda x: x * special.expit(1.702 * x),
    "sigmoid": special.expit,
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "silu": lambda x: x * special.expit(x),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}
X = 3 * normal(2, 3, 21)
SCALE, SHIFT, SLOPES = normal(21), normal(1, 21)[0], np.float32([0.5, -0.25, 2])


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


@pytest.mark.parametrize("stock", [(), ("all",)], ids=["kernel", "fallback"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_and_its_slope_follow_the_formula(name, stock):
    formula, x = ACTIVATIONS[name], np.float64(X)
    with stock_operators(stock):
        y, slope = with_gradients(lambda x: kernels.activate(name, x, kernels.dropout_mask(None)), np.ones_like(X), X)
    tolerance = 3e-4 if stock and name == "tanh" else 1e-5
    close(y, formula(x), tolerance)
    close(slope, (formula(x + 1e-6) - formula(x - 1e-6)) / 2e-6, tolerance)


@settings(max_examples=25)
@given(shapes, st.integers(-4, 3), st.booleans())
@example((7, 131, 37), 1, True)
@example((131, 131), 1, False)
def test_softmax_along_any_axis(shape, axis, logarithm):
    axis = axis % len(shape) - len(shape) * (axis < 0)
    x, dy = 100 + 9 * normal(*shape), normal(1, *shape)[0]
    y, dx = with_gradients(lambda x: softmax(x, axis, logarithm), dy, x)
    logs = special.log_softmax(x.astype(float), axis)
    shares = np.exp(logs)
    term = dy if logarithm else dy * shares
    close(y, logs if logarithm else shares)
    close(dx, term - shares * term.sum(axis, keepdims=True))


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_keeps_a_masked_place_at_zero_and_lets_a_nan_through(axis):
    x = np.float32([[0, -np.inf], [-np.inf, 0]])
    assert softmax(Tensor(x), axis, False).asnumpy().tolist() == [[1, 0], [0, 1]]
    assert softmax(Tensor(x), axis, True).asnumpy().tolist() == x.tolist()
    x[0, 0] = np.nan
    assert np.isnan(softmax(Tensor(x), axis, True).asnumpy()).sum() == 2


@settings(max_examples=25)
@given(shapes, st.booleans())
@example((9, 5, 21, 37), False)
@example((301, 131), False)
@example((301, 131), True)
def test_prelu(shape, shared):
    x, dy = normal(*shape).round(1), normal(1, *shape)[0]
    slopes = normal(1 if shared or len(shape) == 1 else shape[1])
    y, dx, dslopes = with_gradients(prelu, dy, x, slopes)
    slope = np.where(x > 0, 1, slopes.reshape(-1, *[1] * (len(shape) - 2)))
    parts = np.minimum(x.astype(float), 0) * dy
    close(y, x * slope)
    close(dx, dy * slope)
    close(dslopes, (parts if len(slopes) == 1 else parts.swapaxes(0, 1)).reshape(len(slopes), -1).sum(1), 1e-4)


def test_sizes_that_do_not_fit_never_reach_c():
    x, scale, off = Tensor(X), Tensor(SCALE), kernels.dropout_mask(None)
    for wrong in (
        lambda: prelu(x, scale),
        lambda: prelu(scale, scale),
        lambda: kernels.layer_norm(x, scale, Tensor(SLOPES), 1e-5),
        lambda: kernels.layer_norm(scale, x, x, 1e-5),
        lambda: kernels.add_layer_norm(x, scale, scale, 1e-5, Tensor(X[:1]), off),
    ):
        with pytest.raises(ValueError, match="The kernel"):
            wrong()


@pytest.mark.parametrize("scale_shape", [(21,), (3, 21), (2, 3, 21)])
def test_layer_norm_of_any_rank(scale_shape):
    dropout = Dropout(0.3).set_train()
    DropoutKey(dropout).set(1)

    def both(x, scale, shift, change):
        summed = kernels.add_layer_norm(x, scale, shift, 0.1, change, kernels.dropout_mask(dropout))
        return summed + kernels.layer_norm(x, scale, shift, 0.1)

    scale, shift, change = normal(*scale_shape), normal(1, *scale_shape)[0], normal(1, *X.shape)[0]
    found = with_gradients(both, X[::-1].copy(), X, scale, shift, change)
    axes, summed = tuple(range(-len(scale_shape), 0)), X + dropout(Tensor(change)).asnumpy()
    close(found[0], (standard(X, axes, 0.1) + standard(summed, axes, 0.1)) * scale + 2 * shift)
    with stock_operators():
        for ours, theirs in zip(found, with_gradients(both, X[::-1].copy(), X, scale, shift, change), strict=True):
            close(ours, theirs.asnumpy())


def test_the_forms_of_layer_norm_for_prediction_give_the_same_bits():
    names = []

    def with_both_forms(operator, inputs):
        outputs, alone = operator.run(inputs), np.empty_like(X)
        call(operator.predicts, *(each.asnumpy() for each in inputs), alone)
        np.testing.assert_array_equal(alone, outputs[0].asnumpy())
        names.append(operator.predicts)
        return outputs

    x, scale, shift = map(Tensor, (X, SCALE, SHIFT))
    with kernels_run_by(with_both_forms):
        kernels.layer_norm(x, scale, shift, 1e-5)
        kernels.add_layer_norm(x, scale, shift, 1e-5, Tensor(X * X), kernels.dropout_mask(None))
    assert len(set(names)) == 2


@pytest.mark.parametrize("shape", [(5,), (4, 5), (2, 3, 21)])
def test_log_sum_exp_of_any_rank(shape):
    x, dy = 50 * normal(*shape), normal(*shape[:-1])
    for stock in ((), ("all",)):
        with stock_operators(stock):
            y, dx = with_gradients(kernels.log_sum_exp, dy, x)
        close(y, special.logsumexp(x, -1))
        close(dx, special.softmax(x, -1) * np.asarray(dy)[..., None])


CELLS = [
    (nn.ELU(), elu),
    (nn.ELU(0.5), lambda x: elu(x, 0.5)),
    (mint.nn.ELU(2), lambda x: elu(x, 2)),
    (nn.LeakyReLU(3), lambda x: np.where(x > 0, x, 3 * x)),
    (nn.PReLU(3, SLOPES.tolist()), lambda x: np.where(x > 0, x, SLOPES[:, None] * x)),
    (mint.nn.PReLU(), lambda x: np.where(x > 0, x, x / 4)),
    (mint.nn.ReLU6(), lambda x: np.clip(x, 0, 6)),
    (nn.FastGelu(), ACTIVATIONS["gelu_sigmoid"]),
    (mint.nn.GELU(), ACTIVATIONS["gelu"]),
    (mint.nn.GELU("tanh"), ACTIVATIONS["gelu_tanh"]),
    (mint.nn.Tanh(), np.tanh),
    (mint.nn.Sigmoid(), special.expit),
    (mint.nn.SiLU(), ACTIVATIONS["silu"]),
    (nn.Softmax(1), lambda x: special.softmax(x, 1)),
    (nn.LogSoftmax(1), lambda x: special.log_softmax(x, 1)),
    (mint.nn.Softmax(), lambda x: special.softmax(x, 0)),
    (mint.nn.LogSoftmax(-1), lambda x: special.log_softmax(x, -1)),
    (mint.nn.LayerNorm(21), lambda x: standard(x, -1, 1e-5)),
    (mint.nn.LayerNorm((3, 21), 0.5, False), lambda x: standard(x, (1, 2), 0.5)),
]


def kernels_run_by(function):
    return cells_run_by(SimpleNamespace(kernel=function))


def kernels_called(function):
    names = []
    with kernels_run_by(lambda operator, inputs: names.append(operator.function) or operator.run(inputs)):
        return function(), names


@pytest.mark.parametrize(("cell", "formula"), CELLS, ids=lambda each: type(each).__name__)
def test_a_converted_cell_runs_one_kernel_and_works_without_it(cell, formula):
    kernels.convert(cell := copy.deepcopy(cell))
    assert len(kernels_called(lambda: cell(Tensor(X)))[1]) == 1
    x, dy = np.float64(X), normal(1, *X.shape)[0]
    along = (formula(x + 1e-6 * dy[::-1]) - formula(x - 1e-6 * dy[::-1])) / 2e-6
    for stock in ((), ("all",)):
        with stock_operators(stock):
            y, dx = with_gradients(cell, dy, X)
        close(y, formula(x), 1e-4 if stock else 1e-5)
        assert (dx.asnumpy() * dy[::-1]).sum() == pytest.approx((along * dy).sum(), abs=2e-3)


def test_a_cell_that_works_in_place_is_left_alone():
    kernels.convert(cells := nn.SequentialCell(mint.nn.SiLU(inplace=True), mint.nn.ELU(inplace=True)))
    assert not any(isinstance(cell, Converted) for cell in cells)


class ByRecords(mindspore.MsDispatchMode):
    """Hands each operator to its record. MindSpore has no CPU kernel for several of them."""

    def __ms_dispatch__(self, func, args=(), kwargs=None):
        inputs = args[2] if isinstance(args[0], ops.Primitive) else args
        attributes = args[0].attrs if isinstance(args[0], ops.Primitive) else {}
        if func.name not in BY_PRIMITIVE:
            return func(*args)
        raise Answered(BY_PRIMITIVE[func.name].primitives[func.name], inputs, attributes)


class Answered(Exception):
    pass


def by_its_record(function, x):
    with pytest.raises(Answered) as raised, ByRecords():
        function(Tensor(x))
    primitive, inputs, attributes = raised.value.args
    return primitive(*inputs, **attributes)


def layer_norm_outputs(x, inverse):
    variance = x.var(-1, keepdims=True)
    last = (variance + 0.1) ** -0.5 if inverse else variance
    return standard(x, -1, 0.1) * SCALE + SHIFT, x.mean(-1, keepdims=True), last


functional = mint.nn.functional
PRIMITIVES = [
    (ops.relu, ACTIVATIONS["relu"]),
    (ops.relu6, lambda x: np.clip(x, 0, 6)),
    (functional.relu6, lambda x: np.clip(x, 0, 6)),
    (lambda x: functional.leaky_relu(x, 0.1), lambda x: np.maximum(x, x / 10)),
    (ops.elu, elu),
    (lambda x: functional.elu(x, 0.5), lambda x: elu(x, 0.5)),
    (lambda x: ops.prelu(x, Tensor(SLOPES)), lambda x: np.where(x > 0, x, SLOPES[:, None] * x)),
    (ops.tanh, np.tanh),
    (ops.erf, special.erf),
    (ops.sigmoid, special.expit),
    (ops.GeLU(), ACTIVATIONS["gelu_tanh"]),
    (functional.gelu, ACTIVATIONS["gelu"]),
    (lambda x: functional.gelu(x, approximate="tanh"), ACTIVATIONS["gelu_tanh"]),
    (ops.fast_gelu, ACTIVATIONS["gelu_sigmoid"]),
    (ops.silu, ACTIVATIONS["silu"]),
    (ops.hardswish, ACTIVATIONS["hard_swish"]),
    (ops.hardsigmoid, ACTIVATIONS["hard_sigmoid"]),
    (ops.Softmax(1), lambda x: special.softmax(x, 1)),
    (ops.log_softmax, lambda x: special.log_softmax(x, -1)),
    (functional.log_softmax, lambda x: special.log_softmax(x, 0)),
    (lambda x: mint.logsumexp(x, -1, True), lambda x: special.logsumexp(x, -1, keepdims=True)),
    (lambda x: ops.LayerNorm(2, -1, 0.1)(x, Tensor(SCALE), Tensor(SHIFT)), lambda x: layer_norm_outputs(x, False)),
    (lambda x: ops.layer_norm(x, (21,), Tensor(SCALE), Tensor(SHIFT), 0.1), lambda x: layer_norm_outputs(x, True)),
]


@pytest.mark.parametrize(("function", "formula"), PRIMITIVES, ids=range(len(PRIMITIVES)))
def test_a_primitive_runs_one_kernel_or_leaves_the_call_to_mindspore(function, formula):
    (found, names), expected = kernels_called(lambda: by_its_record(function, X)), formula(np.float64(X))
    assert len(names) == 1
    for ours, theirs in zip(found, expected, strict=True) if isinstance(expected, tuple) else [(found, expected)]:
        close(ours, theirs)
    assert by_its_record(function, np.float16(X)) is NotImplemented
    with stock_operators():
        assert by_its_record(function, X) is NotImplemented


def test_the_primitive_of_an_embedding():
    ids = np.int64([[2, 0], [1, 1]])
    close(by_its_record(lambda table: functional.embedding(Tensor(ids), table), X[0]), X[0][ids], 0)
    with pytest.raises(IndexError):
        by_its_record(lambda table: functional.embedding(Tensor(ids + 1), table), X[0])


@pytest.mark.parametrize(
    "function",
    [
        ops.Softmax((1, 2)),
        ops.Softmax(3),
        lambda x: functional.leaky_relu(x, -1),
        lambda x: functional.hardtanh(x, -1, 1),
        lambda x: functional.log_softmax(x, 1, dtype=mindspore.float64),
        lambda x: mint.logsumexp(x, 1),
        lambda x: ops.LayerNorm(1, 2)(x, Tensor(SCALE), Tensor(SHIFT)),
        lambda x: functional.embedding(Tensor([0]), x.reshape(6, 21), max_norm=1.0),
    ],
)
def test_a_primitive_declines_what_its_kernel_does_not_compute(function):
    assert by_its_record(function, X) is NotImplemented


class Everything(nn.Cell):
    def __init__(self):
        super().__init__()
        self.names, self.norm, self.dropout = tuple(ACTIVATIONS), LayerNorm(21, 0.1), Dropout(0.5)
        self.others = nn.CellList([nn.ELU(0.5), mint.nn.GELU(), mint.nn.LayerNorm(21), mint.nn.LogSoftmax(1)])

    def construct(self, x):
        found = self.norm(x), self.norm.of_sum(x, x * x, self.dropout)
        for name in self.names:
            found += (kernels.activate(name, x, kernels.dropout_mask(self.dropout)),)
        for other in self.others:
            found += (other(x),)
        return ops.stack(found, 1), kernels.log_sum_exp(x)


@pytest.mark.end_to_end
@pytest.mark.parametrize("kind", ["onnx", "mindir"])
def test_each_is_exported_with_free_axes(kind):
    kernels.convert(cell := Everything())
    graph = zoo_core.Graph(
        cell=cell,
        example=lambda size, rng: {"x": rng.standard_normal((size, 4, 21), np.float32)},
        outputs=["each", "total"],
        free_axes={"x": (1,)},
    )
    described = write_graph(graph, graph, ExportOptions(format=kind), Path(f"model.{kind}").absolute())
    assert described["inputs"][0]["shape"] == [None, None, 21]
    if kind == "onnx":
        nodes = Counter(node.op_type for node in onnx.load("model.onnx").graph.node)
        assert (nodes["LayerNormalization"], nodes["Gelu"], nodes["ReduceMean"]) == (3, 1, 0)
        found = onnxruntime.InferenceSession("model.onnx").run(None, {"x": X})
        for ours, theirs in zip(cell(Tensor(X)), found, strict=True):
            close(ours, theirs)
