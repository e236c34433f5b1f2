"""Losses that families share. Each gives one value for each row, for the caller to weigh and sum."""

from mindspore import Tensor, ops

from zoo_core import kernels
from zoo_models.nn.layers import linear

_product, _by_rows = ops.MatMul(), ops.MatMul(transpose_b=True)


def cross_entropies(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Returns the cross-entropy of each row, from logits (rows, classes) and the number of each row's class.

    Smoothing puts that share on the other classes, as ModelZoo does. PyTorch spreads it over the target too.
    """
    logs = ops.log_softmax(logits, -1)
    of_target = ops.gather_elements(logs, 1, ops.expand_dims(targets, 1)).reshape(-1)
    if smoothing == 0:
        return -of_target
    each_other = smoothing / (logits.shape[1] - 1)
    return -(of_target * (1 - smoothing - each_other) + logs.sum(1) * each_other)


def _partition_fallback(hidden: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    """The gradient is the softmax's mean of the logits' gradients.

    So this adds the mean logit and takes it away again, and no element-wise operator has to pass over (rows, words) on
    the way back, as it would with the fallback of `log_sum_exp`.
    """
    logits = ops.stop_gradient(linear(hidden, table, bias))
    shares = ops.stop_gradient(ops.softmax(logits, -1))
    value = ops.stop_gradient(ops.amax(logits, 1) - ops.log(ops.amax(shares, 1)))
    mean_logit = (_product(shares, table) * hidden).sum(1)
    if bias is not None:
        mean_logit = mean_logit + _product(shares, bias.reshape(-1, 1)).reshape(-1)
    return value + (mean_logit - ops.stop_gradient(mean_logit))


@kernels.operation("log-sum-exp", fallback=_partition_fallback)
def log_partition(hidden: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    """Returns, for each row, log Σ exp of its logits `hidden · tableᵀ + bias`."""
    return kernels.log_sum_exp(linear(hidden, table, bias))


def _target_logits(hidden: Tensor, table: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    logits = (ops.gather(table, targets, 0) * hidden).sum(1)
    return logits if bias is None else logits + ops.gather(bias, targets, 0)


@kernels.operation("log-sum-exp", fallback=_partition_fallback)
def _partition_in_blocks(hidden: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    return kernels.dense_log_sum_exp(hidden, table, bias)


def word_losses_in_blocks(hidden: Tensor, table: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """`word_losses` for training, with no matrix of logits. If the table trains, that costs a third more arithmetic."""
    return _partition_in_blocks(hidden, table, bias) - _target_logits(hidden, table, bias, targets)


def word_losses(hidden: Tensor, table: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """`cross_entropies` over a large vocabulary, from the hidden states and the output table."""
    total, of_target = log_partition(hidden, table, bias), _target_logits(hidden, table, bias, targets)
    if smoothing == 0:
        return total - of_target
    every = _by_rows(hidden, table.sum(0, keepdims=True)).reshape(-1)
    if bias is not None:
        every = every + bias.sum()
    each_other = smoothing / (table.shape[0] - 1)
    return total - of_target * (1 - smoothing - each_other) - every * each_other
