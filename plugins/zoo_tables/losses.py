"""What the members of an ensemble are trained on. Shapes: M members of a design, B rows, C outputs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import kernels
from zoo_tables.calibration import Loss
from zoo_tables.targets import BoundedAmount, Target

LEAST_RATIO = 1e-4  # of an amount to the mean, since the logarithms that fit zeros would fall without end
_USUAL_POWER, _LONG_TAIL_POWER = 1.2, 1.7
_FARTHEST = 30.0


def power_for(target: BoundedAmount) -> float:
    """The variance of an amount is taken to grow with this power of its mean."""
    return _LONG_TAIL_POWER if target.is_logarithmic else _USUAL_POWER


def deviance(logs: Any, ratios: Any, power: float, exp: Callable[[Any], Any]) -> Any:
    """Tweedie's, on tensors or arrays. Unlike a squared error of logarithms, it is lowest at the amounts' mean."""
    low, high = 1 - power, 2 - power
    return 2 * (ratios**high / (low * high) - ratios * exp(low * logs) / low + exp(high * logs) / high)


def ratios_of(target: BoundedAmount, truth: np.ndarray) -> np.ndarray:
    return np.maximum(truth / target.mean, LEAST_RATIO)


def held_out_loss(target: BoundedAmount, truth: np.ndarray) -> Loss:
    """Of standardised amounts. With a long tail, a squared error would hang on the few largest."""
    return _mean_deviance(target, truth) if target.is_logarithmic else _mean_squared_error(target, truth)


def _mean_squared_error(target: BoundedAmount, truth: np.ndarray) -> Loss:
    wanted = target.for_training(truth)[:, None]

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        return float(np.square(outputs - wanted).mean()), 2 * (outputs - wanted) / len(truth)

    return loss


def _mean_deviance(target: BoundedAmount, truth: np.ndarray) -> Loss:
    ratios, variation, power = ratios_of(target, truth)[:, None], target.deviation / target.mean, power_for(target)

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        predicted = np.maximum(outputs * variation + 1, LEAST_RATIO)
        slopes = 2 * variation * (predicted - ratios) / predicted**power * (predicted > LEAST_RATIO)
        return float(deviance(np.log(predicted), ratios, power, np.exp).mean()), slopes / len(truth)

    return loss


class MemberLoss(nn.Cell):
    """Each member's own loss. A batch's `weights`, (M B,), are 0 for the rows that a member holds out."""

    def __init__(self, network: nn.Cell, target: Target) -> None:
        super().__init__()
        self.network, self.classes = network, len(target.labels or ())
        self.power = power_for(target) if isinstance(target, BoundedAmount) else 0.0

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        outputs = self.network.for_losses(batch["features"])
        total = self._of_design(0, outputs[0], batch)
        for design in range(1, len(outputs)):
            total = total + self._of_design(design, outputs[design], batch)
        return {"rows": (total * batch["weights"]).sum()}

    def _of_design(self, design: int, outputs: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """(M, B, C) -> (M B,)."""
        if self.classes > 2:
            logits = outputs.reshape(-1, self.classes)
            return kernels.log_sum_exp(logits) - ops.gather(logits.reshape(-1), batch["targets"], 0)
        flat = outputs.reshape(-1)
        if self.classes == 2:
            return ops.binary_cross_entropy_with_logits(flat, batch["targets"], reduction="none")
        if self.network.logarithmic[design]:
            return (
                deviance(flat.clip(-_FARTHEST, _FARTHEST), batch["ratios"], self.power, ops.exp)
                / self.network.spread**2
            )
        return ops.square(flat - batch["targets"])

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"rows": float(batch["weights"].sum()) * len(self.network.designs)}
