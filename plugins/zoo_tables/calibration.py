"""Weighs the designs of an ensemble, and calibrates its probabilities, on the rows that its members held out.

Shapes: K designs, R rows, C outputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Outputs, (R, C) -> their mean loss, and its gradient."""
_ROWS_TO_TRUST = 200  # on fewer, fitted weights did worse than equal ones
_MOST_WEIGHT = 3.0


class Blend(NamedTuple):
    weights: np.ndarray
    shift: np.ndarray
    loss: float


def log_loss(truth: np.ndarray, weights: np.ndarray, outputs: int) -> Loss:
    """As in Platt's scaling, the targets leave room for one mistake, so that a few easy rows do not prove certainty."""
    classes, doubt = max(outputs, 2), 1 / (len(truth) + 2)
    targets = np.full((len(truth), classes), doubt / (classes - 1))
    targets[np.arange(len(truth)), truth] = 1 - doubt
    shares = (weights / max(weights.sum(), 1e-30))[:, None]

    def of_two(logits: np.ndarray) -> tuple[float, np.ndarray]:
        losses = np.logaddexp(0, logits) - targets[:, 1:] * logits
        return float((losses * shares).sum()), (expit(logits) - targets[:, 1:]) * shares

    def of_many(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(logits, axis=1)
        return float(-(logs * targets * shares).sum()), (np.exp(logs) - targets) * shares

    return of_two if outputs == 1 else of_many


def blend_logits(logits: np.ndarray, loss: Loss) -> Blend:
    """The weights' sum is the inverse of a temperature, and the shift mends the share of each class."""
    count, rows, _ = logits.shape
    centre = logits.mean((0, 1), dtype=np.float64)
    centred = logits - centre
    scale = loss(logits.mean(0, dtype=np.float64))[0] or 1.0

    def objective(found: np.ndarray) -> tuple[float, np.ndarray]:
        weights, shift = found[:count], found[count:]
        value, slopes = loss(np.einsum("k,krc->rc", weights, centred) + centre + shift)
        penalty, pull = _unevenness(weights, rows)
        to_weights = np.einsum("krc,rc->k", centred, slopes) / scale + pull
        return value / scale + penalty + shift @ shift / rows, np.r_[
            to_weights, slopes.sum(0) / scale + 2 * shift / rows
        ]

    start = np.r_[np.full(count, 1 / count), np.zeros_like(centre)]
    best, value = _minimum(objective, start, [(0, _MOST_WEIGHT)] * count + [(None, None)] * len(centre))
    return Blend(best[:count], best[count:] + (1 - best[:count].sum()) * centre, value * scale)


def blend_amounts(amounts: np.ndarray, loss: Loss) -> Blend:
    """The weights add up to 1, so that the blend stays within the members' bounds."""
    count, rows, outputs = amounts.shape
    scale = loss(amounts.mean(0, dtype=np.float64))[0] or 1.0

    def objective(found: np.ndarray) -> tuple[float, np.ndarray]:
        weights = found / found.sum()
        value, slopes = loss(np.einsum("k,krc->rc", weights, amounts))
        penalty, pull = _unevenness(weights, rows)
        to_weights = np.einsum("krc,rc->k", amounts, slopes) / scale + pull
        return value / scale + penalty, (to_weights - to_weights @ weights) / found.sum()

    best, value = _minimum(objective, np.full(count, 1 / count), [(1e-6, 1)] * count)
    return Blend(best / best.sum(), np.zeros(outputs), value * scale)


def _unevenness(weights: np.ndarray, rows: int) -> tuple[float, np.ndarray]:
    """A penalty on unequal weights, and its gradient."""
    apart, strength = weights - weights.mean(), _ROWS_TO_TRUST / rows
    return float(strength * apart @ apart), 2 * strength * apart


def _minimum(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, bounds: list
) -> tuple[np.ndarray, float]:
    found = minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 40, "ftol": 1e-5}
    )
    return found.x, float(found.fun)
