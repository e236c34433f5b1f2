"""Batch norm with its activation, for zoo's own image networks, whose channels come last on the kernels."""

import math
from functools import cache
from typing import Any

from mindspore import Tensor, ops

from zoo_core.ops.layers.sync_batch_norm import synced, workers_on_stock
from zoo_core.ops.library import fused
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Gradient, Gradients, Tensors, constant, define


def batch_norm_gradient(kernel: str) -> Gradient:
    """Defines the kernel that goes back through a batch norm, in either layout, and returns its gradient."""
    normalised_back = define(kernel, lambda x, scale, *_: (x, scale, scale))

    def back(
        x: Tensor,
        scale: Tensor,
        shift: Tensor,
        settings: Tensor,
        mean: Tensor,
        variance: Tensor,
        out: Tensors,
        dout: Tensors,
    ) -> Gradients:
        found = normalised_back(x, scale, shift, settings, out[1], dout[0])
        return found[0], found[1], found[2], None, None, None

    return back


_norm = define("batch_norm", lambda x, *_: (x, (3, x[-1])), batch_norm_gradient("batch_norm_back"), "NHWC C C * C C")


@ops.constexpr
@cache
def stock_batch_norm(eps: float, moves_by: float, measures: float) -> ops.Primitive:
    return ops.BatchNorm(bool(measures), eps, moves_by)


@ops.constexpr
def _name_of_clamp(low: float, high: float) -> str:
    return {(-math.inf, math.inf): "none", (0, math.inf): "relu", (0, 6): "relu6"}.get((low, high), "other")


def _fallback(
    features: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, settings: tuple[float, ...]
) -> Tensor:
    eps, moves_by, low, high, measures = settings
    if workers_on_stock(measures):
        features = synced(features, scale, shift, mean, variance, eps, moves_by, 3 if fused("convolution") else 1)
    else:
        features = stock_batch_norm(eps, moves_by, measures)(features, scale, shift, mean, variance)[0]
    clamp = _name_of_clamp(low, high)
    if clamp == "relu":
        return ops.relu(features)
    if clamp == "relu6":
        return ops.relu6(features)
    return features if clamp == "none" else ops.clamp(features, low, high)


def _suits(*arguments: Any) -> bool:
    return not workers_on_stock(arguments[-1][-1])


@operation("convolution", fallback=_fallback, suits=_suits)
def batch_norm(
    features: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, settings: tuple[float, ...]
) -> Tensor:
    """Batch norm of feature maps (N, H, W, C), and then a clamp. Its group is `convolution`.

    `settings` are eps, the share by which the moving statistics move, the two ends of the clamp, and whether to measure
    the batch. If so, `mean` and `variance` are updated in place. Where the group is not `fused`, the maps are
    (N, C, H, W).
    """
    return _norm(features, scale, shift, constant(settings), mean, variance)[0]
