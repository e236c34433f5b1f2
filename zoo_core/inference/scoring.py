"""Scores a task on one or more splits, and knows which way each metric points."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zoo_core.api.outcomes import Outcomes, gives_one_answer, joined, recorded_outcomes
from zoo_core.api.parts import Metric
from zoo_core.api.task import Task, task_metric
from zoo_core.base.errors import UserError
from zoo_core.data.rows import Rows, Taken
from zoo_core.inference.bootstrap import Draw, Statistic, drawing_from
from zoo_core.inference.predictor import Inference, OnRows, in_order
from zoo_core.runtime.collectives import ALONE, Workers

_RANKS_WELL = 0.6
_COST_OF_OBJECTS, _COST_OF_SCORE, _LOGITS_FOR_ONE = 10, 20, 5
_LOWER_IS_BETTER = re.compile(
    r"\w*(loss|perplexity|error|entropy|deviance|distance|divergence)\w*|ppl|nll|bp[bcd]|r?ms?[als]?e|rmsle|[sw]?mape|"
    r"mase|m(ed)?a[de]|[wcept]er|err|f[pn]r|ece|brier|kld?|fid|lpips|crps|l[12]|cost|regret"
)
_HIGHER_IS_BETTER = re.compile(
    r"\w*(accuracy|precision|recall|auc)\w*|acc|f\d+|f1\w+|matthews|mcc|kappa|pearsonr?|spearmanr?|corr(elation)?|r2|"
    r"bleu\d?|chrf|rouge\w*|meteor|em|match|m?ap|mrr|ndcg\d*|m?iou|dice|jaccard|psnr|ssim|auroc|hits?|top\d+|reward"
)

Watch = Callable[[int, Any], None]
"""Told the number and the output of each row, in order."""


@dataclass(frozen=True)
class ScoredSplit:
    """What is kept of an evaluation, so that any of its rows can be scored again without the network."""

    suffix: str
    n: int
    names: Sequence[str]
    rising: Collection[str]
    """The metrics of which more is better."""
    outcomes: Outcomes | None
    statistics: Callable[[], list[Statistic]]
    """Between them, they compute all the metrics."""
    metrics: Mapping[str, Metric] | None = None
    """What computes them all from the outcomes, unless the task scores itself."""


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    examples_per_second: float | None
    one_answer: bool
    """Whether the model gives every row of the main split the same answer."""
    splits: Mapping[str, ScoredSplit]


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
        self.main_rows = next(iter(splits.values()))
        self.n = len(self.main_rows)
        self.total_rows = sum(map(len, splits.values()))

    def for_task(self, task: Task) -> "Scorer":
        """Returns a scorer for another network that reads the same rows."""
        splits = {name: inference.rows for name, inference in self._splits.items()}
        return Scorer(task, splits, self._batch_size, self._further)

    def __call__(
        self, on_rows: OnRows = lambda rows: None, workers: Workers = ALONE, watch: Watch | None = None
    ) -> Scores:
        """`watch` sees the rows of the main split."""
        metrics: dict[str, float] = {}
        one_answer, splits = False, {}
        for number, (name, inference) in enumerate(self._splits.items()):
            suffix = name.removeprefix("dev") if number else ""
            scores, outcomes, statistics = self._scored(inference, on_rows, workers, None if number else watch)
            rising = {key for key in scores if _direction(key, self._task, self._metrics)}
            registered = None if _scores_itself(self._task) else self._metrics
            splits[name] = ScoredSplit(
                suffix, len(inference.rows), list(scores), rising, outcomes, statistics, registered
            )
            metrics |= {metric + suffix: float(value) for metric, value in scores.items()}
            if number == 0 and outcomes:
                if signed := {key: text for key, each in self._metrics.items() if (text := each.signature(outcomes))}:
                    self._task.signatures = {**self._task.signatures, **signed}
                # A model of rare clicks may rightly say no to every row, and still rank them.
                one_answer = gives_one_answer(outcomes) and not metrics.get("auc", 0) > _RANKS_WELL
        main = next(iter(self._splits.values()))
        speed = main.timed_rows / main.timed_seconds if main.timed_rows else None
        return Scores(workers.from_first(metrics), speed, one_answer, splits)

    def _scored(
        self, inference: Inference, on_rows: OnRows, workers: Workers, watch: Watch | None
    ) -> tuple[dict[str, float], Outcomes | None, Callable[[], list[Statistic]]]:
        """Returns the metrics, the outcomes for registered ones, and what scores any of the rows again."""
        task, rows, metrics = self._task, inference.rows, self._metrics

        def keep(chosen: np.ndarray, outputs: Sequence[Any]) -> tuple[Outcomes | None, Sequence[Any]]:
            return task.outcomes(rows, chosen, outputs), outputs if watch else ()

        if not _scores_itself(task):
            batches = []
            for window in inference.windows(keep, on_rows, workers):
                batches += [(chosen, outcomes) for chosen, (outcomes, _) in window]
                if watch:
                    for row, output in in_order([(chosen, outputs) for chosen, (_, outputs) in window]):
                        watch(row, output)
            found = joined(
                [outcomes for _, outcomes in batches if outcomes], np.concatenate([chosen for chosen, _ in batches])
            )
            return _all_computed(metrics, found), found, partial(_statistics_of, metrics, found)

        outputs, every = list(inference.outputs(on_rows, workers)), np.arange(len(rows))
        if watch:
            for row, output in enumerate(outputs):
                watch(row, output)
        outcomes = task.outcomes(rows, every, outputs)
        quick = None if _replaces(task, "score") else task.score_any(rows, outputs)
        # Outcomes that `score` only hands to zoo's functions may have several entries for a row, so it makes them anew.
        apart, within = (metrics, {}) if outcomes else ({}, metrics)

        def score(chosen: np.ndarray) -> tuple[dict[str, float], Outcomes | None]:
            with recorded_outcomes() as recorded:
                if quick:
                    scores = quick(chosen)
                elif chosen is every:
                    scores = task.score(rows, outputs)
                else:
                    scores = task.score(Taken(rows, chosen), [outputs[row] for row in chosen.tolist()])
            first = next(iter(recorded), None)
            return dict(scores) | _all_computed(within, first), first

        scores, recorded = score(every)
        of_task = Statistic(list(scores), lambda draw: score(draw.rows)[0], 1 if quick else _COST_OF_SCORE)
        return (
            scores | _all_computed(apart, outcomes),
            outcomes or recorded,
            lambda: [of_task, *_statistics_of(apart, outcomes)],
        )


def pooled(parts: Sequence[ScoredSplit], places: np.ndarray) -> tuple[dict[str, float], ScoredSplit]:
    """Scores the rows of several splits as one, in the order of their `places`. Each must have `metrics`."""
    count, metrics = sum(part.n for part in parts), parts[0].metrics
    assert metrics is not None
    outcomes = joined([part.outcomes for part in parts if part.outcomes], places)
    whole = replace(parts[0], n=count, outcomes=outcomes, statistics=partial(_statistics_of, metrics, outcomes))
    return {name: float(value) for name, value in _all_computed(metrics, outcomes).items()}, whole


def _statistics_of(metrics: Mapping[str, Metric], outcomes: Outcomes | None) -> list[Statistic]:
    if outcomes is None:
        return []
    cost = _COST_OF_OBJECTS if outcomes.truth.dtype == object else 1
    groups = [(outcomes, cost, metrics)]
    if outcomes.logits is not None and outcomes.logits.shape[-1] > _LOGITS_FOR_ONE:
        # Drawing the logits of many classes would take most of the time, and most metrics do without them.
        lean = replace(outcomes, logits=None)
        plain = {name: metric for name, metric in metrics.items() if _is_same(metric, outcomes, lean)}
        others = {name: metric for name, metric in metrics.items() if name not in plain}
        groups = [(lean, cost, plain), (outcomes, outcomes.logits.shape[-1] // _LOGITS_FOR_ONE, others)]
    return [
        Statistic(list(some), partial(_on_draw, some, drawing_from(source)), cost)
        for source, cost, some in groups
        if some
    ]


def _is_same(metric: Metric, outcomes: Outcomes, others: Outcomes) -> bool:
    try:
        return bool(metric.compute(others) == metric.compute(outcomes))
    except Exception:  # a plugin's metric need not say why it cannot
        return False


def _on_draw(metrics: Mapping[str, Metric], drawn: Callable[[Draw], Outcomes], draw: Draw) -> dict[str, float]:
    """One metric that fails on a draw leaves the others defined."""
    outcomes, values = drawn(draw), {}
    for name, metric in metrics.items():
        with suppress(Exception):
            values[name] = metric.compute(outcomes)
    return values


def metrics_of(task: Task, further: Mapping[str, Metric]) -> dict[str, Metric]:
    """Returns the registered metrics to compute: the task's own unless it has a `score`, and the further ones."""
    if _scores_itself(task):
        return {name: metric for name, metric in further.items() if name not in task.metric_names}
    return {name: further.get(name) or task_metric(task, name) for name in task.metric_names} | dict(further)


def direction_of(name: str, task: Task, further: Mapping[str, Metric]) -> bool | None:
    """Tells whether more of a metric is better: as it is declared, or else by its name. None if neither tells."""
    return _direction(name, task, metrics_of(task, further))


def _direction(name: str, task: Task, metrics: Mapping[str, Metric]) -> bool | None:
    if metric := metrics.get(name):
        return metric.greater_is_better
    return task.greater_is_better.get(name, usual_direction(name))


def usual_direction(name: str) -> bool | None:
    """Tells whether more is better for a well-known name, such as `val_mae` or `top5Error`."""
    words = re.split(r"[\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())
    if any(map(_LOWER_IS_BETTER.fullmatch, words)):
        return "neg" in words  # as scikit-learn's neg_log_loss
    return True if any(map(_HIGHER_IS_BETTER.fullmatch, words)) else None


def _scores_itself(task: Task) -> bool:
    return _replaces(task, "score") or _replaces(task, "score_any") or type(task).outcomes is Task.outcomes


def _replaces(task: Task, method: str) -> bool:
    return getattr(getattr(task, method), "__func__", None) is not getattr(Task, method)


def _all_computed(metrics: Mapping[str, Metric], outcomes: Outcomes | None) -> dict[str, float]:
    return {name: _computed(name, metric, outcomes) for name, metric in metrics.items()}


def _computed(name: str, metric: Metric, outcomes: Outcomes | None) -> float:
    try:
        if outcomes is None or outcomes.kind not in metric.takes:
            gives = outcomes.kind if outcomes else "no outcomes"
            raise ValueError(f"it is computed from {' or '.join(metric.takes)}, and this task gives {gives}")
        return metric.compute(outcomes)
    except ValueError as error:
        raise UserError(f"The metric {name} does not suit this run: {error}. Take it out of train.metrics.") from error
