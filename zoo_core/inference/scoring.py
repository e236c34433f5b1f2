"""Scores a task on one or more splits, and knows which way each metric points."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from zoo_core.api.outcomes import Outcomes, gives_one_answer, joined, recorded_outcomes
from zoo_core.api.parts import Metric
from zoo_core.api.task import Task, task_metric
from zoo_core.base.errors import UserError
from zoo_core.data.rows import Rows
from zoo_core.inference.predictor import Inference, OnRows
from zoo_core.runtime.collectives import ALONE, Workers

_RANKS_WELL = 0.6
_LOWER_IS_BETTER = re.compile(
    r"\w*(loss|perplexity|error|entropy|deviance|distance|divergence)\w*|ppl|nll|bp[bcd]|r?ms?[als]?e|rmsle|[sw]?mape|"
    r"mase|m(ed)?a[de]|[wcept]er|err|f[pn]r|ece|brier|kld?|fid|lpips|crps|l[12]|cost|regret"
)
_HIGHER_IS_BETTER = re.compile(
    r"\w*(accuracy|precision|recall|auc)\w*|acc|f\d+|f1\w+|matthews|mcc|kappa|pearsonr?|spearmanr?|corr(elation)?|r2|"
    r"bleu\d?|chrf|rouge\w*|meteor|em|match|m?ap|mrr|ndcg\d*|m?iou|dice|jaccard|psnr|ssim|auroc|hits?|top\d+|reward"
)


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    examples_per_second: float | None
    one_answer: bool
    """Whether the model gives every row of the main split the same answer."""


class Scorer:
    """The first split gives the plain metric names; the others add theirs, as `accuracy_NAME`."""

    def __init__(
        self,
        task: Task,
        splits: Mapping[str, Rows],
        batch_size: int,
        further: Mapping[str, Metric] | None = None,
        *,
        always_compile: bool = False,
    ) -> None:
        """`further` holds the metrics of `train.metrics`."""
        self._task, self._batch_size, self._further = task, batch_size, further or {}
        self._metrics = metrics_of(task, self._further)
        self._splits = {
            name: Inference(task, rows, batch_size, always_compile=always_compile) for name, rows in splits.items()
        }
        self.n = len(next(iter(splits.values())))
        self.total_rows = sum(map(len, splits.values()))

    def for_task(self, task: Task) -> "Scorer":
        """Returns a scorer for another network that reads the same rows."""
        splits = {name: inference.rows for name, inference in self._splits.items()}
        return Scorer(task, splits, self._batch_size, self._further)

    def __call__(self, on_rows: OnRows = lambda rows: None, workers: Workers = ALONE) -> Scores:
        metrics: dict[str, float] = {}
        one_answer = False
        for number, (name, inference) in enumerate(self._splits.items()):
            suffix = name.removeprefix("dev") if number else ""
            scores, outcomes = self._task_scores(inference, on_rows, workers)
            scores |= {key: _computed(key, metric, outcomes) for key, metric in self._metrics.items()}
            metrics |= {metric + suffix: float(value) for metric, value in scores.items()}
            if number == 0 and outcomes:
                # A model of rare clicks may rightly say no to every row, and still rank them.
                one_answer = gives_one_answer(outcomes) and not metrics.get("auc", 0) > _RANKS_WELL
        main = next(iter(self._splits.values()))
        speed = main.timed_rows / main.timed_seconds if main.timed_rows else None
        return Scores(workers.from_first(metrics), speed, one_answer)

    def _task_scores(
        self, inference: Inference, on_rows: OnRows, workers: Workers
    ) -> tuple[dict[str, float], Outcomes | None]:
        """Returns what the task's `score` gives, if it has one, and the outcomes for registered metrics."""
        task, rows = self._task, inference.rows
        if not _scores_itself(task):
            batches = list(chain.from_iterable(inference.windows(partial(task.outcomes, rows), on_rows, workers)))
            return {}, joined(
                [outcomes for _, outcomes in batches if outcomes], np.concatenate([chosen for chosen, _ in batches])
            )
        outputs = list(inference.outputs(on_rows, workers))
        with recorded_outcomes() as recorded:
            scores = dict(task.score(rows, outputs))
        return scores, task.outcomes(rows, np.arange(len(rows)), outputs) or next(iter(recorded), None)


def metrics_of(task: Task, further: Mapping[str, Metric]) -> dict[str, Metric]:
    """Returns the registered metrics to compute: the task's own unless it has a `score`, and the further ones."""
    if _scores_itself(task):
        return {name: metric for name, metric in further.items() if name not in task.metric_names}
    return {name: further.get(name) or task_metric(task, name) for name in task.metric_names} | dict(further)


def direction_of(name: str, task: Task, further: Mapping[str, Metric]) -> bool | None:
    """Tells whether more of a metric is better: as it is declared, or else by its name. None if neither tells."""
    if metric := metrics_of(task, further).get(name):
        return metric.greater_is_better
    return task.greater_is_better.get(name, usual_direction(name))


def usual_direction(name: str) -> bool | None:
    """Tells whether more is better for a well-known name, such as `val_mae` or `top5Error`."""
    words = re.split(r"[\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())
    if any(map(_LOWER_IS_BETTER.fullmatch, words)):
        return "neg" in words  # as scikit-learn's neg_log_loss
    return True if any(map(_HIGHER_IS_BETTER.fullmatch, words)) else None


def _scores_itself(task: Task) -> bool:
    return getattr(task.score, "__func__", None) is not Task.score or type(task).outcomes is Task.outcomes


def _computed(name: str, metric: Metric, outcomes: Outcomes | None) -> float:
    try:
        if outcomes is None or outcomes.kind not in metric.takes:
            gives = outcomes.kind if outcomes else "no outcomes"
            raise ValueError(f"it is computed from {' or '.join(metric.takes)}, and this task gives {gives}")
        return metric.compute(outcomes)
    except ValueError as error:
        raise UserError(f"The metric {name} does not suit this run: {error}. Take it out of train.metrics.") from error
