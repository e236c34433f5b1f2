"""What holds while MindSpore compiles a cell for an export.

Some of MindSpore's own Python cannot be compiled with free axes, or compiles to operators that no file can hold. While
an axis is free, the functions here take its place. They are compiled too, hence their plain loops.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, float32, int64, nn, ops
from mindspore.common import dtype
from mindspore.nn.layer import rnns
from mindspore.ops.composite.multitype_ops import _compile_utils
from mindspore.ops.function import nn_func
from mindspore.ops.operations._sequence_ops import TupleToTensor

from zoo_core.base.context import replaced
from zoo_core.export.failures import Untraceable, first_line
from zoo_core.ops.library import stock_operators, writing_onnx
from zoo_core.runtime.cell_errors import authors_line
from zoo_core.runtime.overloads import fresh_overloads

# The compiler has no class of its own for code that it refuses.
_REFUSALS = (RuntimeError, ValueError, TypeError, IndexError, AttributeError)
_WHOLE_AXIS = slice(None)
_KINDS = ((dtype.TensorType, "places"), (dtype.Int, "place"), (dtype.Ellipsis_, "ellipsis"), (dtype.Bool, "other"))
_stock_get, _stock_set = _compile_utils._tensor_index_getitem, _compile_utils.tensor_setitem_by_tuple_with_tensor
_stock_recur = rnns._DynamicRNNBase.construct
_to_tensor, _shape_as_tensor = TupleToTensor(), ops.TensorShape()


@contextmanager
def compiling_for_export(inputs: Sequence[Tensor]) -> Iterator[None]:
    """Wrap the compiler's call alone in it: what that refuses becomes Untraceable."""
    with ExitStack() as stack:
        # A graph that is exported may not call back into Python. `mindspore.export` leaves this set when it fails.
        stack.callback(mindspore.set_context, jit_syntax_level=mindspore.get_context("jit_syntax_level"))
        mindspore.set_context(jit_syntax_level=mindspore.STRICT)
        stack.enter_context(stock_operators())
        stack.enter_context(fresh_overloads())
        if any(-1 in each.shape for each in inputs):
            for owner, name, stand_in in _STAND_INS:
                stack.enter_context(replaced(owner, name, stand_in))
        try:
            yield
        except _REFUSALS as error:
            line = authors_line(str(error))
            raise Untraceable(f"MindSpore cannot compile the network ({first_line(error)})", lambda: line) from error


def _rank_is_unknown(shape: Any) -> bool:
    """MindSpore's own would decide this only when the graph runs, and so keep both branches of each such test."""
    return ops.is_sequence_shape_unknown(shape)


def _unchecked(*_: Any) -> None:
    """The cell has run operator by operator, so its arguments have passed this check."""


def _windows(x: Tensor, count: int) -> Tensor:
    """MindSpore's adaptive pools of one axis take only a length that `count` divides."""
    return ops.reshape(x, (x.shape[0], x.shape[1], count, -1))


def _mean_of_windows(input: Tensor, output_size: int) -> Tensor:
    return ops.mean(_windows(input, output_size), 3)


def _largest_of_windows(input: Tensor, output_size: int) -> Tensor:
    return ops.amax(_windows(input, output_size), 3)


def _average_pool(self: nn.Cell, input: Tensor) -> Tensor:
    return _mean_of_windows(input, self.output_size)


def _max_pool(self: nn.Cell, x: Tensor) -> Tensor:
    return _largest_of_windows(x, self.output_size)


def _stack(tensors: tuple[Tensor, ...], axis: int) -> Tensor:
    """In a file that is loaded again, Stack refuses a size that it knows of one tensor and not of another."""
    parts: tuple[Tensor, ...] = ()
    for each in tensors:
        parts += (each.expand_dims(axis),)
    return ops.concat(parts, axis)


@ops.constexpr
def _kinds_of(types: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(map(_kind_of, types))


def _kind_of(item: Any) -> str:
    """Tells what an entry of an index is, from its type or from a list of the types of its items."""
    if isinstance(item, list | tuple):
        return "places" if item and all(_kind_of(each) in ("place", "places") for each in item) else "other"
    return next((kind for type_, kind in _KINDS if isinstance(item, type_)), "axis")


def _as_places(item: Any) -> Tensor:
    if isinstance(item, Tensor):
        return item.astype(int64)
    if ops.isconstant(item):
        return Tensor(item, int64)
    return ops.scalar_to_tensor(item, int64) if isinstance(item, int) else _to_tensor(tuple(item), int64)


@ops.constexpr
def _indexed_axes(kinds: tuple[str, ...], rank: int) -> tuple[int, ...]:
    skipped = rank - len(kinds)
    indexed = [number for number, kind in enumerate(kinds) if kind in ("place", "places")]
    return tuple(number + skipped * ("ellipsis" in kinds[:number]) for number in indexed)


@ops.constexpr
def _to_the_front(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return *axes, *(axis for axis in range(rank) if axis not in axes)


@ops.constexpr
def _from_the_front(axes: tuple[int, ...], new: int, rank: int) -> tuple[int, ...]:
    """As in numpy, the `new` axes of the places go where the indexed axes were, if those stood side by side."""
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return *range(new, new + before), *range(new), *range(new + before, rank)


def _get(data: Tensor, index: Any) -> Tensor:
    """Computes `data[index]` by slices and one gather."""
    if not isinstance(index, tuple):
        return _stock_get(data, index)
    kinds = _kinds_of(_compile_utils.hyper_map(_compile_utils.toptypeof, index))
    if "places" not in kinds or "other" in kinds:
        return _stock_get(data, index)
    slices: tuple[Any, ...] = ()
    given: tuple[Tensor, ...] = ()
    for number in range(len(index)):
        if kinds[number] in ("place", "places"):
            slices, given = slices + (_WHOLE_AXIS,), given + (_as_places(index[number]),)  # noqa: RUF005
        else:
            slices += (index[number],)
    data = _stock_get(data, slices)
    axes = _indexed_axes(kinds, data.ndim)
    if len(axes) == 1:
        return ops.gather(data, given[0] % data.shape[axes[0]], axes[0])
    zeros = given[0] * 0
    for other in given[1:]:
        zeros = zeros + other * 0
    places: tuple[Tensor, ...] = ()
    for number in range(len(axes)):
        places += (given[number] % data.shape[axes[number]] + zeros,)
    found = ops.gather_nd(ops.transpose(data, _to_the_front(axes, data.ndim)), _stack(places, -1))
    return ops.transpose(found, _from_the_front(axes, zeros.ndim, found.ndim))


def _set(data: Tensor, index: tuple[Any, ...], value: Tensor) -> Tensor:
    """Computes `data[index] = value` by one scatter into the flat data."""
    if ops.isconstant(data.shape):
        return _stock_set(data, index, value)
    flat = ops.reshape(data, (-1,))
    places = ops.reshape(ops.arange(flat.shape[0]), data.shape)[index]
    values = ops.reshape(ops.broadcast_to(value.astype(data.dtype), places.shape), (-1,))
    return ops.reshape(ops.tensor_scatter_update(flat, ops.reshape(places, (-1, 1)), values), data.shape)


def _set_slice(data: Tensor, index: slice, value: Any) -> Tensor:
    return _set(data, (index,), value if isinstance(value, Tensor) else Tensor(value, data.dtype))


def _recur(self: nn.Cell, x: Tensor, h: Any, lengths: Tensor | None, *weights: Any) -> tuple[Tensor, Any]:
    """Runs one direction of a recurrent layer. MindSpore's code unrolls it, which fixes the length."""
    if self.is_lstm and lengths is not None:
        return _lstm_within(x, h, lengths, *weights)
    if self.is_lstm or ops.isconstant(x.shape):
        return _stock_recur(self, x, h, lengths, *weights)
    if writing_onnx():  # a MindIR file that has a loop fails at the second shape that it is given
        return _loop(self, x, h, lengths, weights)
    if not ops.isconstant(x.shape[0]):
        return _stock_recur(self, x, h, lengths, *weights)  # the compiler refuses it
    outputs: tuple[Tensor, ...] = ()
    for step in range(x.shape[0]):
        output, h = _step(self, x, h, lengths, weights, Tensor(step, int64))
        outputs += (output,)
    return _stack(outputs, 0), h


def _step(self: nn.Cell, x: Tensor, h: Tensor, lengths: Tensor | None, weights: Any, step: Tensor) -> Any:
    output = self.cell(ops.gather(x, step, 0), h, *weights)
    if lengths is None:
        return output, output
    runs = (lengths > step).reshape(-1, 1)
    return output * runs, ops.where(runs, output, h)


def _loop(self: nn.Cell, x: Tensor, h: Tensor, lengths: Tensor | None, weights: Any) -> tuple[Tensor, Tensor]:
    outputs = ops.zeros((x.shape[0], x.shape[1], h.shape[1]), x.dtype)
    step, steps = Tensor(0, int64), _shape_as_tensor(x)[0]
    while step < steps:
        output, h = _step(self, x, h, lengths, weights, step)
        outputs = ops.tensor_scatter_update(outputs, step.reshape(1, 1), output.expand_dims(0))
        step = step + 1
    return outputs, h


@ops.constexpr
def _freezing(width: int) -> Tensor:
    """Returns the weights of an input that shuts an LSTM's input and output gates, and lets it forget nothing."""
    return Tensor(np.repeat([-1e4, 1e4, 0, -1e4], width)[:, None], float32)


def _lstm_within(x: Tensor, h: Any, lengths: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Any]:
    """The operator LSTM takes no lengths. So it gets a further input, which freezes each row after its end."""
    ones = ops.ones_like(
        x[:, :, :1], dtype=float32
    )  # counting these keeps the sizes that `arange` would lose in a loaded file
    ended = (ones.cumsum(0) > lengths.reshape(1, -1, 1)).astype(float32)
    x = ops.concat((x * (1 - ended), ended), 2).astype(x.dtype)
    weight = ops.concat((weight, _freezing(weight.shape[0] // 4).astype(weight.dtype)), 1)
    outputs, last = rnns._DynamicLSTMCPUGPU()(x, h, None, weight, *others)
    ends = ops.concat(((1 - ended).sum(0), ones[0].cumsum(0) - 1), 1).astype(int64)
    return outputs, (ops.gather_nd(ops.concat((h[0].expand_dims(0), outputs)), ends), last[1][0])


_STAND_INS = (
    (rnns._DynamicRNNBase, "construct", _recur),
    (nn_func, "_is_dim_unknown", _rank_is_unknown),
    (nn_func, "check_positive_int_sequence_const", _unchecked),
    (ops, "adaptive_avg_pool1d", _mean_of_windows),
    (ops, "adaptive_max_pool1d", _largest_of_windows),
    (nn.AdaptiveAvgPool1d, "construct", _average_pool),
    (nn.AdaptiveMaxPool1d, "construct", _max_pool),
    (_compile_utils, "_tensor_index_getitem", _get),
    (_compile_utils, "tensor_setitem_by_tuple_with_tensor", _set),
    (_compile_utils, "tensor_setitem_by_slice", _set_slice),
)
