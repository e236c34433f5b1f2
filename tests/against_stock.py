"""Holds a converted cell of several inputs and outputs to the stock cell that it was."""

import copy
from pathlib import Path

import mindspore
import numpy as np
import onnx
import onnxruntime
from mindspore import Tensor, nn, ops

import zoo_core
from zoo_core import Compiled, kernels
from zoo_core.config.settings import ExportOptions
from zoo_core.executor.executor import Executor
from zoo_core.executor.weights import PrepackedWeights
from zoo_core.export.graphs import write_graph
from zoo_core.runtime.compiled import eager


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple) else [value]


def seeded(cell):
    """Gives every weight values of its own, since some start as zeros or ones."""
    for seed, weight in enumerate(cell.trainable_params()):
        scale = np.sqrt(weight.size / weight.shape[0]) if weight.ndim > 1 else 2
        weight.set_data(Tensor(normal(*weight.shape, seed=seed) / np.float32(scale)))
    return cell


def converted(cell):
    kernels.convert(ours := copy.deepcopy(cell))
    return ours


class Differentiated(nn.Cell):
    """The cell returns a tuple of tensors."""

    def __init__(self, cell, positions):
        super().__init__()
        self.cell = cell
        self.both = mindspore.value_and_grad(self.objective, positions, cell.trainable_params(), has_aux=True)

    def objective(self, *inputs):
        outputs, total = self.cell(*inputs), 0
        for y in outputs:
            total = total + (y * ops.arange(y.size, dtype=y.dtype).sin().reshape(y.shape)).sum()
        return total, outputs

    def construct(self, *inputs):
        return self.both(*inputs)


def outcome(cell, inputs, compiled=False):
    """The outputs, and the gradients of the float inputs and of the weights."""
    positions = tuple(place for place, each in enumerate(inputs) if each.dtype == np.float32)
    with eager(not compiled):
        (_, outputs), gradients = Compiled(Differentiated(cell, positions))(*inputs)
    return leaves((outputs, gradients))


def assert_alike(found, expected, tolerance=1e-4):
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert ours.shape == theirs.shape and np.isfinite(theirs).all(), number
        np.testing.assert_allclose(ours, theirs, 0, tolerance * max(np.abs(theirs).max(), 1), err_msg=f"{number}")


class Counted(nn.Cell):
    def __init__(self, cell):
        super().__init__()
        self.cell, self.runs = cell, np.zeros((), int)  # the executor does not mind a change inside an array

    def construct(self, *inputs):
        self.runs += 1
        return self.cell(*inputs)


def held_when_loaded(cell, example):
    """Compares the two cells as a loaded model runs them. After two lengths, no other one may need Python."""
    ours = Counted(converted(cell.set_train(False)))
    executor = Executor(PrepackedWeights(ours, "float32"))
    for length in (4, 5, 9, 1):
        inputs = list(example(3, length).values())
        expected = [output.asnumpy() for output in cell(*map(Tensor, inputs))]
        with executor.active():
            assert_alike(Compiled(ours)(*inputs), expected, 3e-4)  # the stock tanh is off
    assert (ours.runs, executor.obstacles, executor.stock_operators) == (2, [], set())


def held_in_onnx(cell, example, free_axes, inputs):
    """Exports the converted cell, compares the file with the stock cell on `inputs`, and returns its kinds of nodes.

    `example` maps a number of rows and a length to the inputs by name. Every input and output has the rows first.
    """
    ours, count = converted(cell.set_train(False)), len(cell(*map(Tensor, inputs.values())))
    graphs = [
        zoo_core.Graph(
            cell=ours,
            example=lambda rows, _, length=length: example(rows, length),
            outputs=[f"output{number}" for number in range(count)],
            free_axes=free_axes,
        )
        for length in (7, 4)
    ]
    write_graph(*graphs, ExportOptions(format="onnx"), Path("model.onnx").absolute())
    found = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    assert_alike(found, [output.asnumpy() for output in cell(*map(Tensor, inputs.values()))])
    return {node.op_type for node in onnx.load("model.onnx").graph.node}
