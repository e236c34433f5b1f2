"""Group norm of feature maps (N, C, ...), and instance norm, which has a group for each channel."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from mindspore import Tensor, nn, ops

from zoo_core.ops.converted import Converted
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, Tensors, constant, define, operator

_INSTANCE_RANKS = {nn.InstanceNorm1d: 3, nn.InstanceNorm2d: 4, nn.InstanceNorm3d: 5}
_normalised_back = define("group_norm_back", lambda x, scale, *_: (x, scale, scale))


def _back(x: Tensor, scale: Tensor, shift: Tensor, eps: Tensor, out: Tensors, dout: Tensors) -> Gradients:
    found = _normalised_back(x, scale, out[1], out[2], dout[0])
    return found[0], found[1], found[2], None


@ops.constexpr
@cache
def _group_norm_kernel(groups: int) -> Callable[..., Any]:
    """Its outputs are the result, and the mean and 1 over the deviation of each group."""

    def shapes(x: Shape, scale: Shape, *_: Shape) -> tuple[Shape, ...]:
        if len(x) < 2 or x[1] != scale[0] or groups < 1 or x[1] % groups:
            raise ValueError(f"A norm for {scale[0]} channels in {groups} groups cannot take feature maps of {x}.")
        return x, (x[0], groups), (x[0], groups)

    define(name := f"group_norm/{groups}", shapes, _back, "* C C 1")
    return operator(name)


def _fallback(features: Tensor, groups: int, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    return ops.group_norm(features, groups, ops.cast(scale, features.dtype), ops.cast(shift, features.dtype), eps)


class _GroupNorm(Converted):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if type(cell)._cal_output is nn.GroupNorm._cal_output else None

    def kernel_takes(self, x: Tensor) -> bool:
        return fused("convolution") and is_float32(x)

    def with_kernel(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_groups, self.gamma, self.beta, self.eps)


class _InstanceNorm(Converted):
    """The stock operator exists only for a GPU, so the operation runs everywhere. Nothing reads the moving means."""

    stands_in_for: ClassVar = {"instance_bn": ("InstanceNorm",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        rank = next(rank for kind, rank in _INSTANCE_RANKS.items() if isinstance(cell, kind))
        return {"kernel_rank": rank, "kernel_epsilon": cell.instance_bn.epsilon}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        cell.instance_bn = type(cell.instance_bn)(cell.eps, cell.momentum)

    def kernel_takes(self, x: Tensor) -> bool:
        return x.ndim == self.kernel_rank

    def with_kernel(self, x: Tensor) -> Tensor:
        return group_norm(x, self.gamma.shape[0], self.gamma, self.beta, self.kernel_epsilon)


def _with_statistics(x: Tensor, groups: int, scale: Any = None, shift: Any = None, eps: float = 1e-5, **_: Any) -> Any:
    if scale is None or shift is None or not ops.isconstant((groups, eps)):
        return NotImplemented
    if not (is_float32(x) and is_float32(scale) and is_float32(shift)):
        return NotImplemented
    return _group_norm_kernel(groups)(x, scale, shift, constant((eps,)))


@operation(
    "convolution",
    fallback=_fallback,
    cells={nn.GroupNorm: _GroupNorm} | dict.fromkeys(_INSTANCE_RANKS, _InstanceNorm),
    primitives={"GroupNorm": _with_statistics},
    in_graphs=True,
)
def group_norm(features: Tensor, groups: int, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """Normalises each group of neighbouring channels of each image. Each channel has a scale and a shift."""
    return _group_norm_kernel(groups)(features, scale, shift, constant((eps,)))[0]
