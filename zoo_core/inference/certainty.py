"""`train.target_accuracy`: the least probability at which an answer is sure."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.special import betaincinv

from zoo_core.base.console import warn
from zoo_core.base.errors import Unsuited
from zoo_core.data.labels import name_of

Answer = Mapping[str, Any]
_RISK = 0.1  # that answers above a threshold only seem to reach the target, by the luck of the held-out rows


def confidence(answer: Answer) -> float | None:
    """The probability of an answer, if it has one."""
    chances, prediction = answer.get("probabilities"), answer.get("prediction")
    if not isinstance(chances, Mapping):
        return answer.get("score")
    if not isinstance(prediction, list):
        return max(chances.values())
    chosen = set(map(name_of, prediction))
    return min(chance if name in chosen else 1 - chance for name, chance in chances.items())


def marked(answer: dict[str, Any], threshold: float | None) -> dict[str, Any]:
    """The answer with `sure`, which stands right after the prediction."""
    is_sure = threshold is not None and (confidence(answer) or 0.0) >= threshold
    return {"prediction": answer["prediction"], "sure": bool(is_sure)} | answer


def _is_right(case: Answer) -> bool | None:
    chances = case.get("probabilities")
    if "right" in case or not isinstance(chances, Mapping):
        return case.get("right")
    if isinstance(case.get("truth"), list):
        return set(case["truth"]) == set(map(name_of, case["prediction"]))
    return max(chances, key=chances.__getitem__) == case["truth"] if "truth" in case else None


def unsuited() -> Unsuited:
    return Unsuited(
        "train.target_accuracy needs answers that have a probability and are right or wrong, such as classes, and this "
        "task gives none. Leave that option out. A plugin's task gives them through `review`."
    )


class Tally:
    """How probable each of some answers is, and whether it is right."""

    def __init__(self, cases: Iterable[Answer] = ()) -> None:
        self._confidences: list[float] = []
        self._right: list[bool] = []
        for case in cases:
            self.add(case)

    def __len__(self) -> int:
        return len(self._right)

    def add(self, case: Answer) -> None:
        chance, is_right = confidence(case), _is_right(case)
        if chance is None or is_right is None:
            raise unsuited()
        self._confidences.append(chance)
        self._right.append(is_right)

    def threshold(self, target: float) -> float | None:
        """The lowest above which the lower Clopper-Pearson bound of the accuracy reaches the target."""
        order = np.argsort(self._confidences)[::-1]
        chances, right = np.array(self._confidences)[order], np.cumsum(np.array(self._right)[order])
        wrong = np.arange(1, len(order) + 1) - right
        reaches = (betaincinv(right, wrong + 1, _RISK) >= target) & (np.diff(chances, append=-1) < 0)
        if reaches.any():
            return float(chances[reaches][-1])
        warn(
            f"No answer will be sure: on the {len(order):,} held-out rows, no threshold shows an accuracy of "
            f"{target:g}. That takes at least {math.ceil(math.log(_RISK, target)):,} right answers in a row. Lower "
            "train.target_accuracy, or fit it on more rows. With --folds, it is fitted on all of them."
        )
        return None

    def measured(self, target: float, threshold: float | None) -> dict[str, Any]:
        """The `sure` of a result."""
        are_sure = np.array(self._confidences) >= (math.inf if threshold is None else threshold)
        accuracy = float(np.array(self._right)[are_sure].mean()) if are_sure.any() else None
        return {"target": target, "threshold": threshold, "share": float(are_sure.mean()), "accuracy": accuracy}
