"""A dense layer. A loaded model multiplies by a prepacked copy of the weight."""

from typing import Any, ClassVar

from mindspore import Parameter, Tensor, nn, ops

from zoo_core.ops.converted import Converted
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, define

_by_rows, _add_bias, _reshape = ops.MatMul(transpose_b=True), ops.BiasAdd(), ops.Reshape()


def _outputs(x: Shape, weight: Shape, *_: Shape) -> Shape:
    return *x[:-1], weight[0]


def _back(x: Tensor, weight: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _to_input(dy, weight), _to_weight(dy, x)


def _with_bias_back(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return _to_input(dy, weight), _to_weight(dy, x), _to_bias(dy)


_dense = define("dense", _outputs, _back, "*I OI")
_with_bias = define("dense_with_bias", _outputs, _with_bias_back, "*I OI O")
_to_input = define("dense_to_input", lambda dy, weight: (*dy[:-1], weight[1]))
_to_weight = define("dense_to_weight", lambda dy, x: (dy[-1], x[-1]))
_to_bias = define("dense_to_bias", lambda dy: (dy[-1],))


def _fallback(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if values.ndim != 2:
        rows = _of_rows(_reshape(values, (-1, weight.shape[1])), weight, bias)
        return _reshape(rows, values.shape[:-1] + (weight.shape[0],))  # noqa: RUF005 (the compiler needs it)
    return _of_rows(values, weight, bias)


def _of_rows(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if values.dtype != weight.dtype:
        weight, bias = ops.cast(weight, values.dtype), None if bias is None else ops.cast(bias, values.dtype)
    return _by_rows(values, weight) if bias is None else _add_bias(_by_rows(values, weight), bias)


class _Dense(Converted):
    stands_in_for: ClassVar = {"matmul": ("MatMul",), "bias_add": ("BiasAdd",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if cell.matmul.transpose_b and not cell.matmul.transpose_a else None

    def kernel_takes(self, x: Tensor) -> bool:
        return fused("dense") and is_float32(x)

    def with_kernel(self, x: Tensor) -> Tensor:
        y = dense(x, self.weight, self.bias if self.has_bias else None)
        return activated(y, self.activation) if self.activation_flag else y


def activated(y: Tensor, activation: Any) -> Tensor:
    """Applies the activation of an `nn.Dense` to rows, as the stock cell does."""
    return activation(y) if y.ndim == 2 else _reshape(activation(_reshape(y, (-1, y.shape[-1]))), y.shape)


@operation("dense", fallback=_fallback, cells={nn.Dense: _Dense})
def dense(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Computes a dense layer: (..., inputs) and (outputs, inputs) -> (..., outputs). Its group is `dense`."""
    return _dense(values, weight) if bias is None else _with_bias(values, weight, bias)


class DenseLayer(nn.Cell):
    """A dense layer with the `weight` (outputs, inputs) and the `bias` that it is given. `train.lora` adapts it.

    A subclass that does more calls `project`, which LoRA replaces by a product that needs no gradient of the weight.
    """

    def __init__(self, weight: Parameter, bias: Parameter | None = None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias

    def construct(self, values: Tensor) -> Tensor:
        return self.project(values)

    def project(self, values: Tensor) -> Tensor:
        """Maps (..., inputs) to (..., outputs)."""
        return dense(values, self.weight, self.bias)
