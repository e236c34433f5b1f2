"""The denominator of a softmax."""

from collections.abc import Sequence
from typing import Any

from mindspore import Tensor, ops

from zoo_core.ops import onnx
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, Shape, define


def _one_for_each_row(logits: Shape) -> Shape:
    return logits[:-1]


def _back(logits: Tensor, total: Tensor, dtotal: Tensor) -> Gradients:
    return (_to_logits(logits, total, dtotal),)


_log_sum_exp = define("log_sum_exp", _one_for_each_row, _back, "*W")
_to_logits = define("log_sum_exp_back", lambda logits, *_: logits)


def _fallback(logits: Tensor) -> Tensor:
    return ops.logsumexp(logits, -1)


def _primitive(logits: Tensor, axes: Sequence[int], keeps_axis: bool, **_: Any) -> Any:
    if not (fused("log-sum-exp") and is_float32(logits) and tuple(axes) in ((-1,), (logits.ndim - 1,))):
        return NotImplemented
    return ops.expand_dims(log_sum_exp(logits), -1) if keeps_axis else log_sum_exp(logits)


@operation(
    "log-sum-exp",
    fallback=_fallback,
    onnx=lambda logits: onnx.op("ReduceLogSumExp", logits, (-1,), keepdims=False),
    shapes=_one_for_each_row,
    primitives={"LogSumExp": _primitive},
)
def log_sum_exp(logits: Tensor) -> Tensor:
    """Returns the log of the softmax's denominator: (..., classes) -> (...). Its group is `log-sum-exp`."""
    return _log_sum_exp(logits)
