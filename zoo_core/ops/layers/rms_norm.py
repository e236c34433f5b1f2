"""Normalisation by the root mean square."""

from mindspore import Tensor, float32, ops

from zoo_core.ops import onnx
from zoo_core.ops.operation import operation
from zoo_core.ops.operators import Gradients, constant, define

_mul, _mean, _rsqrt = ops.Mul(), ops.ReduceMean(keep_dims=True), ops.Rsqrt()


def _back(x: Tensor, scale: Tensor, eps: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    found = _to_inputs(x, scale, eps, dy)
    return found[0], found[1], None


_rms_norm = define("rms_norm", lambda x, *_: x, _back, "*W W")
_to_inputs = define("rms_norm_back", lambda x, scale, *_: (x, scale))


def _fallback(values: Tensor, scale: Tensor, eps: float) -> Tensor:
    wide = ops.cast(values, float32)  # the squares overflow float16
    return ops.cast(_mul(_mul(wide, _rsqrt(_mean(_mul(wide, wide), -1) + eps)), scale), values.dtype)


def _as_onnx(values: onnx.Value, scale: onnx.Tensor, eps: float) -> onnx.Value:
    """Builds it in the form that ONNX Runtime fuses."""
    root = onnx.op("Sqrt", onnx.op("ReduceMean", onnx.op("Pow", values, 2), (-1,)) + eps)
    return onnx.op("Mul", scale, values / root)


@operation("layer-norm", fallback=_fallback, onnx=_as_onnx)
def rms_norm(values: Tensor, scale: Tensor, eps: float) -> Tensor:
    """RMSNorm over the last axis of (..., width). Its group is `layer-norm`."""
    return _rms_norm(values, scale, constant((eps,)))
