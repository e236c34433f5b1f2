"""Losses that families share. Each gives one value for each row, for the caller to weigh and sum."""

from mindspore import Tensor, ops


def cross_entropies(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Smoothing puts that share on the other classes, as ModelZoo does. PyTorch spreads it over the target too."""
    logs = ops.log_softmax(logits, -1)
    own = ops.gather_elements(logs, 1, ops.expand_dims(targets, 1)).reshape(-1)
    if smoothing == 0:
        return -own
    each_other = smoothing / (logits.shape[1] - 1)
    return -(own * (1 - smoothing - each_other) + logs.sum(1) * each_other)


def binary_cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    return ops.binary_cross_entropy_with_logits(logits, targets, reduction="none")
