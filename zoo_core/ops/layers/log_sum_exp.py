"""The denominator of a softmax."""

from mindspore import Tensor

from zoo_core.ops.operators import Gradients, define, operator


def log_sum_exp(logits: Tensor) -> Tensor:
    """Returns the log of the softmax's denominator: (T, classes) -> (T,). Its group is `log-sum-exp`."""
    return operator("log_sum_exp")(logits)


def _log_sum_exp_back(logits: Tensor, total: Tensor, dtotal: Tensor) -> Gradients:
    return (operator("log_sum_exp_back")(logits, total, dtotal),)


define("log_sum_exp", lambda logits: logits[:1], _log_sum_exp_back, "TW")
define("log_sum_exp_back", lambda logits, *_: logits)
