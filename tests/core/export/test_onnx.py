"""The translation to ONNX, held to what MindSpore itself computes, on batches and lengths that were not traced."""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from mindspore import Tensor, float32, int32, mutable, nn, ops

import zoo_core
from helpers import assert_same_run
from zoo_core.config.settings import ExportOptions
from zoo_core.export import tracing
from zoo_core.export.graphs import write_graph


def batch_norm():
    cell, rng = nn.BatchNorm2d(4), np.random.default_rng(0)
    for weight in cell.get_parameters():
        weight.set_data(Tensor(rng.uniform(0.5, 2, 4), float32))
    return cell


def functions_of(group):
    """MindSpore cannot compile a lambda that stands in a dict."""
    return {name: member for name, member in vars(group).items() if callable(member)}


class Maps:
    def pad_filled(x):
        return ops.pad(x, (1, 2, 0, 3), value=0.5)

    def pad_edge(x):
        return ops.pad(x, (1, 2, 0, 3), "replicate")

    def nearest(x):
        return ops.interpolate(x, (13, 15))

    def bilinear(x):
        return ops.interpolate(x, (13, 15), mode="bilinear")

    def corners(x):
        return ops.interpolate(x, (13, 7), mode="bilinear", align_corners=True)


def on_maps():
    """They get (batch, 4, 9, 10)."""
    return {
        **functions_of(Maps),
        "conv_same": nn.Conv2d(4, 6, (3, 4), stride=2, has_bias=True),
        "conv_padded": nn.Conv2d(4, 4, 3, pad_mode="pad", padding=(1, 2, 0, 1), dilation=2, group=2),
        "conv_valid": nn.Conv2d(4, 4, 2, pad_mode="valid", stride=(2, 1)),
        "transposed_same": nn.Conv2dTranspose(4, 2, 3, stride=2),
        "transposed_padded": nn.Conv2dTranspose(4, 2, 4, stride=2, pad_mode="pad", padding=1, has_bias=True),
        "batch_norm": batch_norm(),
        "group_norm": nn.GroupNorm(2, 4),
        "layer_norm": nn.LayerNorm((9, 10), 2, 2),
        "response_norm": nn.LRN(1, 1.0, 0.3, 0.5),
        "max_same": nn.MaxPool2d(3, 2, "same"),
        "max_padded": nn.MaxPool2d(3, 2, "pad", padding=1),
        "max_ceil": nn.MaxPool2d(2, 2, "pad", ceil_mode=True),
        "average_same": nn.AvgPool2d(3, 2, "same"),
        "average_padded": nn.AvgPool2d(3, 2, "pad", padding=1),
        "adaptive_average": nn.AdaptiveAvgPool2d((2, 3)),
        "adaptive_global": nn.AdaptiveAvgPool2d(1),
        "adaptive_max": nn.AdaptiveMaxPool2d((4, 3)),
        "pad": nn.Pad(((0, 0), (0, 0), (1, 2), (3, 0))),
        "mirror": nn.Pad(((0, 0), (0, 0), (1, 2), (3, 0)), "REFLECT"),
        "shuffle": nn.PixelShuffle(2),
        "depth_to_space": ops.DepthToSpace(2),
        "prelu": nn.PReLU(4, [0.1, 0.2, 0.3, 0.4]),
        "flatten": nn.SequentialCell(nn.Flatten(), nn.Dense(360, 3), nn.BatchNorm1d(3), nn.Dropout(p=0.5)),
    }


def in_place(x):
    y = x * 1
    y += x
    y *= 2
    return y


def branch(x):
    if x.shape[1] > 5:
        return x * 2
    return x - 1


def loop(x):
    done = mutable(0)
    while done < x.shape[1]:
        x, done = ops.tanh(x) + 0.1, done + 1
    return x


class Sequences:
    def functions(x):
        return ops.sin(x) + ops.cos(x) * ops.erf(x) - ops.exp(x) / ops.sqrt(x.abs() + 1) + x.sign()

    def more_functions(x):
        return ops.rsqrt(x**2 + 1) + ops.log1p(x.square()) + ops.expm1(x) + ops.softplus(x)

    def rounding(x):
        return ops.stack((x.floor(), x.ceil(), x.round(), x // 0.7, x % 0.7), 1)

    def whole_numbers(x):
        return ops.stack(((x * 9).astype(int32) // 4, (x * 9).astype(int32) % 4), 1)

    def clamp(x):
        return x.clamp(-0.5, 1) + ops.maximum(x, 0.2) + ops.minimum(x, -x)

    def logic(x):
        return ops.where(ops.logical_and(x > 0, x != 1), x, -x).masked_fill(x <= -1, 3.0)

    def reductions(x):
        return x.sum(1) + x.mean(1) + x.amax(1) + x.amin(1) + ops.logsumexp(x, 1) + x.prod(1)

    def any(x):
        return (x > 1).any(2)

    def spread(x):
        return x.std(2) + x.var(2, ddof=1)

    def places(x):
        return x.argmax(2) + 10 * x.argmin(2)

    def largest(x):
        return ops.topk(x, 2)[0]

    def running_sum(x):
        return x.cumsum(1)

    def attention(x):
        return ops.matmul(ops.softmax(ops.bmm(x, x.swapaxes(1, 2)), -1), x)

    def triangle(x):
        return ops.tril(ops.ones((x.shape[1], x.shape[1]), float32))[None] * x[:, :, :1]

    def slices(x):
        return x[:, 1:, ::2] + x[:, -1, None, 3:] + x[..., 0][:, :-1, None]

    def reversed(x):
        return x[:, ::-1] + ops.flip(x, (2,))

    def split(x):
        return ops.concat(ops.split(x, 2, 2)[::-1], 1)

    def tile(x):
        return ops.tile(x, (1, 2, 1))

    def broadcast(x):
        return ops.broadcast_to(x[:, :1], x.shape) + ops.ones_like(x)

    def gather(x):
        return ops.gather_elements(x, 2, x.argmax(2)[:, :, None])

    def one_hot(x):
        return ops.one_hot(x.argmax(2), 6)

    def squeeze(x):
        return x[:, :1].squeeze(1)


def on_steps():
    """They get (batch, length, 6)."""
    activations = "ReLU ReLU6 Sigmoid Tanh HSwish HSigmoid SiLU GELU ELU CELU SeLU Mish Softsign LeakyReLU Softmax"
    return {
        **functions_of(Sequences),
        **{name: getattr(nn, name)() for name in [*activations.split(), "LogSoftmax", "Hardtanh", "LogSigmoid"]},
        "exact_gelu": nn.GELU(approximate=False),
        "dense": nn.Dense(6, 5),
        "norm": nn.LayerNorm((6,)),
        "unit_length": ops.L2Normalize(2),
        "embedding": nn.SequentialCell(Many({"ids": Sequences.places}, alone=True), nn.Embedding(60, 3)),
        "in_place": in_place,
    }


class Recurrent(nn.Cell):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def construct(self, x):
        return self.cell(x)[0]


class Many(nn.Cell):
    def __init__(self, cases, alone=False):
        super().__init__()
        self.cases, self.alone = tuple(cases.values()), alone
        self.cells_ = nn.CellList([case for case in self.cases if isinstance(case, nn.Cell)])

    def construct(self, x):
        outputs = ()
        for case in self.cases:
            outputs += (case(x),)
        return outputs[0] if self.alone else outputs


def graph_of(cell, names, shape, free):
    def example(size, rng):
        return {"x": rng.standard_normal((size, *shape), np.float32)}

    return zoo_core.Graph(cell=cell, example=example, outputs=names, free_axes={"x": (1,)} if free else {})


def exported(cases, shape, other_shape=None, **options):
    """The description, after the file has given the cell's outputs for a shape that the export never saw."""
    cell, names = Many(cases), list(cases)
    graphs = [sizes and graph_of(cell, names, sizes, bool(other_shape)) for sizes in (shape, other_shape)]
    described = write_graph(*graphs, ExportOptions(format="onnx", **options), Path("model.onnx").absolute())
    onnx.checker.check_model("model.onnx")
    x = np.random.default_rng(1).standard_normal((5, shape[0] + 4 * bool(other_shape), *shape[1:]), np.float32)
    found = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})
    tolerance = 0.1 if options else 1e-4
    for name, ours, theirs in zip(names, cell(Tensor(x)), found, strict=True):
        np.testing.assert_allclose(theirs, ours.asnumpy(), atol=tolerance, rtol=tolerance, err_msg=name)
    return described


@pytest.mark.end_to_end
def test_the_stock_layers_for_images_take_any_batch(capsys):
    assert exported(on_maps(), (4, 9, 10))["inputs"][0]["shape"] == [None, 4, 9, 10]
    assert capsys.readouterr().err == ""  # a fallback would have said so


def test_a_convolution_of_volumes_keeps_its_stride_and_dilation(capsys):
    exported({"strided": nn.Conv3d(2, 3, 3, stride=(1, 2, 3)), "dilated": nn.Conv3d(2, 3, 2, dilation=2)}, (2, 5, 6, 7))
    assert capsys.readouterr().err == ""


def test_converted_subclasses_of_stock_cells_take_any_batch(capsys):
    class Dropout(nn.Dropout):  # as mindcv has one
        pass

    class Pointwise(nn.Conv2d):
        def __init__(self):
            super().__init__(4, 3, 1)

    zoo_core.kernels.convert(cell := nn.SequentialCell(Pointwise(), Dropout(p=0.5)))
    with zoo_core.stock_operators():
        assert exported({"converted": cell}, (4, 3, 3))["inputs"][0]["shape"] == [None, 4, 3, 3]
    assert capsys.readouterr().err == ""


@pytest.mark.end_to_end
def test_the_stock_operators_take_any_batch_and_length(capsys):
    assert exported(on_steps(), (7, 6), (3, 6))["inputs"][0]["shape"] == [None, None, 6]
    assert capsys.readouterr().err == ""


def held_to_mindspore(cases, shape, other_shape, inputs):
    """Exports with a free length, and compares on each of `inputs`."""
    exported(cases, shape, other_shape)
    session = onnxruntime.InferenceSession("model.onnx")
    for x in inputs:
        for name, ours, theirs in zip(cases, Many(cases)(Tensor(x)), session.run(None, {"x": x}), strict=True):
            np.testing.assert_allclose(theirs, ours.asnumpy(), atol=1e-5, err_msg=f"{name} on {x.shape}")


class OnLines(nn.Cell):
    """Takes (batch, length, channels) as maps of one line."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x):
        return self.function(ops.expand_dims(ops.transpose(x, (0, 2, 1)), 2))


def lines_of_each_length(lengths):
    return [np.random.default_rng(length).standard_normal((2, length, 2), np.float32) for length in lengths]


def test_same_padding_with_a_stride_above_the_window_follows_the_length(capsys):
    cells = {
        "pointwise": nn.Conv2d(2, 3, 1, stride=(1, 4)),
        "wider": nn.Conv2d(2, 3, (1, 3), stride=(1, 7)),
        "largest": nn.MaxPool2d((1, 2), (1, 6), "same"),
        "mean": nn.AvgPool2d((1, 3), (1, 7), "same"),
    }
    cases = {name: OnLines(cell) for name, cell in cells.items()}
    held_to_mindspore(cases, (9, 2), (17, 2), lines_of_each_length(range(1, 23)))
    assert capsys.readouterr().err == ""


class Nearest:
    def plain(x):
        return ops.interpolate(x, (1, 46))

    def exact(x):
        return ops.interpolate(x, (1, 41), mode="nearest-exact")

    def corners(x):
        return ops.ResizeNearestNeighborV2(align_corners=True)(x, (1, 23))

    def first_version(x):
        return ops.ResizeNearestNeighbor((1, 44), half_pixel_centers=True)(x)


@pytest.mark.end_to_end
@pytest.mark.parametrize("name", functions_of(Nearest))
def test_a_nearest_resize_takes_the_same_pixels_at_each_length(name, capsys):
    held_to_mindspore({name: OnLines(getattr(Nearest, name))}, (9, 2), (5, 2), lines_of_each_length(range(2, 60)))
    assert capsys.readouterr().err == ""


@pytest.mark.end_to_end
@pytest.mark.parametrize("length", [4, 23])
def test_so_does_one_by_a_factor(length, capsys):
    def scaled(x):
        volume = ops.expand_dims(x, 2)
        return ops.cat([ops.interpolate(volume, scale_factor=(1.0, 2.0, by)) for by in (1.7, 2.1, 1.1, 0.7)], -1)

    exported({"scaled": OnLines(scaled)}, (length, 2))
    assert "own exporter" not in capsys.readouterr().err


def test_floats_are_divided_with_a_rest_as_mindspore_divides_them():
    def rests(x):
        return ops.stack((x // 0.1, x % 0.1, x // -0.3, x % -0.3), 1)

    held_to_mindspore({"rests": rests}, (3,), (4,), [np.float32([[*np.arange(-60, 60) / 10, 3e7, -1e9]])])


@pytest.mark.parametrize("function", [branch, loop])
def test_control_flow_follows_the_length(function, capsys):
    exported({function.__name__: function}, (7, 6), (3, 6))
    assert capsys.readouterr().err == ""


@pytest.mark.end_to_end
def test_an_lstm_follows_the_length_and_training_is_the_same_afterwards(capsys, monkeypatch, tiny_run):
    """After these two traces, MindSpore's own tables take all indexing for a side effect."""
    monkeypatch.setenv("MS_COMPILER_CACHE_ENABLE", "0")
    settings = {"preset": "tiny", "teacher": tiny_run("bert-glue").run, "steps": 12, "evaluate": False}
    zoo_core.train("ternarybert", out="before", **settings)
    capsys.readouterr()
    monkeypatch.setattr(tracing, "fresh_overloads", nullcontext)  # as if the user's own code compiled them
    exported({"in_place": in_place}, (7, 6), (3, 6))
    exported({"lstm": Recurrent(nn.LSTM(6, 4, 2, batch_first=True, bidirectional=True))}, (7, 6), (3, 6))
    assert capsys.readouterr().err == ""
    zoo_core.train("ternarybert", out="after", **settings)
    assert_same_run("before", "after")


def test_a_network_that_fixes_its_batch_still_takes_any(capsys):
    def by_row(x):
        return ops.stack([row * 2 for row in ops.unstack(x)])

    assert exported({"by_row": by_row}, (3,))["inputs"][0]["shape"] == [None, 3]
    assert "row by row" in capsys.readouterr().err


def test_mindspores_exporter_is_the_last_resort(capsys):
    class Boxes(nn.Cell):
        def construct(self, x):
            return ops.BoundingBoxDecode((9, 9))(x * 0 + Tensor([1.0, 2.0, 5.0, 7.0]), x)

    assert exported({"boxes": Boxes()}, (4,))["inputs"][0]["shape"] == [None, 4]
    said = capsys.readouterr().err
    assert "operator BoundingBoxDecode to ONNX" in said and "So MindSpore's own exporter" in said


@pytest.mark.parametrize(("precision", "share"), [("int8", 0.3), ("bfloat16", 0.55)])
def test_a_narrow_file_is_small_and_a_row_does_not_depend_on_its_batch(precision, share):
    cases = {"dense": nn.SequentialCell(nn.Dense(256, 256), nn.GELU(), nn.Dense(256, 64))}
    assert 0 < exported(cases, (256,), precision=precision)["largest_difference"] < 0.05
    assert Path("model.onnx").stat().st_size < share * 4 * 256 * (256 + 64)
    session = onnxruntime.InferenceSession("model.onnx")
    x = np.random.default_rng(0).standard_normal((2, 256), np.float32) * np.float32([[1], [1000]])
    np.testing.assert_allclose(session.run(None, {"x": x})[0][:1], session.run(None, {"x": x[:1]})[0], atol=1e-5)


def test_a_tied_table_is_written_once():
    class Tied(nn.Cell):
        def __init__(self):
            super().__init__()
            self.table = nn.Dense(64, 500, has_bias=False)

        def construct(self, x):
            return self.table(ops.gather(self.table.weight, x.argmax(1), 0))

    exported({"logits": Tied()}, (9,))
    assert Path("model.onnx").stat().st_size < 1.1 * 4 * 64 * 500


def test_mindspores_inexact_tanh_does_not_fail_its_own_format():
    cell = nn.SequentialCell(nn.Dense(1, 64), nn.Tanh(), nn.Dense(64, 1))
    for layer, weight, bias in ((cell[0], 0.0, 4.9), (cell[2], 1.0, -64.0)):
        layer.weight.set_data(ops.ones_like(layer.weight) * weight)
        layer.bias.set_data(ops.ones_like(layer.bias) * bias)
    zoo_core.kernels.convert(cell)
    graph = graph_of(cell, ["y"], (1,), False)
    assert (
        write_graph(graph, None, ExportOptions(format="mindir"), Path("a.mindir").absolute())["largest_difference"]
        < 1e-4
    )


def test_bert_has_real_operators_and_onnx_runtime_fuses_them(tiny_run):
    zoo_core.load(tiny_run("bert-glue").run).export("onnx", "model.onnx")
    assert {"Erf", "LayerNormalization"} <= {node.op_type for node in onnx.load("model.onnx").graph.node}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession("model.onnx", options)
    fused = Counter(node.op_type for node in onnx.load("fused.onnx").graph.node)
    assert fused["BiasGelu"] + fused["Gelu"] and not fused["Erf"]
