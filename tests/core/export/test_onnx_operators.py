"""MindSpore's operators as its users call them, exported with free shapes and held to MindSpore's own values.

Each table becomes one graph, with an output for each of its lines.
"""

import importlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from mindspore import Tensor, float32

import zoo_core
from zoo_core.config.settings import ExportOptions
from zoo_core.export.graphs import write_graph
from zoo_core.export.onnx import mindir, protos, translation
from zoo_core.ops.onnx import Value

pytestmark = pytest.mark.end_to_end

# These get (batch, 4, height, width).
POOLS = (
    "ops.max_pool2d(x, 2)",
    "ops.max_pool2d(x, 3, 2, 1, ceil_mode=True)",
    "ops.max_pool2d(x, 2, 1, 0, 2)",
    "ops.max_pool2d(x, 3, 2, 1, return_indices=True)[1]",
    "ops.MaxPoolWithArgmaxV2((3, 2), (2, 1), (1, 0))(x)[0]",
    "ops.MaxPoolWithArgmaxV2((3, 2), (2, 1), (1, 0))(x)[1]",
    "ops.MaxPoolWithArgmax(3, 2, 'same')(x)[0]",
    "ops.avg_pool2d(x, 3, 2, 1, count_include_pad=False)",
    "ops.avg_pool2d(x, 3, 2, 1, ceil_mode=True)",
    "ops.avg_pool2d(x, 2, 2, divisor_override=3)",
    "ops.adaptive_avg_pool2d(x, (3, 2))",
    "ops.adaptive_avg_pool2d(x, (None, 2))",
    "ops.adaptive_max_pool2d(x, (3, 2))",
    "ops.unfold(x, (2, 3), padding=1, stride=2)",
)
RESIZING = (
    "ops.interpolate(x, (3, 4), mode='area')",
    "ops.interpolate(x, (13, 15), mode='bicubic')",
    "ops.interpolate(x, (13, 15), mode='bicubic', align_corners=True)",
    "ops.ResizeBicubic()(x, (13, 15))",
    "ops.interpolate(x[:, :, ::2, ::2], x.shape[2:], mode='bilinear')",
    "ops.ResizeBilinearV2()(x, (x.shape[2] * 2, x.shape[3] * 2))",
    "ops.interpolate(x, scale_factor=2.0, mode='bilinear', recompute_scale_factor=True)",
    "ops.interpolate(x, scale_factor=2.0, recompute_scale_factor=True)",
    "ops.interpolate(x[:, :, ::2, ::2], x.shape[2:])",
    "ops.ResizeNearestNeighbor((x.shape[2] * 2, x.shape[3] * 2))(x)",
    "ops.MirrorPad('SYMMETRIC')(x, Tensor([[0, 0], [0, 0], [1, 2], [3, 0]]))",
    "ops.pad(x, (1, 2, 0, 3), 'reflect')",
    "ops.pad(x, (1, 2, 0, 3), 'circular')",
    "ops.pad(x, (-1, 2, 0, -1))",
    "ops.pad(x[:, :, 1:], (0, 0, 0, x.shape[2] % 2 + 1))",
    "ops.pixel_shuffle(x, 2)",
    "ops.pixel_unshuffle(x[:, :, :6, :6], 2)",
    "ops.channel_shuffle(x, 2)",
    "ops.SpaceToBatchND([2, 2], [[1, 1], [2, 0]])(x[:, :, :6, :6])",
    "ops.BatchToSpaceND([2, 2], [[1, 1], [2, 0]])(ops.tile(x, (4, 1, 1, 1)))",
    "ops.batch_to_space_nd(ops.tile(x, (4, 1, 1, 1)), [2, 2], [[1, 1], [2, 0]])",
    "ops.grid_sample(x, x[:, :2].permute(0, 2, 3, 1))",
    "ops.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), 'nearest', 'border', True)",
    "ops.affine_grid(x[:, 0, :2, :3], (x.shape[0], 4, 5, 6))",
    "ops.conv2d(x, KERNEL, padding=1, pad_mode='pad')",
    "ops.group_norm(x, 2)",
    "ops.batch_norm(x, FOUR, FOUR, FOUR, FOUR)",
    "ops.prelu(x, FOUR)",
    "F.interpolate(x, scale_factor=2.0)",
    "F.group_norm(x, 2)",
    "F.pixel_shuffle(x, 2)",
)
IMAGE_CELLS = (
    "nn.Conv2dTranspose(4, 2, 3, stride=2)",
    "nn.Conv2dTranspose(4, 2, 2, stride=2, has_bias=True)",
    "nn.Conv2dTranspose(4, 2, 2, stride=3, pad_mode='valid')",
    "nn.Conv2dTranspose(4, 2, 3, stride=2, pad_mode='pad', padding=1, output_padding=1)",
    "nn.Conv2dTranspose(4, 4, 3, stride=2, group=2, dilation=2)",
    "nn.GroupNorm(2, 4)",
    "nn.ReflectionPad2d(2)",
    "nn.ZeroPad2d((1, 2, 0, 1))",
    "nn.ReplicationPad2d(1)",
    "nn.ConstantPad2d((1, -1, 0, 2), 0.5)",
    "nn.Upsample(scale_factor=2.0, recompute_scale_factor=True)",
    "nn.Dropout2d(0.5)",
    "nn.ChannelShuffle(2)",
    "nn.PixelShuffle(2)",
    "nn.LPPool2d(2, 2)",
    "nn.Softmax2d()",
    "nn.MaxPool2d(3, 2, 'pad', padding=1)",
    "nn.AvgPool2d(3, 2, 'pad', padding=1)",
    "nn.PReLU()",
    "nn.SequentialCell(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dense(4, 2))",
)
# (batch, 2, depth, height, width)
VOLUME_CELLS = (
    "nn.Conv3d(2, 3, 3, stride=2, has_bias=True)",
    "nn.Conv3d(2, 3, (1, 3, 3), pad_mode='pad', padding=(0, 0, 1, 1, 1, 2))",
    "nn.Conv3dTranspose(2, 3, 2, stride=2, has_bias=True)",
    "nn.Conv3dTranspose(2, 3, 3, stride=2)",
    "nn.Conv3dTranspose(2, 3, 3, stride=2, pad_mode='pad', padding=1, output_padding=1)",
    "nn.BatchNorm3d(2)",
    "nn.MaxPool3d(3, 2, 'same')",
    "nn.MaxPool3d(2, 2)",
    "nn.MaxPool3d(3, 2, 'pad', 1)",
    "nn.AvgPool3d(2, 2)",
    "nn.AvgPool3d(3, 2, 'same')",
    "nn.AdaptiveAvgPool3d((2, 3, 2))",
    "nn.AdaptiveAvgPool3d(1)",
    "nn.AdaptiveMaxPool3d((2, 3, 2))",
    "nn.GroupNorm(1, 2)",
    "nn.PReLU(2)",
    "nn.ReplicationPad3d(1)",
    "nn.Upsample((6, 7, 8), mode='trilinear')",
    "nn.Upsample(scale_factor=2.0)",
    "ops.MaxPool3D((1, 3, 3), (1, 2, 2), 'same')(x)",
)
# (batch, 4, length)
LINE_CELLS = (
    "nn.Conv1d(4, 3, 3, has_bias=True)",
    "nn.Conv1d(4, 3, 3, 2, 'pad', 2, 2)",
    "nn.Conv1dTranspose(4, 3, 3, 2)",
    "nn.Conv1dTranspose(4, 3, 4, 2, 'pad', 1)",
    "nn.MaxPool1d(2, 2)",
    "nn.MaxPool1d(3, 2, 'pad', 1)",
    "nn.AvgPool1d(2, 2)",
    "nn.AvgPool1d(3, 2, 'pad', 1)",
    "nn.AdaptiveAvgPool1d(1)",
    "nn.AdaptiveMaxPool1d(1)",
    "nn.BatchNorm1d(4)",
    "nn.GroupNorm(2, 4)",
    "nn.Upsample(11, mode='linear')",
    "nn.Upsample(11)",
    "nn.ReflectionPad1d((1, 2))",
    "nn.ConstantPad1d((2, 0), 0.0)",
)
# (batch, length, 6)
FUNCTIONS = (
    "ops.acos(x.tanh()) + ops.asinh(x) + ops.acosh(x * x + 1.1) + ops.atanh(x.tanh() / 2)",
    "ops.atan2(x, x.flip((1,)))",
    "ops.log2(x.abs()) + ops.log10(x.abs()) + ops.exp2(x)",
    "ops.erfc(x)",
    "ops.logit(x.sigmoid(), 0.1)",
    "ops.trunc(x * 3) + ops.Rint()(x) + ops.frac(x)",
    "ops.Inv()(x)",
    "ops.Mod()(x, x * 0 + 0.7)",
    "ops.fmod(x, 0.7)",
    "ops.DivNoNan()(x, x.round())",
    "ops.xlogy(x.round(), x.abs())",
    "ops.xdivy(x.round(), x)",
    "ops.MulNoNan()(x, x.round())",
    "ops.hypot(x, x + 1)",
    "ops.lerp(x, x * x, 0.3)",
    "ops.addcmul(x, x, x, 0.5) + ops.addcdiv(x, x, x * x + 1, 0.5)",
    "ops.logaddexp(x, -x)",
    "ops.nan_to_num(ops.log(x.round()), 1.0, 2.0, 3.0)",
    "ops.isinf(1 / x.round())",
    "ops.isclose(x, x.round(), atol=0.2)",
    "ops.sinc(x)",
    "ops.clip_by_value(x, -0.5, 0.5)",
    "ops.hardshrink(x) + ops.softshrink(x)",
    "ops.threshold(x, 0.1, 2.0)",
    "ops.glu(x)",
    "ops.logsigmoid(x)",
    "ops.leaky_relu(x, 0.1)",
    "ops.softmin(x)",
    "ops.tanhshrink(x)",
    "ops.log_softmax(x, 1)",
    "ops.elu(x)",
    "ops.dropout(x, 0.5, training=False)",
)
REDUCTIONS_AND_PRODUCTS = (
    "ops.norm(x, dim=2)",
    "x.norm(1, 2, True)",
    "ops.vector_norm(x, 3, 1)",
    "ops.cosine_similarity(x, x + 1, 2)",
    "ops.cdist(x, x + 1)",
    "ops.var_mean(x, 1)[0]",
    "ops.std(x, 1)",
    "ops.median(x, 2)[0]",
    "ops.count_nonzero(x.round(), 2)",
    "ops.all(x > -1, 1)",
    "ops.max(x, 1)[0]",
    "ops.Argmax(1)(x)",
    "ops.ArgMaxWithValue(1)(x)[1]",
    "ops.TopK()(x, 3)[1]",
    "ops.topk(x, 2, 1, largest=False)[0]",
    "ops.sort(x, 1, True)[0]",
    "ops.argsort(x)",
    "ops.tensor_dot(x, SQUARE, 1)",
    "ops.dot(x, SQUARE)",
    "ops.matmul(x, SQUARE)",
    "x @ SIX",
    "ops.BatchMatMul(transpose_b=True)(x, x)",
    "ops.baddbmm(x, x, ops.bmm(x.swapaxes(1, 2), x), 0.5, 2)",
    "ops.addmm(x[:, 0], x[:, 1], SQUARE)",
    "ops.dense(x, SQUARE, SIX)",
    "ops.outer(x[:, 0, 0], SIX)",
)
INDEXING = (
    "ops.repeat_interleave(x, 2, 1)",
    "ops.repeat_elements(x, 2, 2)",
    "x[:, :1].expand_as(x)",
    "x.view(x.shape[0], -1, 2, 3)",
    "ops.flatten(x, start_dim=1)",
    "ops.unbind(x, 2)[3]",
    "ops.chunk(x, 2, 2)[1]",
    "ops.split(x, [1, 5], 2)[1]",
    "ops.Split(2, 3)(x)[1]",
    "x.narrow(2, 1, 3)",
    "ops.movedim(x, 1, 2)",
    "ops.diagonal(ops.bmm(x, x.swapaxes(1, 2)), 0, 1, 2)",
    "ops.matrix_band_part(ops.bmm(x, x.swapaxes(1, 2)), -1, 1)",
    "ops.triu(x, 1)",
    "ops.Slice()(x, (0, 1, 2), (-1, 2, 3))",
    "ops.StridedSlice()(x, (0, 0, 1), (x.shape[0], 3, 6), (1, 2, 2))",
    "x[:, -1]",
    "x[..., None, [0, -1]]",
    "x[:, [0, 1], None, [[1], [2]]]",
    "x[:, Tensor([[0], [1]]), Tensor([1, -2, 3])]",
    "x[0, :, [1, 2]]",
    "x[x > 0].sum() + x",
    "x[:, [0, 1], None, [1, 2]]",
    "x[:, :, [0, 3, 1]]",
    "x[ops.arange(x.shape[0]), x[:, :, 0].argmax(1)]",
    "ops.index_select(x, 2, Tensor([2, 0]))",
    "ops.gather(x, x[:, :2, :3].argmax(2), 1, 1)",
    "ops.GatherNd()(x, ops.stack((ops.arange(x.shape[0]), x[:, :, 0].argmax(1)), 1))",
    "ops.masked_select(x, x > 0).sum() + x",
    "ops.ReverseSequence(1)(x, x[:, :, 0].argmax(1) + 1)",
    "ops.scatter(x, 2, x.argmax(2, True), x[:, :, :1])",
    "ops.tensor_scatter_elements(x, x.argmax(2, True), x[:, :, :1], 2, 'add')",
    "ops.unsorted_segment_sum(x.swapaxes(0, 2), Tensor([0, 1, 0, 2, 1, 0]), 3).swapaxes(0, 2)",
    "ops.ScatterNd()(Tensor([[1], [1], [0]]), x[:, :3, 0].T, (4, x.shape[0])).T",
    "assigned(x)",
    "stepped(x)",
)
FILLING_AND_MINT = (
    "x * ops.linspace(0, 1, 6)",
    "x + ops.arange(x.shape[1]).astype(float32)[:, None]",
    "x + ops.full(x.shape, 2.0) + ops.full_like(x, 3.0)",
    "ops.Fill()(float32, x.shape, 1.5)",
    "x.new_ones(x.shape) + x.new_zeros((6,))",
    "x + ops.meshgrid(ops.arange(x.shape[1]), ops.arange(6), indexing='ij')[0]",
    "x / x.shape[1] ** 0.5",
    "x * ops.TensorShape()(x)[1]",
    "ops.sequence_mask(x[:, :, 0].argmax(1), 9)",
    "ops.OneHot()(x.argmax(2), 6, Tensor(1.0), Tensor(0.0))",
    "~(x > 0) | (x > 1)",
    "ops.bucketize(x, [-1.0, 0.0, 0.5])",
    "mint.sum(x, 1) + mint.mean(x, 1) + mint.prod(x, 1)",
    "mint.max(x, 1)[0] + mint.amin(x, 1)",
    "mint.any(x > 1, 1)",
    "F.softmax(x, 1)",
    "F.softplus(x, 2, 1)",
    "mint.split(x, 2, 2)[1]",
    "mint.chunk(x, 2, 2)[1]",
    "mint.permute(x, (0, 2, 1)) + mint.transpose(x, 1, 2)",
    "mint.flatten(x, 1)",
    "mint.matmul(x, SQUARE)",
    "mint.bmm(x, x.swapaxes(1, 2))",
    "F.linear(x, SQUARE, SIX)",
    "mint.where(x > 0, x, 0.1)",
    "mint.clamp(x, -1, 1)",
    "mint.unbind(x, 2)[1]",
    "mint.squeeze(mint.unsqueeze(x, 1), 1)",
    "F.dropout(x, 0.5, False)",
    "F.glu(x)",
    "(x.round() == 1) & (x < 2) & x.round().eq(1)",
    "x[:, 0].T.t()",
    "x.to(int32).float()",
)

# A CPU has no kernels for the first of each pair, but it can trace them. The second computes the same.
NOT_ON_A_CPU = {
    "F.conv2d(x, KERNEL, FOUR, 2, 1)": "ops.conv2d(x, KERNEL, FOUR, 2, 'pad', 1)",
    "F.conv2d(x, KERNEL, padding='same')": "ops.conv2d(x, KERNEL, pad_mode='same')",
    "F.conv3d(x[:, :, None], KERNEL[:, :, None])[:, :, 0]": "ops.conv2d(x, KERNEL)",
    "F.conv_transpose2d(x, KERNEL, FOUR, 2, 1)": (
        "nn.Conv2dTranspose(4, 4, 3, 2, 'pad', 1, has_bias=True, weight_init=KERNEL, bias_init=FOUR)(x)"
    ),
    "F.max_pool2d(x, 3, 2, 1)": "ops.max_pool2d(x, 3, 2, 1)",
    "F.avg_pool2d(x, 3, 2, 1)": "ops.avg_pool2d(x, 3, 2, 1)",
    "F.avg_pool1d(x[:, 0], 3, 2, 1)": "ops.avg_pool1d(x[:, 0], 3, 2, 1)",
    "F.adaptive_avg_pool2d(x, (3, 2))": "ops.adaptive_avg_pool2d(x, (3, 2))",
    "F.interpolate(x, (13, 15), mode='bilinear')": "ops.interpolate(x, (13, 15), mode='bilinear')",
    "F.pad(x, (1, 2, 0, 3), value=0.5)": "ops.pad(x, (1, 2, 0, 3), value=0.5)",
    "F.pad(x, (1, 2, 0, 3), 'reflect')": "ops.pad(x, (1, 2, 0, 3), 'reflect')",
    "F.pad(x, (1, 2, 0, 3), 'replicate')": "ops.pad(x, (1, 2, 0, 3), 'replicate')",
    "F.unfold(x, (2, 3), 2, 1)": "ops.unfold(x, (2, 3), 2, 1)",
    "F.batch_norm(x, FOUR, FOUR * 2, FOUR * 3, FOUR * 4)": "ops.batch_norm(x, FOUR, FOUR * 2, FOUR * 3, FOUR * 4)",
    "nn.InstanceNorm2d(4)": "ops.group_norm(x, 4)",
    "ops.rms_norm(x.swapaxes(1, 3), FOUR)[0]": "(x / (x * x).mean(1, True).sqrt()).swapaxes(1, 3) * FOUR",
    "F.log_softmax(x, 1) + F.logsigmoid(x)": "ops.log_softmax(x, 1) + ops.logsigmoid(x)",
    "mint.log2(x.abs()) + mint.log10(x.abs())": "ops.log2(x.abs()) + ops.log10(x.abs())",
    "F.normalize(x, dim=2)": "ops.L2Normalize(2, 1e-12)(x)",
    "mint.var_mean(x, 2)[0]": "ops.var(x, 2, 1)",
    "mint.topk(x, 2, 2, False)[0]": "ops.topk(x, 2, 2, False)[0]",
    "mint.sort(x, dim=2)[0] + mint.argsort(x, 2)": "ops.sort(x, 2)[0] + ops.argsort(x, 2)",
    "mint.repeat_interleave(x, 2, 2)": "ops.repeat_interleave(x, 2, 2)",
    "F.one_hot(mint.argmax(x, 1), 4)": "ops.one_hot(x.argmax(1), 4)",
    "mint.full_like(x, 2.0)": "ops.full_like(x, 2.0)",
    "mint.outer(x[:, 0, 0, 0], SIX)": "ops.outer(x[:, 0, 0, 0], SIX)",
    "mint.baddbmm(x[:, 0], KERNEL[0, 0, 0, 0] * x[:, 1] @ x[:, 1].swapaxes(1, 2), x[:, 2], beta=2, alpha=3)": (
        "2 * x[:, 0] + 3 * KERNEL[0, 0, 0, 0] * x[:, 1] @ x[:, 1].swapaxes(1, 2) @ x[:, 2]"
    ),
    "ops.einsum('bchw,bcvw->bchv', x, x)": "x @ x.swapaxes(2, 3)",
}

PROGRAM = """
import numpy as np
from mindspore import Tensor, float32, int32, mint, nn, ops
from mindspore.mint.nn import functional as F

rng = np.random.default_rng(0)
KERNEL, FOUR, SIX, SQUARE = (Tensor(rng.uniform(0.5, 1.5, shape), float32) for shape in ((4, 4, 3, 3), 4, 6, (6, 6)))

def assigned(x):
    y = x * 1
    y[:, :, 1:3] = x[:, :, :2] * 2
    y[:, 0] = 1.0
    y[..., 5] += 1
    y[1:] = x[:1] * 3
    y[x > 1] = 4.0
    return y

def stepped(x):
    state = x[:, 0]
    for step in range(1, x.shape[1]):
        state = ops.tanh(state + x[:, step])
    return state

class Table(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.CellList([{cells}])

    def construct(self, x):
        return {outputs},
"""


@pytest.fixture
def cell_of(install):
    """A line is an expression of `x`, or a cell. MindSpore compiles only what it finds in a file."""

    def build(lines, module="zoo_table"):
        cells = [line for line in lines if line.startswith("nn.") and not line.endswith("(x)")]
        outputs = [f"self.layers[{cells.index(line)}](x)" if line in cells else line for line in lines]
        install(module, {}, {f"{module}.py": PROGRAM.format(cells=", ".join(cells), outputs=", ".join(outputs))})
        return importlib.import_module(module).Table().set_train(False)

    return build


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_alike(lines, found, expected):
    for line, theirs, ours in zip(lines, found, expected, strict=True):
        assert theirs.shape == ours.shape, line
        np.testing.assert_allclose(theirs, ours.asnumpy(), atol=1e-4, rtol=1e-4, err_msg=line)


IMAGES, STEPS = [(4, 9, 10), (4, 12, 7), (4, 11, 13)], [(7, 6), (4, 6), (10, 6)]


@pytest.mark.parametrize(
    ("lines", "shapes"),
    [
        pytest.param(POOLS, IMAGES, id="pools"),
        pytest.param(RESIZING, IMAGES, id="resizing"),
        pytest.param(IMAGE_CELLS, IMAGES, id="image cells", marks=pytest.mark.slow),
        pytest.param(
            VOLUME_CELLS, [(2, 5, 6, 7), (2, 6, 8, 5), (2, 7, 5, 6)], id="volume cells", marks=pytest.mark.slow
        ),
        pytest.param(LINE_CELLS, [(4, 9), (4, 12), (4, 7)], id="line cells", marks=pytest.mark.slow),
        pytest.param(FUNCTIONS, STEPS, id="functions"),
        pytest.param(REDUCTIONS_AND_PRODUCTS, STEPS, id="reductions and products"),
        pytest.param(INDEXING, STEPS, id="indexing"),
        pytest.param(FILLING_AND_MINT, STEPS, id="filling and mint", marks=pytest.mark.slow),
    ],
)
def test_the_file_equals_mindspore_at_a_shape_that_the_export_never_saw(lines, shapes, cell_of, capsys):
    cell, (*seen, unseen) = cell_of(lines), shapes
    free = [axis + 1 for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    graphs = [
        zoo_core.Graph(
            cell=cell,
            example=lambda rows, _, shape=shape: {"x": normal(rows, *shape)},
            outputs=lines,
            free_axes={"x": free},
        )
        for shape in seen
    ]
    write_graph(*graphs, ExportOptions(format="onnx"), Path("model.onnx").absolute())
    assert capsys.readouterr().err == ""  # a fallback would have said so
    onnx.checker.check_model("model.onnx")
    x = normal(5, *unseen)
    assert_alike(lines, onnxruntime.InferenceSession("model.onnx").run(None, {"x": x}), cell(Tensor(x)))


@pytest.mark.slow
def test_operators_that_only_other_devices_run_equal_their_twins(cell_of):
    shape, x = (None, 4, None, None), normal(2, 4, 9, 10)
    program = mindir.trace(cell_of(list(NOT_ON_A_CPU)), [Tensor(shape=shape, dtype=float32)])
    body = translation.translate(program, [Value(x.dtype, shape)], None)
    model = protos.model_of(body, {"x": shape}, dict.fromkeys(NOT_ON_A_CPU), program.weights)
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert_alike(NOT_ON_A_CPU, found, cell_of(list(NOT_ON_A_CPU.values()), "zoo_twins")(Tensor(x)))
