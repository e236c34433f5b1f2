"""The softmax and its logarithm, along any axis."""

from collections.abc import Sequence
from typing import Any, ClassVar

from mindspore import Tensor, float32, mint, nn, ops

from zoo_core.ops.layers.activation import ActivationCell, WithoutCpuOperator, runs_kernel
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, constant, define


def _back(x: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _to_input(y, settings, dy), None


_softmax = define("softmax", lambda x, settings: x, _back, "* #2")
_to_input = define("softmax_back", lambda y, *_: y)


def _suits(values: Tensor, axis: int, logarithm: bool) -> bool:
    """An axis that the tensor lacks is left to MindSpore, which refuses it."""
    return is_float32(values) and -values.ndim <= axis < values.ndim


def _fallback(values: Tensor, axis: int, logarithm: bool) -> Tensor:
    return ops.log_softmax(values, axis) if logarithm else ops.softmax(values, axis)


def _axis_or_default(values: Tensor, axis: int | None) -> int:
    """The default of `mint`, which has it from PyTorch."""
    if axis is None:
        return 0 if values.ndim in (0, 1, 3) else 1
    return axis


class _Softmax(ActivationCell):
    stands_in_for: ClassVar = {"softmax": ("Softmax",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        axes = cell.softmax.axis if isinstance(cell.softmax.axis, tuple) else (cell.softmax.axis,)
        return {"kernel_axis": axes[0]} if len(axes) == 1 else None

    def with_kernel(self, x: Tensor) -> Tensor:
        return softmax(x, self.kernel_axis, False)


class _LogSoftmax(ActivationCell):
    stands_in_for: ClassVar = {"log_softmax": ("LogSoftmax",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {"kernel_axis": cell.log_softmax.axis}

    def with_kernel(self, x: Tensor) -> Tensor:
        return softmax(x, self.kernel_axis, True)


class _MintSoftmax(ActivationCell):
    def with_kernel(self, x: Tensor) -> Tensor:
        return softmax(x, _axis_or_default(x, self.dim), False)


class _MintLogSoftmax(WithoutCpuOperator):
    stands_in_for: ClassVar = {"log_softmax": ("LogSoftmaxExt",)}

    def with_kernel(self, x: Tensor) -> Tensor:
        return softmax(x, _axis_or_default(x, self.dim), True)


def _if_it_suits(values: Tensor, axis: int, logarithm: bool) -> Any:
    suits = runs_kernel(values) and _suits(values, axis, logarithm)
    return softmax(values, axis, logarithm) if suits else NotImplemented


def _softmax_primitive(values: Tensor, axes: Sequence[int] | int, /, **_: Any) -> Any:
    axis, *others = [axes] if isinstance(axes, int) else axes
    return NotImplemented if others else _if_it_suits(values, axis, False)


def _log_softmax_primitive(values: Tensor, axis: int | None, dtype: Any = None, /, **_: Any) -> Any:
    return _if_it_suits(values, _axis_or_default(values, axis), True) if dtype in (None, float32) else NotImplemented


@operation(
    "activation",
    fallback=_fallback,
    suits=_suits,
    cells={
        nn.Softmax: _Softmax,
        nn.LogSoftmax: _LogSoftmax,
        mint.nn.Softmax: _MintSoftmax,
        mint.nn.LogSoftmax: _MintLogSoftmax,
    },
    primitives={
        "Softmax": _softmax_primitive,
        "LogSoftmax": _log_softmax_primitive,
        "LogSoftmaxExt": _log_softmax_primitive,
    },
)
def softmax(values: Tensor, axis: int, logarithm: bool) -> Tensor:
    """Returns the softmax along an axis, or its logarithm. Its group is `activation`."""
    return _softmax(values, constant((axis % values.ndim, 1 if logarithm else 0), "int32"))
