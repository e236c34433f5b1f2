"""An ONNX graph while it is being built: values that know the node that computes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias

import numpy as np

__all__ = ["Untranslatable", "Value", "cast", "op", "ops", "rank", "reshape", "size", "transpose"]

INT64, FLOAT32, BOOL = np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.bool_)
FLOAT64 = np.dtype(np.float64)
BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # numpy has none
Shape: TypeAlias = tuple[int | None, ...]
_serials = count()


class Untranslatable(Exception):
    """The network has something that ONNX cannot get, which the message names."""


@dataclass(eq=False)
class Value:
    """A tensor that is known only when the graph runs. A constant is a numpy array or a Python number."""

    dtype: np.dtype
    shape: Shape | None = None
    node: Node | None = None

    def __add__(self, other: Operand) -> Value:
        return op("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return op("Sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return op("Div", self, other)


Tensor: TypeAlias = Value | np.ndarray
Operand: TypeAlias = Tensor | float


@dataclass(eq=False)
class Node:
    kind: str
    inputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    outputs: list[Value] = field(default_factory=list)
    serial: int = field(default_factory=_serials.__next__)


@dataclass(eq=False)
class Body:
    """A graph, a branch or a loop's body. The nodes that its outputs need are its own if they were made after it."""

    inputs: Sequence[Value] = ()
    outputs: Sequence[Tensor] = ()
    since: int = field(default_factory=_serials.__next__)


def op(kind: str, *inputs: Any, dtype: np.dtype | None = None, **attributes: Any) -> Value:
    """Adds a node of the standard operator `kind`, and returns its output.

    Numbers, and the result unless `dtype` is given, get the type of the first tensor. A tuple becomes int64s.
    """
    usual = next((each.dtype for each in inputs if isinstance(each, Value | np.ndarray)), dtype or FLOAT32)
    return ops(kind, [usual if dtype is None else dtype], *(_operand(each, usual) for each in inputs), **attributes)[0]


def ops(kind: str, dtypes: Sequence[np.dtype], *inputs: Any, **attributes: Any) -> tuple[Value, ...]:
    """Adds a node with an output of each type, and returns those."""
    node = Node(kind, [_operand(each, INT64) for each in inputs], attributes)
    node.outputs = [Value(dtype, None, node) for dtype in dtypes]
    return tuple(node.outputs)


def _operand(value: Any, dtype: np.dtype) -> Tensor | None:
    if value is None or isinstance(value, Value | np.ndarray):
        return value
    return integers(value) if isinstance(value, tuple | list) else np.array(value, dtype)


def tensor(value: Operand) -> Tensor:
    if isinstance(value, Value | np.ndarray):
        return value
    return np.array(value, FLOAT32 if isinstance(value, float) else None)


def cast(value: Operand, dtype: np.dtype) -> Tensor:
    """Returns the value in another type."""
    if not isinstance(value, Value):
        return np.asarray(value).astype(dtype, copy=False)
    if value.dtype == dtype:
        return value
    result = op("Cast", value, dtype=dtype, to=dtype)
    result.shape = value.shape
    return result


def integers(values: Any) -> Tensor:
    """Returns a vector of int64, from a tensor or from numbers that may be known only when the graph runs."""
    if isinstance(values, Value | np.ndarray):
        return cast(values, INT64)
    if not any(isinstance(each, Value) for each in values):
        return np.array(values, INT64)
    return op("Concat", *(reshape(cast(each, INT64), (1,)) for each in values), axis=0)


def known(values: Any) -> tuple[int, ...]:
    """Integers that ONNX needs before the graph runs, such as axes."""
    if any(isinstance(each, Value) for each in (values if isinstance(values, tuple) else (values,))):
        raise Untranslatable("an argument that depends on the inputs")
    return tuple(np.ravel(values).astype(int).tolist())


def rank(value: Tensor) -> int:
    """Returns the number of axes."""
    if value.shape is None:
        raise Untranslatable("a tensor whose rank MindSpore cannot tell")
    return len(value.shape)


def size(value: Tensor, axis: int) -> int | Value:
    """Returns the length of an axis: a number if it is fixed, and else a scalar that the graph computes."""
    if value.shape is not None and (fixed := value.shape[axis]) is not None:
        return fixed
    found = op("Gather", op("Shape", value, dtype=INT64), axis)
    found.shape = ()
    return found


def sizes(value: Tensor) -> tuple[int | Value, ...]:
    return tuple(size(value, axis) for axis in range(rank(value)))


def reshape(value: Tensor, shape: Any) -> Tensor:
    """The shape may hold what `size` returns."""
    if isinstance(shape := integers(shape), np.ndarray) and isinstance(value, np.ndarray):
        return value.reshape(shape)
    return op("Reshape", value, shape)


def transpose(value: Tensor, order: Sequence[int]) -> Tensor:
    """Returns the value with its axes in this order."""
    order = [axis % len(order) for axis in order]
    return value.transpose(order) if isinstance(value, np.ndarray) else op("Transpose", value, perm=order)


def swap(value: Tensor, first: int, second: int) -> Tensor:
    order = list(range(rank(value)))
    order[first], order[second] = order[second], order[first]
    return transpose(value, order)
