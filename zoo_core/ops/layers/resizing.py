"""Resizes feature maps (N, C, H, W), to the nearest pixel or bilinearly."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from mindspore import Tensor, nn, ops

from zoo_core.ops.converted import Converted
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, constant, define, operator

Target = tuple[bool, float, float]
"""Whether the two numbers multiply the height and the width, or else are those of the result."""
Sampling = tuple[bool, bool, bool]
"""Whether to interpolate bilinearly; whether the corner pixels are aligned; whether a pixel lies at its centre."""

_resized_back = define("resize_back", lambda x, *_: x)


def _back(x: Tensor, sampling: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _resized_back(x, sampling, dy), None


def _sides(features: Shape, target: Target) -> Any:
    if target[0]:
        return int(features[2] * target[1]), int(features[3] * target[2])
    return target[1], target[2]


@ops.constexpr
@cache
def _resizing_kernel(target: Target) -> Callable[..., Any]:
    def shapes(x: Shape, _: Shape) -> Shape:
        if min(sides := _sides(x, target)) < 1:
            raise ValueError(f"Feature maps of {tuple(x[2:])} cannot be resized to {sides}.")
        return *x[:2], *sides

    define(name := f"resize/{target}", shapes, _back, "NCHW")
    return operator(name)


def _fallback(features: Tensor, target: Target, sampling: Sampling) -> Tensor:
    kind = ops.ResizeBilinearV2 if sampling[0] else ops.ResizeNearestNeighborV2
    return kind(sampling[1], sampling[2])(features, _sides(features.shape, target))


def _two_positive(kind: type, given: Any) -> tuple[Any, ...]:
    """Returns a number for the height and one for the width, or none."""
    both = tuple(given) if isinstance(given, tuple | list) else (given, given)
    are_numbers = [type(each) for each in both] == [kind, kind]
    return both if are_numbers and all(0 < each < math.inf for each in both) else ()


@ops.constexpr
def _upsampling(size: Any, factor: Any, mode: str, corners: bool | None, recomputes: bool | None) -> tuple[Any, ...]:
    """Returns the target and the sampling, or nothing for another mode or for arguments that MindSpore refuses."""
    numbers = _two_positive(float, factor) if recomputes else _two_positive(int, size)
    if not numbers or (size if recomputes else factor) is not None:
        return ()
    target = bool(recomputes), *numbers
    if mode == "bilinear":
        return target, (True, bool(corners), not corners)
    if mode in ("nearest", "nearest-exact") and corners is None:
        return target, (False, False, mode == "nearest-exact")
    return ()


class _Upsample(Converted):
    """The stock cell reads its attributes at each call."""

    def plan(self) -> tuple[Any, ...]:
        return _upsampling(self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor)

    def kernel_takes(self, x: Tensor) -> bool:
        return fused("convolution") and is_float32(x) and x.ndim == 4 and len(self.plan()) > 0

    def with_kernel(self, x: Tensor) -> Tensor:
        return resize(x, *self.plan())


@ops.constexpr
def _stated_size(size: Any) -> tuple[int, ...]:
    return _two_positive(int, size.asnumpy().tolist() if isinstance(size, Tensor) else size)


def _to_size(x: Tensor, size: Any, sampling: Sampling) -> Any:
    if not (is_float32(x) and x.ndim == 4 and ops.isconstant(size) and ops.isconstant(sampling)):
        return NotImplemented
    sides = _stated_size(size)
    if not sides or (sampling[1] and sampling[2]):
        return NotImplemented
    return resize(x, (False, sides[0], sides[1]), sampling)


def _bilinear(x: Tensor, wanted: Any, corners: bool, centres: bool, **_: Any) -> Any:
    return _to_size(x, wanted, (True, corners, centres))


def _nearest(x: Tensor, wanted: Any, corners: bool, centres: bool, **_: Any) -> Any:
    return _to_size(x, wanted, (False, corners, centres))


def _first_nearest(x: Tensor, wanted: Any, corners: bool, centres: bool, **_: Any) -> Any:
    """On a CPU, the first version of this operator ignores `centres`."""
    return _to_size(x, wanted, (False, corners, False))


@operation(
    "convolution",
    fallback=_fallback,
    cells={nn.Upsample: _Upsample},
    primitives={
        "ResizeBilinearV2": _bilinear,
        "ResizeNearestNeighborV2": _nearest,
        "ResizeNearestNeighbor": _first_nearest,
    },
    in_graphs=True,
)
def resize(features: Tensor, target: Target, sampling: Sampling) -> Tensor:
    """Sides that are multiplied are rounded down."""
    return _resizing_kernel(target)(features, constant(sampling, "int32"))
