"""Means over as many windows of feature maps (N, C, H, W) as are asked for, and so over whole planes too."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from mindspore import Tensor, nn, ops

from zoo_core.ops.layers.windows import OnFeatureMaps, pair
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, define, operator

_pooled_back = define("adaptive_pool_back", lambda x, dy: x)


def _back(x: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (_pooled_back(x, dy),)


@ops.constexpr
@cache
def _adaptive_kernel(sizes: tuple[int, ...]) -> Callable[..., Any]:
    def shapes(x: Shape) -> Shape:
        return *x[:2], *(side if wanted == -1 else wanted for side, wanted in zip(x[2:], sizes, strict=False))

    define(name := f"adaptive_pool/{sizes}", shapes, _back, "NCHW")
    return operator(name)


@ops.constexpr
@cache
def _stock_adaptive_pool(sizes: tuple[int, ...]) -> ops.Primitive:
    return ops.AdaptiveAvgPool2D(tuple(None if size == -1 else size for size in sizes))


def _fallback(features: Tensor, sizes: tuple[int, ...]) -> Tensor:
    return _stock_adaptive_pool(sizes)(features) if sizes else ops.mean(features, (2, 3))


class _AdaptivePool(OnFeatureMaps):
    stands_in_for: ClassVar = {"adaptive_avgpool2d": ("AdaptiveAvgPool2D",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        sizes = pair(cell.adaptive_avgpool2d.attrs["output_size"])
        return None if 0 in sizes else {"sizes": sizes, "kernel_ranks": (4,)}

    def with_kernel(self, x: Tensor) -> Tensor:
        return adaptive_pool(x, self.sizes)


def _adaptive_average(x: Tensor, *, output_size: Any, **_: Any) -> Any:
    if not is_float32(x) or x.ndim != 4 or 0 in output_size:
        return NotImplemented
    return adaptive_pool(x, tuple(output_size))


@ops.constexpr
def _are_height_and_width(axes: Any) -> bool:
    return len(axes) == 2 and set(axes) in ({2, 3}, {-2, -1}, {2, -1}, {-2, 3})


def _mean(x: Tensor, axes: Any = None, keeps_axes: bool = False, dtype: Any = None, **_: Any) -> Any:
    if not (isinstance(axes, (tuple, list)) and ops.isconstant(axes) and ops.isconstant(keeps_axes) and dtype is None):
        return NotImplemented
    if not (_are_height_and_width(axes) and is_float32(x) and x.ndim == 4):
        return NotImplemented
    return adaptive_pool(x, (1, 1) if keeps_axes else ())


@operation(
    "convolution",
    fallback=_fallback,
    cells={nn.AdaptiveAvgPool2d: _AdaptivePool},
    primitives={"AdaptiveAvgPool2D": _adaptive_average, "ReduceMean": _mean, "MeanExt": _mean},
    in_graphs=True,
)
def adaptive_pool(features: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """`sizes` are the height and the width of the result, where -1 keeps the input's. With none, it is (N, C)."""
    return _adaptive_kernel(sizes)(features)
