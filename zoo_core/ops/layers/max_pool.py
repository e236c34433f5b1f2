"""The pooling of zoo's own image networks, whose feature maps have their channels last on the kernels."""

from mindspore import Tensor, ops

from zoo_core.ops.layers.convolution import always
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Gradients, define

_stock = ops.MaxPool(2, 2)


def _back(x: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (_pooled_back(x, dy),)


_pooled = define("max_pool", lambda x: (x[0], x[1] // 2, x[2] // 2, x[3]), _back, "NHWC")
_pooled_back = define("max_pool_back", lambda x, dy: x)


def _fallback(features: Tensor) -> Tensor:
    return _stock(features)


@operation("convolution", fallback=_fallback, suits=always)
def max_pool(features: Tensor) -> Tensor:
    """Returns the maximum of each 2 x 2 window of feature maps (N, H, W, C). Its group is `convolution`.

    Where the group is not `fused`, the maps are (N, C, H, W).
    """
    return _pooled(features)
