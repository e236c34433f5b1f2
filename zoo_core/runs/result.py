"""What training and evaluation report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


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
    examples_per_second: float | None
    """Without compilation, evaluation and saving. None if too little ran to tell."""
    signatures: Mapping[str, str] = field(default_factory=dict)
    """For a metric that has settings, such as BLEU, those that it was computed with."""
    comparison: Mapping[str, Any] | None = None
    """After distilling: for `teacher` and `student`, their `metrics`, `bytes` on disk and `examples_per_second`."""
    warnings: Sequence[str] = field(default_factory=list)
    """Every warning that was given. A resumed run repeats those from its start."""
