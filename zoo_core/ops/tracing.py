"""Finds the steps that a cell takes for inputs of some shapes, by calling it with symbols in place of tensors.

A symbol has no values, and every operator but the kernels and those listed here refuses it. So a cell whose steps
depend on its data, or that needs any other operator, fails to trace, and runs as usual.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, partialmethod
from typing import Any
from unittest.mock import patch

import mindspore
import numpy as np
from mindspore import Tensor, ops
from mindspore.ops.auto_generate import gen_ops_def, gen_ops_prim

_DTYPES = {np.dtype(name): getattr(mindspore, name) for name in ("float32", "int32", "int64", "uint8", "bool_")}
_NUMPY_DTYPES = {dtype: numpy_dtype for numpy_dtype, dtype in _DTYPES.items()}
_MAKE_CONSTANTS = frozenset({"Ones", "Zeros", "Range", "FillV2", "typeof"})


class Untraceable(Exception):
    """The cell does something that a trace would miss."""


class Symbol:
    """A tensor that a step will compute. A reshaped one shares the `storage` of its origin."""

    __slots__ = ("numpy_dtype", "shape", "steps", "storage")

    def __init__(
        self, steps: list["TracedStep"], shape: Sequence[int], dtype: Any, storage: "Symbol | None" = None
    ) -> None:
        self.steps, self.shape, self.numpy_dtype = steps, tuple(shape), np.dtype(dtype)
        self.storage: Symbol = self if storage is None else storage

    @property
    def dtype(self) -> Any:
        return _DTYPES[self.numpy_dtype]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def zeros(self) -> np.ndarray:
        """Returns an array like it, which takes no memory."""
        return np.ndarray(self.shape, self.numpy_dtype, bytes(8), strides=(0,) * self.ndim)

    def reshape(self, *shape: Any) -> "Symbol":
        return Symbol(self.steps, self.zeros().reshape(*shape).shape, self.numpy_dtype, self.storage)

    view = reshape

    def astype(self, dtype: Any) -> "Symbol":
        return _cast(self, dtype)

    def mean(self, axis: Any, keep_dims: bool = False) -> "Symbol":
        return _reduce(ops.ReduceMean(keep_dims), self, axis)

    def sum(self, axis: Any, *, keepdims: bool = False) -> "Symbol":
        return _reduce(ops.ReduceSum(keepdims), self, axis)

    def __getitem__(self, index: Any) -> "Symbol":
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is None or part is ... or isinstance(part, int | slice) for part in parts):
            raise Untraceable("an index that is a tensor")
        return on_host(lambda values: values[index], self)

    def _arithmetic(self, function: np.ufunc, reflected: bool, other: Any) -> "Symbol":
        return _arithmetic(function, *((other, self) if reflected else (self, other)))

    __add__, __radd__ = partialmethod(_arithmetic, np.add, False), partialmethod(_arithmetic, np.add, True)
    __sub__, __rsub__ = partialmethod(_arithmetic, np.subtract, False), partialmethod(_arithmetic, np.subtract, True)
    __mul__, __rmul__ = partialmethod(_arithmetic, np.multiply, False), partialmethod(_arithmetic, np.multiply, True)
    __truediv__ = partialmethod(_arithmetic, np.divide, False)

    def _refuse(self, *_: Any) -> Any:
        raise Untraceable("the values of a tensor")

    # Python would answer each of these by itself, and wrongly.
    __bool__ = __eq__ = __ne__ = __iter__ = __array__ = _refuse


@dataclass(frozen=True)
class TracedStep:
    """One call in a trace, whose inputs are symbols and arrays that never change."""

    function: tuple[str, str] | Callable[..., np.ndarray]
    """The group and the name of a kernel, or a function of numpy arrays."""
    inputs: Sequence[Symbol | np.ndarray]
    outputs: Sequence[Symbol]


def as_input(value: Any) -> Any:
    if isinstance(value, Symbol | np.ndarray):
        return value
    if not isinstance(value, Tensor):
        raise Untraceable(f"an input of the type {type(value).__name__}")
    return np.require(value.asnumpy(), requirements="C")


def on_host(function: Callable[..., np.ndarray], *values: Any) -> Any:
    """Applies a numpy function to tensors: as a step if any is a symbol, and else at once."""
    inputs = list(map(as_input, values))
    with np.errstate(all="ignore"):  # zeros stand in for symbols
        like = np.asarray(function(*map(_like, inputs)))
    steps = next((each.steps for each in inputs if isinstance(each, Symbol)), None)
    if steps is None:
        return Tensor(like)
    steps.append(TracedStep(function, inputs, [Symbol(steps, like.shape, like.dtype)]))
    return steps[-1].outputs[0]


def _alike(function: Callable[..., np.ndarray], *values: Any) -> Any:
    if len({value.dtype for value in values}) > 1:
        raise Untraceable("mixed types")  # numpy and MindSpore promote them differently
    return on_host(function, *values)


def _arithmetic(function: np.ufunc, *sides: Any) -> Any:
    dtype = _NUMPY_DTYPES[next(side.dtype for side in sides if not isinstance(side, int | float))]
    needs_floats = function in (np.divide, np.sqrt) or any(isinstance(side, float) for side in sides)
    if dtype.kind == "b" or (dtype.kind != "f" and needs_floats):
        raise Untraceable("mixed types")
    tensors = [Tensor(np.array(side, dtype)) if isinstance(side, int | float) else side for side in sides]
    return _alike(function, *tensors)


def _cast(values: Any, dtype: Any) -> Any:
    wanted = _NUMPY_DTYPES[dtype]
    return values if values.dtype == dtype else on_host(lambda array: array.astype(wanted), values)


def _reshape(values: Any, shape: Sequence[int]) -> Any:
    if isinstance(values, Symbol):
        return values.reshape(shape)
    return Tensor.from_numpy(as_input(values).reshape(shape))


def _like(values: Any) -> np.ndarray:
    return values.zeros() if isinstance(values, Symbol) else as_input(values)


def _gather(primitive: Any, table: Any, ids: Any, axis: int) -> Any:
    if primitive.batch_dims:
        raise Untraceable("batch_dims")
    return on_host(lambda values, chosen: values.take(chosen, axis), table, ids)


def _add_bias(values: Any, bias: Any) -> Any:
    return _arithmetic(np.add, values, _reshape(bias, (-1, *[1] * (values.ndim - 2))))


def _on_mindspore(function: Callable[..., Tensor], shape: Sequence[int], *values: Any) -> Symbol:
    """Adds a step that MindSpore computes, for sums, which numpy would add in another order."""
    inputs = list(map(as_input, values))
    if not isinstance(inputs[0], Symbol) or any(value.dtype != mindspore.float32 for value in values):
        raise Untraceable("a sum of constants or of integers")
    output = Symbol(inputs[0].steps, shape, np.float32)
    output.steps.append(
        TracedStep(lambda *arrays: function(*map(Tensor.from_numpy, arrays)).asnumpy(), inputs, [output])
    )
    return output


def _reduce(primitive: Any, values: Any, axis: Any) -> Symbol:
    if not (isinstance(axis, int) or axis):
        raise Untraceable("a sum over all axes")
    axes = tuple(np.ravel(axis).tolist())
    shape = _like(values).any(axes, keepdims=primitive.keep_dims).shape
    return _on_mindspore(lambda tensor: primitive(tensor, axes), shape, values)


def _product(primitive: Any, first: Any, second: Any) -> Symbol:
    if primitive.transpose_a or primitive.transpose_b or first.shape[:-2] != second.shape[:-2]:
        raise Untraceable("a product that transposes or broadcasts")
    # The operator's own `__call__` loses a kilobyte of memory each time, and that of its base class does not.
    shape = (*first.shape[:-1], second.shape[-1])
    return _on_mindspore(lambda *sides: ops.Primitive.__call__(primitive, *sides, False, False), shape, first, second)


def _split(primitive: Any, values: Any) -> tuple[Any, ...]:
    def part(number: int, whole: np.ndarray) -> np.ndarray:
        return np.split(whole, primitive.output_num, primitive.axis)[number]

    return tuple(on_host(partial(part, number), values) for number in range(primitive.output_num))


def _join(function: Callable[..., np.ndarray], parts: Sequence[Any], axis: int) -> Any:
    return _alike(lambda *arrays: function(arrays, axis), *parts)


# Each gives the same bits as MindSpore. It takes the primitive, and then its arguments.
_OPERATORS: dict[type, Callable[..., Any]] = {
    ops.Add: lambda primitive, a, b: _arithmetic(np.add, a, b),
    ops.Sub: lambda primitive, a, b: _arithmetic(np.subtract, a, b),
    ops.Mul: lambda primitive, a, b: _arithmetic(np.multiply, a, b),
    ops.Maximum: lambda primitive, a, b: _arithmetic(np.maximum, a, b),
    ops.Sqrt: lambda primitive, values: _arithmetic(np.sqrt, values),
    ops.Equal: lambda primitive, a, b: _alike(np.equal, a, b),
    ops.MatMul: _product,
    ops.BatchMatMul: _product,
    ops.BiasAdd: lambda primitive, values, bias: _add_bias(values, bias),
    ops.ReduceMean: lambda primitive, values, axis=(): _reduce(primitive, values, axis),
    ops.Pad: lambda primitive, values: on_host(partial(np.pad, pad_width=primitive.paddings), values),
    ops.StopGradient: lambda primitive, values: values,
    ops.Cast: lambda primitive, values, dtype: _cast(values, dtype),
    ops.Reshape: lambda primitive, values, shape: _reshape(values, shape),
    ops.ExpandDims: lambda primitive, values, axis: _reshape(values, np.expand_dims(_like(values), axis).shape),
    ops.Transpose: lambda primitive, values, axes: on_host(partial(np.transpose, axes=axes), values),
    ops.Gather: _gather,
    gen_ops_prim.Gather: _gather,
    ops.Stack: lambda primitive, parts: _join(np.stack, parts, primitive.axis),
    ops.Concat: lambda primitive, parts: _join(np.concatenate, parts, primitive.axis),
    type(gen_ops_def.concat_impl): lambda primitive, parts, axis: _join(np.concatenate, parts, axis),
    ops.Split: _split,
    ops.ZerosLike: lambda primitive, like: Tensor(np.zeros(like.shape, _NUMPY_DTYPES[like.dtype])),
    ops.OnesLike: lambda primitive, like: Tensor(np.ones(like.shape, _NUMPY_DTYPES[like.dtype])),
}


class _OnlyConstants(mindspore.MsDispatchMode):
    """An operator on weights alone would run while tracing and never again. It may be random, or change a weight."""

    def __ms_dispatch__(self, func: Any, args: Sequence[Any], kwargs: Any = None) -> Any:
        if func.name not in _MAKE_CONSTANTS:
            raise Untraceable(f"the operator {func.name}")
        return func(*args)


@contextmanager
def tracing() -> Iterator[list[TracedStep]]:
    """Yields the list that symbols add their steps to. Hold the engine's lock around this."""
    with ExitStack() as stack, _OnlyConstants():
        for primitive, function in _OPERATORS.items():
            stack.enter_context(patch.object(primitive, "__call__", function))
        yield []
