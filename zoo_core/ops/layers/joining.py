"""Concatenation in a loaded model, as of a skip connection. As a kernel it uses all cores, and no new memory."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from mindspore import Tensor, ops

from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Shape, constant, define


@cache
def _kernel(axis: int) -> Any:
    def shapes(first: Shape, second: Shape, _: Shape) -> Shape:
        if (*first[:axis], *first[axis + 1 :]) != (*second[:axis], *second[axis + 1 :]):
            raise ValueError(f"Tensors of the shapes {first} and {second} cannot be joined along the axis {axis}.")
        return *first[:axis], first[axis] + second[axis], *first[axis + 1 :]

    return define(f"join/{axis}", shapes, None, "* *")


def _suits(first: Tensor, second: Tensor, axis: int) -> bool:
    return is_float32(first) and is_float32(second) and first.ndim == second.ndim and -first.ndim <= axis < first.ndim


def _concat(parts: Sequence[Tensor], axis: int) -> Any:
    return join(parts[0], parts[1], axis) if len(parts) == 2 and _suits(parts[0], parts[1], axis) else NotImplemented


def _fallback(first: Tensor, second: Tensor, axis: int) -> Tensor:
    return ops.concat((first, second), axis)


@operation("activation", fallback=_fallback, suits=_suits, primitives={"Concat": _concat})
def join(first: Tensor, second: Tensor, axis: int) -> Tensor:
    """Concatenates two tensors. It has no gradient."""
    return _kernel(axis % first.ndim)(first, second, constant((axis % first.ndim,), "int32"))
