"""What an export says when it cannot do as it is asked, and that each remedy which it names works."""

import inspect
from pathlib import Path

import mindspore
import numpy as np
import onnx
import onnxruntime
import pytest
from mindspore import Tensor, nn, ops
from scipy.special import digamma

import zoo_core
from zoo_core import kernels
from zoo_core.config.settings import ExportOptions
from zoo_core.export.graphs import write_graph
from zoo_core.export.onnx.translation import OPERATORS

pytestmark = pytest.mark.end_to_end
X = np.random.default_rng(0).uniform(1, 2, (5, 3)).astype(np.float32)


class Calls(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x):
        return self.function(x)


def export(cell, format, **options):
    graph = zoo_core.Graph(
        cell=cell, example=lambda rows, rng: {"x": rng.uniform(1, 2, (rows, 3)).astype(np.float32)}, outputs=["y"]
    )
    return write_graph(graph, None, ExportOptions(format=format, **options), Path(f"model.{format}").absolute())


def refusal(cell, format):
    with pytest.raises(zoo_core.UserError, match="nothing was written") as caught:
        export(cell, format)
    assert not list(Path().iterdir())
    return str(caught.value)


def from_mindir(x):
    return nn.GraphCell(mindspore.load("model.mindir"))(Tensor(x)).asnumpy()


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    number = next(number for number, line in enumerate(lines) if text in line)
    return f"{__file__}, line {first + number}: `{lines[number].strip()}`"


def rare(x):
    shifted = x + 1
    found = ops.digamma(shifted)
    return found * 2


def test_an_operator_that_onnx_lacks_is_named_with_its_line_and_mindir_takes_it():
    said = refusal(cell := nn.SequentialCell(nn.ReLU(), Calls(rare)), "onnx")
    assert "operator Digamma" in said and line_of(rare, "digamma") in said and "--format mindir` works" in said
    export(cell, "mindir")
    np.testing.assert_allclose(from_mindir(X), digamma(X + 1) * 2, rtol=1e-5)


def through_numpy(x):
    return Tensor(np.sort(x.asnumpy()))


@pytest.mark.parametrize("format", ["onnx", "mindir"])
def test_mindir_is_not_offered_for_a_network_that_cannot_be_compiled(format):
    said = refusal(Calls(through_numpy), format)
    assert "cannot compile" in said and line_of(through_numpy, "np.sort") in said
    assert "--format ckpt" in said and "mindir" not in said


def running_product(x, scale):
    return ops.cumprod(x, 1) * scale


def product_in_onnx(x, scale):
    logs = kernels.onnx.op("CumSum", kernels.onnx.op("Log", x), np.array(1))
    return kernels.onnx.op("Exp", logs) * scale


def never(*_):
    return False


@kernels.operation("dense", fallback=running_product, suits=never, onnx=product_in_onnx)
def with_a_form(x, scale):
    raise AssertionError("no input suits it")


def halves(x):
    return x[:, :1], x[:, 1:]


@kernels.operation(
    "dense",
    fallback=halves,
    suits=never,
    onnx=lambda x: kernels.onnx.ops("Split", [x.dtype] * 2, x, (1, 2), axis=1),
    shapes=lambda x: ((x[0], 1), (x[0], 2)),
)
def with_two_results(x):
    raise AssertionError("no input suits it")


def of_operations(x):
    first, rest = with_two_results(with_a_form(x, 2.0))
    return first + with_a_form(rest, 3.0)


def test_a_plugins_operations_are_written_in_their_onnx_forms_and_in_mindir_as_their_fallbacks(capsys):
    cell, products = Calls(of_operations), np.cumprod(X, 1) * 2
    expected = products[:, :1] + np.cumprod(products[:, 1:], 1) * 3
    export(cell, "onnx")
    assert [node.op_type for node in onnx.load("model.onnx").graph.node].count("CumSum") == 2
    np.testing.assert_allclose(onnxruntime.InferenceSession("model.onnx").run(None, {"x": X})[0], expected, rtol=1e-5)
    export(cell, "mindir")
    np.testing.assert_allclose(from_mindir(X), expected, rtol=1e-5)
    assert capsys.readouterr().err == ""


def by_row(x):
    return ops.stack([row * 2 for row in ops.unstack(x)])


def test_mindir_of_a_network_that_fixes_its_batch_takes_one_row_or_as_many_as_asked(capsys):
    assert export(Calls(by_row), "mindir")["inputs"][0]["shape"] == [1, 3]
    assert "one row at a time" in (said := capsys.readouterr().err) and "--batch-size N" in said
    assert export(Calls(by_row), "mindir", batch_size=5)["inputs"][0]["shape"] == [5, 3]
    np.testing.assert_allclose(from_mindir(X), X * 2)


def check_rows(rows):
    if rows > 100:
        raise ValueError("too many rows")


def checked(x):
    check_rows(x.shape[0])
    return x * 2


def test_a_check_of_the_sizes_does_not_fix_the_batch_of_mindir():
    assert export(Calls(checked), "mindir")["inputs"][0]["shape"] == [None, 3]
    np.testing.assert_allclose(from_mindir(X), X * 2)


def test_an_output_that_loses_an_axis_for_one_row_is_refused():
    with pytest.raises(zoo_core.UserError, match=r"\(3, 3\) or \(3,\).*squeeze"):
        export(Calls(ops.squeeze), "onnx")


def test_a_fault_in_a_translation_is_not_hidden_by_another_way(monkeypatch):
    monkeypatch.setitem(OPERATORS, "ReLU", lambda value: value.absent)
    with pytest.raises(AttributeError, match="absent"):
        export(nn.ReLU(), "onnx")
