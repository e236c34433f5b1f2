"""What training and evaluation report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from zoo_core.base.console import format_intervals, format_metrics, format_score
from zoo_core.base.errors import counted

_COLUMNS_SHOWN = 5
SURE_RULE = (
    "An answer is sure if its probability is at least `threshold`, and never if that is null. The probability is that "
    "of the predicted label, or the answer's score. Where a row has any number of labels, it is the lowest of p for "
    "the labels that are predicted and of 1 - p for the others."
)


@dataclass(frozen=True, kw_only=True)
class Result:
    """What `train`, `tune`, `import_model` and `evaluate` return, and `--json` prints."""

    run: str
    """The run's folder."""
    step: int
    """From training, the updates made so far. From evaluation, those behind the weights that were scored."""
    checkpoint: str | None
    """The checkpoint that was scored, or that would be."""
    demo: bool
    """True if the run trained on the recipe's sample, so that its scores mean nothing."""
    n: int
    """Rows scored."""
    metrics: Mapping[str, float]
    intervals: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For each metric, the low and the high end of its 95% interval, by a seeded bootstrap of the rows."""
    without_overlap: Mapping[str, Any] | None = None
    """If some scored rows also stand in the training data: `n`, `metrics` and `intervals` of the other rows."""
    importance: Mapping[str, float] = field(default_factory=dict)
    """For a table, how much worse the first metric gets when each column is shuffled. The weightiest is first."""
    examples_per_second: float | None
    """Without compilation, evaluation and saving. None if too little ran to tell."""
    signatures: Mapping[str, str] = field(default_factory=dict)
    """For a metric that has settings, such as BLEU, those that it was computed with."""
    comparison: Mapping[str, Any] | None = None
    """After distilling, for `teacher` and `student`: `metrics`, `intervals`, `bytes` and `examples_per_second`."""
    sure: Mapping[str, Any] | None = None
    """With `train.target_accuracy`: the `target`, the `threshold`, and of the scored rows the `share` of answers that
    are sure and their `accuracy`. The threshold is None if the target is out of reach.
    """
    folds: Sequence[Mapping[str, Any]] = field(default_factory=list)
    """After cross-validation, the `n` and the `metrics` of each fold."""
    trials: Sequence[Mapping[str, Any]] = field(default_factory=list)
    """After tuning, each trial's `options`, `status`, `score` and `seconds`. The first has the defaults."""
    tuning: Mapping[str, Any] | None = None
    """After tuning: the `metric`, the `best` trial, its `gain` over the defaults and the `interval` of that, the
    `options` that replaced the defaults, if any did, and the `verdict` in words.
    """
    warnings: Sequence[str] = field(default_factory=list)
    """Every warning that was given. A resumed run repeats those from its start."""


def lines_after_scores(result: Result) -> list[str]:
    """What the terminal shows under the line with the metrics."""
    lines = [f"95% intervals: {format_intervals(result.intervals)}"] if result.intervals else []
    if result.folds:
        metric = next(iter(result.metrics))
        scores = ", ".join(format_score(fold["metrics"][metric]) for fold in result.folds)
        lines.append(f"These are out-of-fold scores. In each of the {len(result.folds)} folds, {metric} is: {scores}")
    if result.sure:
        lines.append(about_sure(result.sure))
    if result.tuning:
        lines.append(result.tuning["verdict"])
    if rest := result.without_overlap:
        if rest["metrics"]:
            scores = format_metrics(rest["metrics"])
            lines.append(f"Without the rows that also stand in train, on {counted(rest['n'], 'row')}: {scores}")
            lines.append(f"95% intervals: {format_intervals(rest['intervals'])}")
        else:
            lines.append("Every scored row also stands in train, so there is no score on new rows.")
    if result.importance:
        metric = next(iter(result.metrics))
        first = ", ".join(f"{name} {loss:.4g}" for name, loss in islice(result.importance.items(), _COLUMNS_SHOWN))
        lines.append(f"The columns that matter most, by how much worse {metric} is with each shuffled: {first}")
    return lines + [f"{metric}: {signature}" for metric, signature in result.signatures.items()]


def about_sure(sure: Mapping[str, Any]) -> str:
    if sure["threshold"] is None:
        return f"No answer is sure, since no threshold was found for an accuracy of {sure['target']:g}."
    right = "" if sure["accuracy"] is None else f", and their accuracy is {sure['accuracy']:.4f}"
    return (
        f"{sure['share']:.1%} of the answers are sure{right}. The target is {sure['target']:g}, "
        f"and a sure answer has a probability of at least {sure['threshold']:.4f}."
    )
