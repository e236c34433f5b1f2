"""The kernels of image networks. Their feature maps are NHWC."""

from functools import partial

from mindspore import Tensor

from zoo_core.ops.operators import Gradient, Gradients, Shape, Tensors, constant, define, operator


def convolve(features: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Convolves feature maps (N, H, W, C), padded by K // 2. Its group is `convolution`.

    The weight is (outputs, inputs, K, K), or (channels, 1, 3, 3) for a depthwise convolution.
    """
    return operator("convolution/2" if stride == 2 else "convolution/1")(features, weight, constant((stride,), "int32"))


def _convolved(step: int, x: Shape, weight: Shape, stride: Shape) -> Shape:
    if weight[1] != x[3] and tuple(weight) != (x[3], 1, 3, 3):
        raise ValueError(f"A convolution with a weight of {weight} cannot take {x[3]} channels.")
    return x[0], -(-x[1] // step), -(-x[2] // step), weight[0]


def convolution_gradient(function: str) -> Gradient:
    """Defines the two kernels that go back through a convolution, in either layout, and returns its gradient."""
    to_input, to_weight = f"{function}_to_input", f"{function}_to_weight"
    define(to_input, lambda x, *_: x)
    define(to_weight, lambda x, weight, *_: weight)

    def back(x: Tensor, weight: Tensor, window: Tensor, y: Tensor, dy: Tensor) -> Gradients:
        return operator(to_input)(x, weight, window, dy), operator(to_weight)(x, weight, window, dy), None

    return back


for _stride in (1, 2):
    define(f"convolution/{_stride}", partial(_convolved, _stride), convolution_gradient("convolution"), "NHWC OIKK")


def batch_norm(
    features: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, settings: tuple[float, ...]
) -> Tensor:
    """Batch norm of feature maps (N, H, W, C), and then a clamp. Its group is `convolution`.

    `settings` are eps, the share by which the moving statistics move, the two ends of the clamp, and whether to measure
    the batch. If so, `mean` and `variance` are updated in place.
    """
    return operator("batch_norm")(features, scale, shift, constant(settings), mean, variance)[0]


def batch_norm_gradient(kernel: str) -> Gradient:
    """Defines the kernel that goes back through a batch norm, in either layout, and returns its gradient."""
    define(kernel, lambda x, scale, *_: (x, scale, scale))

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
        found = operator(kernel)(x, scale, shift, settings, out[1], dout[0])
        return found[0], found[1], found[2], None, None, None

    return back


define("batch_norm", lambda x, *_: (x, (3, x[-1])), batch_norm_gradient("batch_norm_back"), "NHWC C C * C C")


def max_pool(features: Tensor) -> Tensor:
    """Returns the maximum of each 2 x 2 window of feature maps (N, H, W, C). Its group is `convolution`."""
    return operator("max_pool")(features)


def _max_pool_back(x: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (operator("max_pool_back")(x, dy),)


define("max_pool", lambda x: (x[0], x[1] // 2, x[2] // 2, x[3]), _max_pool_back, "NHWC")
define("max_pool_back", lambda x, dy: x)
