"""The layers of image networks against plain MindSpore, in outputs and gradients, over odd shapes."""

import mindspore
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from mindspore import Parameter, Tensor, nn, ops

import against_stock
from against_stock import assert_alike, converted, held_in_onnx, leaves, normal, seeded
from zoo_core import Compiled, kernels, stock_operators
from zoo_core.inference.engine import Engine
from zoo_core.ops.converted import Converted
from zoo_core.ops.direct_calls import _StandIn
from zoo_core.ops.layers import adaptive_pooling, group_norm, nchw_batch_norm, nchw_convolution, nchw_pooling
from zoo_core.ops.layers.padding import pad
from zoo_core.ops.layers.resizing import resize
from zoo_core.ops.layers.transposed_convolution import transposed_convolution
from zoo_core.ops.layers.volume_convolution import volume_convolution
from zoo_core.ops.operation import BY_PRIMITIVE

few = settings(max_examples=12)
small, sides, channels = st.integers(1, 3), st.integers(1, 13), st.integers(1, 19)
pairs, modes = st.tuples(small, small), st.sampled_from(["same", "valid", "pad"])


def outcome(function, *arrays, weights=()):
    """The result, and the gradients of a weighted sum of it."""

    def objective(*tensors):
        y = function(*tensors)
        return (y * ops.arange(y.size, dtype=y.dtype).sin().reshape(y.shape)).sum(), y

    differentiate = mindspore.value_and_grad(objective, tuple(range(len(arrays))), list(weights) or None, has_aux=True)
    (_, y), gradients = differentiate(*map(Tensor, arrays))
    return [each.asnumpy() for each in leaves((y, gradients))]


def check(cell, x):
    ours = converted(seeded(cell))
    assert isinstance(ours, Converted) and ours.kernel_takes(Tensor(x))
    assert_alike(*(outcome(each, x, weights=each.trainable_params()) for each in (ours, cell)))


def check_fallback(function, *arrays):
    found = outcome(function, *arrays)
    with stock_operators():
        assert_alike(found, outcome(function, *arrays))


@settings(max_examples=25)
@given(small, sides, sides, st.tuples(st.integers(1, 5), small), pairs, pairs, modes, small, small, channels)
@example(1, 9, 21, (2, 2), (2, 2), (1, 1), "same", 1, 9, 5)  # one image, shared by the threads
@example(1, 50, 45, (4, 4), (2, 2), (1, 1), "pad", 2, 3, 3)  # several blocks in a map
@example(2, 9, 7, (3, 3), (1, 1), (1, 1), "same", 1, 17, 19)  # Winograd
@example(2, 5, 7, (4, 3), (2, 2), (1, 1), "same", 11, 1, 1)  # depthwise
@example(1, 5, 7, (1, 1), (1, 1), (1, 1), "same", 2, 3, 5)
@example(9, 5, 7, (1, 1), (1, 1), (1, 1), "valid", 2, 3, 5)
@example(2, 5, 7, (1, 2), (3, 3), (1, 1), "valid", 1, 3, 5)  # gaps between the windows
def test_transposed_convolutions(images, height, width, kernel, stride, dilation, mode, groups, inputs, outputs):
    padding, zeros = ((2, 1, 0, 1), (stride[0] - 1, 0)) if mode == "pad" else (0, 0)
    assume(mode != "pad" or min(height, width) > 3)
    cell = nn.Conv2dTranspose(
        inputs * groups, outputs * groups, kernel, stride, mode, padding, zeros, dilation, groups, height % 2 == 1
    )
    check(cell, normal(images, inputs * groups, height, width))


@pytest.mark.parametrize(("mode", "padding"), [("same", 0), ("valid", 0), ("pad", 2)])
def test_transposed_convolutions_of_lines(mode, padding):
    check(nn.Conv1dTranspose(4, 6, 5, 2, mode, padding, 2, 2, True), normal(2, 4, 19))


def test_a_transposed_convolution_with_changed_attributes_stays_stock():
    (cell := nn.Conv2dTranspose(2, 2, 3, 2)).stride = 1, 1
    kernels.convert(cell)
    assert not isinstance(cell, Converted)


@few
@given(small, st.integers(3, 7), st.tuples(small, small, small), st.tuples(small, small, small), modes, small)
def test_convolutions_of_volumes(images, depth, kernel, stride, mode, groups):
    padding = (1, 2, 0, 1, 1, 0) if mode == "pad" else 0
    cell = nn.Conv3d(2 * groups, 3 * groups, kernel, stride, mode, padding, 1, groups, True)
    volume = BY_PRIMITIVE["Conv3D"].cells[nn.Conv3d].settings(cell)["volume"]
    arrays = normal(images, 2 * groups, depth, 5, 6), cell.weight.asnumpy(), cell.bias.asnumpy()
    expected = outcome(cell, arrays[0], weights=cell.trainable_params())
    assert_alike(outcome(lambda *tensors: volume_convolution(*tensors, volume, groups), *arrays), expected)


@pytest.mark.parametrize(("groups", "shape"), [(1, (3, 4, 5)), (2, (2, 6, 1, 3)), (3, (2, 6, 37, 41)), (2, (5, 8))])
def test_group_norm(groups, shape):
    check(nn.GroupNorm(groups, shape[1], 1e-2), 2 + 3 * normal(*shape))


def test_group_norm_loses_no_digits_to_a_large_mean():
    x = 1000 + normal(2, 4, 50, 50)
    rows = x.astype(np.float64).reshape(4, -1)
    expected = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)
    kernels.convert(cell := nn.GroupNorm(2, 4))
    assert_alike([cell(Tensor(x)).asnumpy()], [expected.reshape(x.shape)], 2e-5)


@pytest.mark.parametrize("groups", [(), ("all",)])
@pytest.mark.parametrize("shape", [(2, 3, 19), (2, 3, 4, 5), (1, 3, 2, 4, 5)])
def test_instance_norm_runs_on_a_cpu(shape, groups):
    cell, axes = converted(seeded(getattr(nn, f"InstanceNorm{len(shape) - 2}d")(3, 0.1))), tuple(range(2, len(shape)))

    def formula(x):
        centred, by_channel = x - x.mean(axes, True), (-1, *[1] * len(axes))
        normed = centred / ops.sqrt((centred * centred).mean(axes, True) + 0.1)
        return normed * cell.gamma.reshape(by_channel) + cell.beta.reshape(by_channel)

    with stock_operators(groups):
        assert_alike(*(outcome(each, normal(*shape), weights=cell.trainable_params()) for each in (cell, formula)))


@pytest.mark.parametrize(
    "cell",
    [
        nn.Pad(((1, 0), (0, 2), (3, 1), (2, 2))), nn.Pad(((0, 0), (0, 0), (3, 1), (2, 20)), "REFLECT"),
        nn.Pad(((0, 0), (1, 0), (6, 1), (0, 21)), "SYMMETRIC"), nn.ZeroPad2d((1, -2, -1, 3)), nn.ConstantPad1d(2, 1.5),
        nn.ConstantPad3d((0, 0, 1, 0, 2, 1), -3), nn.ReflectionPad2d((1, 2, 3, 0)), nn.ReplicationPad2d((4, 0, 1, 2)),
        nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((4, 5)), nn.AdaptiveAvgPool2d((None, 1)), nn.AdaptiveAvgPool2d(9),
        nn.Upsample(scale_factor=2.0, recompute_scale_factor=True),
        nn.Upsample(scale_factor=(1.7, 0.5), mode="bilinear", recompute_scale_factor=True),
    ],
    ids=lambda cell: type(cell).__name__,
)  # fmt: skip
def test_padding_and_resizing_cells(cell):
    check(cell, normal(2, 3, 6, 21))


@pytest.mark.parametrize(
    ("mode", "corners"), [("nearest", None), ("nearest-exact", None), ("bilinear", False), ("bilinear", True)]
)
@few
@given(sides, sides, st.tuples(st.integers(1, 40), st.integers(1, 40)))
def test_resizing(mode, corners, height, width, size):
    check(nn.Upsample(size, mode=mode, align_corners=corners), normal(2, 3, height, width))


@pytest.mark.parametrize("mode", ["edge", "circular"])
def test_padding_as_numpy_does(mode):
    found = pad(Tensor(x := normal(2, 3, 4)), (4, 1, 0, 2), mode, kernels.constant((0.0,))).asnumpy()
    np.testing.assert_array_equal(found, np.pad(x, ((0, 0), (0, 2), (4, 1)), mode.replace("circular", "wrap")))


@few
@given(
    st.integers(2, 9), st.integers(4, 40), st.integers(2, 3), small, st.integers(0, 1), st.integers(1, 2), st.booleans()
)
@example(4, 38, 2, 2, 0, 1, False)  # the usual pooling has a way of its own
def test_max_pool2d_gives_the_same_places(height, width, kernel, stride, padding, dilation, rounds_up):
    assume(min(height, width) + 2 * padding >= (kernel - 1) * dilation + 1)
    stock = ops.MaxPoolWithArgmaxV2(kernel, stride, padding, dilation, rounds_up)
    x = normal(1, 2, height, width).round()  # with ties

    def ours(values):
        return BY_PRIMITIVE[stock.name].primitives[stock.name](values, **stock.attrs)

    largest, places = (each.asnumpy() for each in stock(Tensor(x)))
    np.testing.assert_array_equal(ours(Tensor(x))[1].asnumpy(), places)
    dx = np.zeros_like(x)  # the stock gradient is too slow
    np.add.at(dx.reshape(2, -1), ([[0], [1]], places.reshape(2, -1)), np.sin(np.arange(places.size)).reshape(2, -1))
    assert_alike(outcome(lambda x: ours(x)[0], x), [largest, dx])


SAME, PADDED = ((3, 2), (2, 1), (1, 1), None, False), ((3, 2), (2, 1), (1, 1), (1, 1, 0, 0), False)
DEPTH = (2, 1), (1, 1), (1, 1), (1, 0, 0, 0), False
ZERO = kernels.constant((0.0,))


def batch_norm(x, scale, shift):
    moving = Parameter(ops.zeros(4), "mean"), Parameter(ops.ones(4), "variance")
    return nchw_batch_norm.batch_norm(x, scale, shift, *moving, (1e-3, 0.1, 1.0))


@pytest.mark.parametrize(
    ("function", "weights"),
    [
        (lambda *tensors: nchw_convolution.convolution(*tensors, SAME, 2), [(6, 2, 3, 2), (6,)]),
        (lambda *tensors: transposed_convolution(*tensors, PADDED, 2), [(4, 3, 3, 2), (6,)]),
        (lambda x, *more: volume_convolution(x[:, :, None], *more, (DEPTH, PADDED), 2), [(6, 2, 2, 3, 2), (6,)]),
        (lambda x, *more: group_norm.group_norm(x, 2, *more, 1e-3), [(4,), (4,)]),
        (batch_norm, [(4,), (4,)]),
        *((lambda x, at=at, kind=kind: nchw_pooling.pool(x, at, kind), []) for at in (SAME, PADDED) for kind in (0, 1)),
        *((lambda x, sizes=sizes: adaptive_pooling.adaptive_pool(x, sizes), []) for sizes in ((), (-1, 2))),
        *((lambda x, mode=mode: pad(x, (1, 2, 3, 0), mode, ZERO), []) for mode in ("constant", "symmetric", "edge")),
        (lambda x: resize(x, (True, 2.0, 1.5), (True, False, True)), []),
    ],
)
def test_each_fallback_does_what_its_kernel_does(function, weights):
    check_fallback(function, normal(2, 4, 5, 7), *(normal(*shape) for shape in weights))


@pytest.mark.parametrize(
    ("cell", "shape"),
    [
        (nn.Conv2dTranspose(3, 2, 2), (1, 4, 5, 5)),
        (nn.GroupNorm(2, 4), (1, 6, 5, 5)),
        (nn.ReflectionPad2d(5), (1, 1, 5, 9)),
        (nn.ZeroPad2d(-3), (1, 1, 5, 9)),
        (nn.ZeroPad2d(1), (5,)),
        (nn.Upsample(scale_factor=0.1, recompute_scale_factor=True), (1, 1, 5, 20)),
    ],
)
def test_a_wrong_shape_never_reaches_c(cell, shape):
    kernels.convert(cell)
    with pytest.raises(ValueError, match=r"cannot|does not fit|more than"):
        cell(Tensor(normal(*shape)))


class CallsOperators(nn.Cell):
    """Is written as existing networks are, with operators that it holds, builds, or calls as functions."""

    def __init__(self):
        super().__init__()
        self.weight, self.volume = Parameter(ops.zeros((4, 2, 3, 3))), Parameter(ops.zeros((2, 4, 1, 2, 2)))
        self.scale = Parameter(ops.zeros(4))
        self.largest, self.average = ops.MaxPool(3, 2, "same"), ops.AvgPool(2, 1, "valid")
        self.mean, self.pad = ops.ReduceMean(True), ops.Pad(((0, 0), (0, 1), (1, 1), (2, 0)))
        self.nearest = ops.ResizeNearestNeighbor((9, 11), True)

    def construct(self, x):
        pooled, places = ops.max_pool2d(x, 3, 2, 1, return_indices=True)
        return (
            self.largest(x), self.average(x), self.mean(x, (2, 3)), self.pad(x), self.nearest(x), x.mean((-2, -1)),
            ops.max_pool2d(x, 2), pooled * places.astype(x.dtype), ops.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            ops.adaptive_avg_pool2d(x, (2, 3)), ops.conv2d(x, self.weight, self.scale, 2, "same", groups=2),
            ops.conv3d(x.expand_dims(2), self.volume), ops.pad(x, (1, 2), value=0.5),
            ops.interpolate(x, (7, 9)), ops.interpolate(x, 11, mode="bilinear"), ops.ResizeBilinearV2()(x, (3, 13)),
            ops.group_norm(x, 2, self.scale, self.scale), ops.pad(x, (1, 2, 2, 0), "reflect"),
        )  # fmt: skip


@pytest.mark.end_to_end
def test_direct_calls_in_a_graph_run_kernels_and_equal_plain_mindspore(monkeypatch):
    build, met = _StandIn.__init__, set()

    def with_no_way_back(self, stock, function):
        build(self, stock, function)
        self.stock = (None,)
        met.add(stock.name)

    monkeypatch.setattr(_StandIn, "__init__", with_no_way_back)
    cell, inputs = seeded(CallsOperators()), [normal(2, 4, 6, 8)]
    found = against_stock.outcome(converted(cell), inputs, compiled=True)
    assert met >= {
        "AdaptiveAvgPool2D", "AvgPool", "AvgPool3D", "Conv2D", "Conv3D", "GroupNorm", "MaxPool", "MaxPoolWithArgmaxV2",
        "Pad", "PadV3", "ReduceMean", "ResizeBilinearV2", "ResizeNearestNeighbor", "ResizeNearestNeighborV2",
    }  # fmt: skip
    assert_alike(found, against_stock.outcome(cell, inputs))


class Cells(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.CellList([
            nn.Conv2dTranspose(4, 2, 3, 2, "pad", 1, 1, has_bias=True), nn.Conv2dTranspose(4, 4, 4, 2, group=2),
            nn.InstanceNorm2d(4), nn.GroupNorm(2, 4), nn.ZeroPad2d(1), nn.ReflectionPad2d(2), nn.ReplicationPad2d(1),
            nn.Pad(((0, 0), (1, 0), (0, 1), (2, 0))), nn.AdaptiveAvgPool2d(1), nn.Upsample((5, 9)),
            nn.Upsample(scale_factor=2.0, mode="bilinear", recompute_scale_factor=True),
        ])  # fmt: skip

    def construct(self, x):
        return tuple([layer(x) for layer in self.layers])


@pytest.mark.end_to_end
def test_the_cells_compile_and_export_with_a_free_height_and_width(capsys):
    cell, inputs = converted(seeded(Cells())), [normal(2, 4, 6, 8)]
    assert_alike(against_stock.outcome(cell, inputs, compiled=True), against_stock.outcome(cell, inputs))
    held_in_onnx(cell, lambda rows, side: {"x": normal(rows, 4, side, side + 1)}, {"x": (2, 3)}, {"x": inputs[0]})
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("kind", [Cells, CallsOperators])
def test_a_loaded_network_runs_them_as_a_program(kind, monkeypatch):
    """No height or width is read in Python, so the last size needs no recording."""
    cell, calls, construct = converted(seeded(kind())), [], kind.construct
    inputs = [normal(1, 4, height, width) for height, width in ((6, 8), (7, 5), (9, 11), (4, 4))]
    with stock_operators():
        expected = [Compiled(cell, as_graph=False)(x) for x in inputs]
    monkeypatch.setattr(kind, "construct", lambda self, x: calls.append(1) or construct(self, x))
    with (engine := Engine(cell, "float32", {})).active():
        for x, outputs in zip(inputs, expected, strict=True):
            assert_alike(Compiled(cell)(x), outputs)
    assert (engine.executor.obstacles, engine.executor.stock_operators) == ([], set())
    assert len(calls) < len(inputs)
