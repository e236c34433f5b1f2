"""What the terminal shows when training ends: the loss as a small curve, the speed and the scores."""

from collections.abc import Sequence

import numpy as np

from zoo_core.console import format_metrics, say, stderr
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.result import Result
from zoo_core.training.comparison import print_comparison

_COLUMNS, _ROWS = 50, 4
_BLOCKS, _ASCII = " ▁▂▃▄▅▆▇█", " .:#"


def print_summary(run: RunFolder, result: Result, scored_step: int) -> None:
    for phase, losses in run.losses_by_phase().items():
        if len(losses) > 1:
            say(f"Loss over {len(losses):,} steps{f' ({phase})' if phase else ''}:")
            say("\n".join(curve(losses, _ASCII if stderr().options.ascii_only else _BLOCKS)))
    if result.examples_per_second:
        say(f"Trained to step {result.step:,} at {result.examples_per_second:,.1f} examples a second.")
    if result.metrics:
        say(f"Result of step {scored_step} on {result.n:,} rows: {format_metrics(result.metrics)}", style="bold")
    for metric, signature in result.signatures.items():
        say(f"{metric}: {signature}")
    if result.comparison:
        print_comparison(result.comparison)


def curve(values: Sequence[float], fills: str) -> list[str]:
    """A column for the mean of each stretch of values. `fills` runs from an empty cell to a full one."""
    means = np.array([part.mean() for part in np.array_split(np.array(values), min(len(values), _COLUMNS))])
    low, high, per_cell = means.min(), means.max(), len(fills) - 1
    heights = 1 + np.rint((means - low) / (high - low or 1) * (_ROWS * per_cell - 1)).astype(int)
    labels = {_ROWS - 1: f"{high:.4g}", 0: f"{low:.4g}"}
    lines = []
    for row in reversed(range(_ROWS)):
        cells = "".join(fills[filled] for filled in np.clip(heights - row * per_cell, 0, per_cell))
        lines.append(f"{labels.get(row, ''):>10} |{cells}".rstrip())
    return lines
