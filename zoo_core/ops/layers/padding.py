"""Pads any axes of a tensor, with a value or with values from inside it."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar

from mindspore import Tensor, nn, ops

from zoo_core.ops.converted import Converted
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, constant, define, operator

Amounts = tuple[int, ...]
"""What comes before and after each axis, from the last axis on, as `ops.pad` takes it."""

# In the order of Mode in padding.c, each with the most that it can add to a side, less the length of the axis.
_MODES = {"constant": math.inf, "reflect": -1, "symmetric": 0, "edge": math.inf, "circular": 0}
_padded_back = define("pad_back", lambda x, *_: x)


def _back(x: Tensor, value: Tensor, amounts: Tensor, mode: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _padded_back(x, amounts, mode, dy), None, None, None


def _by_axis(amounts: Amounts, rank: int) -> tuple[tuple[int, int], ...]:
    pairs = tuple(zip(amounts[::2], amounts[1::2], strict=True))
    if len(pairs) > rank:
        raise ValueError(f"The padding {amounts} is for more than the {rank} axes of its input.")
    return ((0, 0),) * (rank - len(pairs)) + pairs[::-1]


@ops.constexpr
def _from_last_axis(pairs: Sequence[Sequence[int]]) -> Amounts:
    return tuple(int(amount) for sides in pairs[::-1] for amount in sides)


@ops.constexpr
def _amounts_of(amounts: Amounts, rank: int, dtype: str) -> Tensor:
    by_axis: Any = _by_axis(amounts, rank)
    return constant(by_axis, dtype)


@ops.constexpr
def _mode_of(mode: str) -> Tensor:
    return constant((list(_MODES).index(mode),), "int32")


@ops.constexpr
@cache
def _padding_kernel(amounts: Amounts, mode: str) -> Callable[..., Any]:
    def shapes(x: Shape, value: Shape, *_: Shape) -> Shape:
        axes = list(zip(x, _by_axis(amounts, len(x)), strict=True))
        fits = all(size + sum(sides) > 0 and max(sides) <= size + _MODES[mode] for size, sides in axes)
        if not fits or math.prod(value) != 1:
            raise ValueError(f"The padding {amounts} in the mode {mode} does not fit a tensor of {tuple(x)}.")
        return tuple(size + sum(sides) for size, sides in axes)

    define(name := f"pad/{amounts}{mode}", shapes, _back, "* *")
    return operator(name)


def _fallback(values: Tensor, amounts: Amounts, mode: str, value: Tensor) -> Tensor:
    if mode == "constant":
        return ops.pad(values, amounts, mode, ops.cast(value, values.dtype).reshape(()))
    if mode in ("reflect", "symmetric"):
        stock = ops.MirrorPad("REFLECT" if mode == "reflect" else "SYMMETRIC")
        return stock(values, _amounts_of(amounts, values.ndim, "int64"))
    return ops.pad(values, amounts, mode)


class _Padding(Converted):
    def kernel_takes(self, x: Tensor) -> bool:
        return fused("convolution") and is_float32(x)


class _Pad(_Padding):
    stands_in_for: ClassVar = {"pad": ("Pad", "MirrorPad")}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        mirrors = cell.pad.name == "MirrorPad"
        amounts = _from_last_axis(cell.paddings.asnumpy() if mirrors else cell.pad.paddings)
        found = {"amounts": amounts, "kernel_mode": cell.pad.mode.lower() if mirrors else "constant"}
        return found if min(amounts) >= 0 else None

    def kernel_takes(self, x: Tensor) -> bool:
        return fused("convolution") and is_float32(x) and 2 * x.ndim == len(self.amounts)

    def with_kernel(self, x: Tensor) -> Tensor:
        return pad(x, self.amounts, self.kernel_mode, constant((0.0,)))


class _ConstantPad(_Padding):
    def with_kernel(self, x: Tensor) -> Tensor:
        return pad(x, tuple(self.padding), "constant", constant((self.value,)))


class _ReflectionPad(_Padding):
    def with_kernel(self, x: Tensor) -> Tensor:
        return pad(x, _from_last_axis(self.padding), "reflect", constant((0.0,)))


class _ReplicationPad(_Padding):
    stands_in_for: ClassVar = {"padv3": ("PadV3",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if cell.padv3.mode == "edge" and min(cell.padding) >= 0 else None

    def with_kernel(self, x: Tensor) -> Tensor:
        return pad(x, tuple(self.padding), "edge", constant((0.0,)))


def _with_zeros(x: Tensor, *, paddings: Any, **_: Any) -> Any:
    if not is_float32(x) or x.ndim != len(paddings):
        return NotImplemented
    return pad(x, _from_last_axis(paddings), "constant", constant((0.0,)))


@ops.constexpr
def _kernel_can_pad(amounts: Sequence[Any], mode: str) -> bool:
    are_numbers = len(amounts) > 0 and all(isinstance(amount, int) for amount in amounts)
    return are_numbers and (mode == "constant" or min(amounts) >= 0)


def _in_any_mode(x: Tensor, amounts: Any, value: Any = None, *, mode: str, paddings_contiguous: bool, **_: Any) -> Any:
    if not (is_float32(x) and paddings_contiguous and isinstance(amounts, (tuple, list)) and ops.isconstant(amounts)):
        return NotImplemented
    if not _kernel_can_pad(amounts, mode) or not (value is None or ops.isconstant(value)):
        return NotImplemented
    if isinstance(value, Tensor):
        return pad(x, tuple(amounts), mode, value) if value.dtype == x.dtype else NotImplemented
    return pad(x, tuple(amounts), mode, constant((0.0 if value is None else value,)))


_CELLS: dict[Any, type[Converted]] = {
    nn.Pad: _Pad,
    **dict.fromkeys((nn.ZeroPad2d, nn.ConstantPad1d, nn.ConstantPad2d, nn.ConstantPad3d), _ConstantPad),
    **dict.fromkeys((nn.ReflectionPad1d, nn.ReflectionPad2d, nn.ReflectionPad3d), _ReflectionPad),
    **dict.fromkeys((nn.ReplicationPad1d, nn.ReplicationPad2d, nn.ReplicationPad3d), _ReplicationPad),
}


@operation(
    "convolution",
    fallback=_fallback,
    cells=_CELLS,
    primitives={"Pad": _with_zeros, "PadV3": _in_any_mode},
    in_graphs=True,
)
def pad(values: Tensor, amounts: Amounts, mode: str, value: Tensor) -> Tensor:
    """`mode` is constant, reflect, symmetric, edge or circular. In the first, a negative amount cuts."""
    return _padding_kernel(amounts, mode)(values, value, _amounts_of(amounts, values.ndim, "int32"), _mode_of(mode))
