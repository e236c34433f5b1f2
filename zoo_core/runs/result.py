"""What training and evaluation report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from zoo_core.base.console import format_intervals, format_metrics
from zoo_core.base.errors import counted

_COLUMNS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Result:
    """What `train`, `import_model` and `evaluate` return, and `--json` prints."""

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
    warnings: Sequence[str] = field(default_factory=list)
    """Every warning that was given. A resumed run repeats those from its start."""


def lines_after_scores(result: Result) -> list[str]:
    """What the terminal shows under the line with the metrics."""
    lines = [f"95% intervals: {format_intervals(result.intervals)}"] if result.intervals else []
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
