"""Small networks in the styles of MindSpore's ModelZoo, converted as a run converts them, and exported whole."""

import copy
from pathlib import Path

import mindspore
import numpy as np
import onnxruntime
import pytest
from mindspore import Tensor, nn

import zoo_core
from helpers import slow_but_for
from modelzoo_networks import SHAPES, BiLstm, DeepLab, Gru, ResNet3d, TextCnn, UNet, YoloNeck, transformer
from zoo_core.config.settings import ExportOptions
from zoo_core.export.graphs import write_graph

pytestmark = pytest.mark.end_to_end
slow = pytest.mark.slow


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def exported(network, format, *, convert=True, length_is_free=True):
    """Returns the file's outputs and those of plain MindSpore, for a shape that the export never saw."""
    stock, (*seen, unseen) = network().set_train(False), SHAPES[network]
    cell, x = copy.deepcopy(stock), normal(5, *(unseen if length_is_free else seen[0]))
    if convert:
        zoo_core.kernels.convert(cell)
    free = {"x": [axis + 1 for axis, sizes in enumerate(zip(*seen, strict=True)) if len(set(sizes)) > 1]}
    graphs = [
        zoo_core.Graph(
            cell=cell, example=lambda rows, _, shape=shape: {"x": normal(rows, *shape)}, outputs=["y"], free_axes=free
        )
        for shape in seen
    ]
    write_graph(*graphs, ExportOptions(format=format), Path(f"model.{format}").absolute())
    if format == "onnx":
        found = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})[0]
    else:
        found = nn.GraphCell(mindspore.load("model.mindir"))(Tensor(x)).asnumpy()
    return found, stock(Tensor(x)).asnumpy()


@pytest.mark.parametrize("network", slow_but_for(SHAPES, UNet, DeepLab, ResNet3d, TextCnn, BiLstm))
def test_onnx_takes_any_shape(network, capsys):
    found, expected = exported(network, "onnx")
    assert capsys.readouterr().err == ""  # a fallback would have said so
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("network", [Gru, pytest.param(BiLstm, marks=slow), pytest.param(transformer, marks=slow)])
def test_so_it_does_with_stock_cells(network, capsys):
    found, expected = exported(network, "onnx", convert=False)
    assert capsys.readouterr().err == ""
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "network",
    [UNet, BiLstm, *(pytest.param(each, marks=slow) for each in SHAPES if each not in (UNet, BiLstm, Gru, YoloNeck))],
)
def test_mindir_takes_any_shape(network, capsys):
    found, expected = exported(network, "mindir")
    assert capsys.readouterr().err == ""
    np.testing.assert_allclose(found, expected, atol=2e-4, rtol=2e-4)


@slow
@pytest.mark.parametrize("network", [Gru, YoloNeck])
def test_mindir_fixes_the_length_where_it_must_and_keeps_the_batch_free(network, capsys):
    found, expected = exported(network, "mindir", length_is_free=False)
    assert capsys.readouterr().err.endswith("So its length is fixed.\n")
    np.testing.assert_allclose(found, expected, atol=2e-4, rtol=2e-4)
