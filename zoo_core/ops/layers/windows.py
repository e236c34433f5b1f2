"""What the layers share that slide a window over feature maps as `mindspore.nn` lays them out, (N, C, H, W).

Lines, (N, C, W), count as maps with a height of 1.
"""

from collections.abc import Sequence
from typing import Any

from mindspore import Tensor, ops

from zoo_core.ops.converted import Converted
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32
from zoo_core.ops.operators import Shape, constant

Pair = tuple[int, int]
Padding = tuple[int, int, int, int]
Geometry = tuple[Pair, Pair, Pair, Padding | None, bool]
"""A window's size, stride and dilation; the padding at the top, bottom, left and right, or None for as much as gives
an output for every stride; and whether the size of the output is rounded up.
"""
NO_PADDING = 0, 0, 0, 0
_PAD_MODES = "pad", "same", "valid"  # by the numbers that some operators have for them


class OnFeatureMaps(Converted):
    """A cell whose `settings` give `kernel_ranks`, the numbers of axes that its stock code takes."""

    def kernel_takes(self, x: Tensor) -> bool:
        return fused("convolution") and is_float32(x) and x.ndim in self.kernel_ranks


def pair(value: int | Sequence[int]) -> Pair:
    """Operators give a window's sizes as one number, for each axis of the map, or for the batch and channels too."""
    return (value, value) if isinstance(value, int) else (value[-2:][0], value[-1])


@ops.constexpr
def geometry_of(kernel: Any, stride: Any, dilation: Any, mode: int | str, padding: Any, rounds_up: bool) -> Geometry:
    """Takes the attributes of a stock operator. `padding` ends with the top, the bottom, the left and the right."""
    mode = _PAD_MODES[mode] if isinstance(mode, int) else mode.lower()
    sides: Any = {"same": None, "valid": NO_PADDING, "pad": tuple(padding[-4:])}[mode]
    return pair(kernel), pair(stride), pair(dilation), sides, bool(rounds_up)


def stock_padding(geometry: Geometry) -> tuple[str, Padding]:
    """Returns the mode and the padding as stock operators take them."""
    return ("same", NO_PADDING) if geometry[3] is None else ("pad", geometry[3])


@ops.constexpr
def window_of(geometry: Geometry) -> Tensor:
    """Returns the `Window` of nchw.h."""
    kernel, stride, dilation, padding, _ = geometry
    return constant((*kernel, *stride, *dilation, *((-1, -1) if padding is None else padding[::2])), "int32")


def reach(geometry: Geometry, axis: int) -> int:
    return (geometry[0][axis] - 1) * geometry[2][axis] + 1


def windows_along(geometry: Geometry, axis: int, size: int) -> int:
    _, stride, _, padding, rounds_up = geometry
    step = stride[axis]
    if padding is None:
        return -(-size // step)
    before, after = padding[2 * axis : 2 * axis + 2]
    count = (size + before + after - reach(geometry, axis) + (step - 1 if rounds_up else 0)) // step + 1
    return count - (rounds_up and (count - 1) * step >= size + before)  # no window begins in the padding at the end


def sides_of(features: Shape) -> Pair:
    return (1, features[2]) if len(features) == 3 else (features[-2], features[-1])


def with_sides(features: Shape, channels: int, geometry: Geometry, sides: Sequence[int]) -> Shape:
    """Returns the shape of a result, which has as many axes as the input."""
    if min(sides) < 1 or (len(features) == 3 and sides[0] != 1):
        raise ValueError(f"A window of {geometry[0]} does not fit into feature maps of {tuple(features[2:])}.")
    return features[0], channels, *features[2:-2], *(sides[1:] if len(features) == 3 else sides)


def slid(features: Shape, channels: int, geometry: Geometry) -> Shape:
    """Returns the shape of a result with a value for each window."""
    sides = [windows_along(geometry, axis, size) for axis, size in enumerate(sides_of(features))]
    return with_sides(features, channels, geometry, sides)


def as_images(features: Tensor) -> Tensor:
    return ops.expand_dims(features, 2) if features.ndim == 3 else features


def ranked_like(images: Tensor, features: Tensor) -> Tensor:
    return ops.squeeze(images, 2) if features.ndim == 3 else images
