"""What `zoo train` reports at its end: the scores, a student's table against its teacher, and the loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rich.table import Table

from zoo_core.api.config import Config
from zoo_core.api.task import Task
from zoo_core.base.console import format_metrics, is_muted, say, stderr, warn, warnings_so_far
from zoo_core.base.progress import row_progress
from zoo_core.inference.scoring import Scorer
from zoo_core.runs.checkpoints import WEIGHTS, Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.result import Result
from zoo_core.runtime.parameters import arrays_of, parameters_of
from zoo_core.training.job import Job
from zoo_core.training.state import Progress
from zoo_core.weights.loading import load_weights

_COLUMNS, _ROWS = 50, 4
_BLOCKS, _ASCII = " ▁▂▃▄▅▆▇█", " .:#"


def final_result(job: Job, run: RunFolder, step: int, speed: float | None, *, finished: bool) -> Result:
    """Shows and returns the result of the best checkpoint."""
    best = run.checkpoints.best()
    assert best is not None
    with job.computing():
        metrics, one_answer = _scores_of(job, best)
        result = result_of(job, run, step, best, metrics, speed)
        if finished and job.scorer and job.task.teacher:
            load_weights(job.task.network, best.read(WEIGHTS), str(best.folder))
            result = replace(result, comparison=compare(job.task, job.task.teacher, job.scorer, config=job.config))
    print_summary(run, result, best.step)
    if finished and one_answer:
        warn(
            f"The model gives all {result.n:,} scored rows the same answer, so it has learned nothing from their "
            "inputs. Train for more --steps, try a tenth or ten times the --lr, and check which columns are read."
        )
    return result


def _scores_of(job: Job, checkpoint: Checkpoint) -> tuple[dict[str, float], bool]:
    """The metrics, and whether every row got the same answer."""
    if job.scorer is None:
        return {}, False
    known = Progress(**checkpoint.manifest["progress"])
    if known.metrics and known.metrics.keys() >= job.config.metrics.keys():
        return {name: math.nan if value is None else value for name, value in known.metrics.items()}, known.one_answer
    # Not in the trainer, so that stopping at some step cannot make that step the best of the run.
    load_weights(job.task.network, checkpoint.read(WEIGHTS), str(checkpoint.folder))
    with row_progress("Evaluating", job.scorer.total_rows) as advance:
        scores = job.scorer(advance)
    return scores.metrics, scores.one_answer


def result_of(
    job: Job, run: RunFolder, step: int, best: Checkpoint | None, metrics: Mapping[str, float], speed: float | None
) -> Result:
    return Result(
        run=run.name,
        step=step,
        checkpoint=f"{run.name}/{best.folder.relative_to(run.path)}" if best else None,
        demo=job.config.demo,
        n=job.scorer.n if job.scorer and metrics else 0,
        metrics=metrics,
        signatures=job.task.signatures if metrics else {},
        examples_per_second=speed,
        warnings=warnings_so_far(),
    )


def compare(student: Task, teacher: Task, scorer: Scorer, *, config: Config) -> dict[str, Any]:
    """The size is that of the weights: in float32, or for the student in the first packed format of its recipe."""
    comparison = {}
    for role, task, its_scorer in (("teacher", teacher, scorer.for_task(teacher)), ("student", student, scorer)):
        with row_progress(f"Scoring the {role}", scorer.total_rows) as advance:
            scores = its_scorer(advance)
        weights: Mapping[str, Any] = arrays_of(parameters_of(task.network))
        if task is student and config.recipe.packed_formats:
            weights = next(iter(config.recipe.packed_formats.values())).pack(weights)
        size = sum(values.nbytes for values in weights.values())
        comparison[role] = {"metrics": scores.metrics, "bytes": size, "examples_per_second": scores.examples_per_second}
    if not comparison["teacher"]["metrics"]:  # the student is scored against it, so that time is of both
        comparison["student"]["examples_per_second"] = None
    return comparison


def print_comparison(comparison: Mapping[str, Any]) -> None:
    metric = next(iter(comparison["student"]["metrics"]))
    table = Table("", metric, "size on disk", "examples a second", box=None)
    for role, figures in comparison.items():
        score, speed = figures["metrics"].get(metric), figures["examples_per_second"]
        table.add_row(
            role,
            "-" if score is None else f"{score:.4f}",
            f"{figures['bytes'] / 1e6:.2f} MB",
            f"{speed:,.0f}" if speed else "-",
        )
    for column in table.columns[1:]:
        column.justify = "right"
    if not is_muted():
        stderr().print(table)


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
    """A column for the mean of each part of the values. `fills` runs from an empty cell to a full one."""
    means = np.array([part.mean() for part in np.array_split(np.array(values), min(len(values), _COLUMNS))])
    low, high, per_cell = means.min(), means.max(), len(fills) - 1
    heights = 1 + np.rint((means - low) / (high - low or 1) * (_ROWS * per_cell - 1)).astype(int)
    labels = {_ROWS - 1: f"{high:.4g}", 0: f"{low:.4g}"}
    lines = []
    for row in reversed(range(_ROWS)):
        cells = "".join(fills[filled] for filled in np.clip(heights - row * per_cell, 0, per_cell))
        lines.append(f"{labels.get(row, ''):>10} |{cells}".rstrip())
    return lines
