"""What the loop knows besides tensors. It is saved in each checkpoint's manifest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from zoo_core.metrics import LOWER_IS_BETTER


@dataclass
class Progress:
    metrics: dict[str, float | None] | None = None
    """Of this step's weights, if the loop has evaluated them."""
    score: float | None = None
    """What this step competes with to be the best checkpoint. Higher is better."""
    best_score: float | None = None
    evaluations_since_best: int = 0
    timed_examples: int = 0
    timed_seconds: float = 0.0

    @property
    def examples_per_second(self) -> float | None:
        return self.timed_examples / self.timed_seconds if self.timed_examples else None

    def compete(self, metrics: Mapping[str, float], best_by: str) -> bool:
        """Enter this step's metrics for the best checkpoint, and say whether it may be the best so far."""
        score = -metrics[best_by] if best_by.endswith(LOWER_IS_BETTER) else metrics[best_by]
        self.score = score if math.isfinite(score) else None
        better = self.score is not None and (self.best_score is None or self.score > self.best_score)
        self.best_score = self.score if better else self.best_score
        self.evaluations_since_best = 0 if better else self.evaluations_since_best + 1
        return self.score is not None and self.score == self.best_score
