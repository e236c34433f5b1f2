"""What `zoo train` reports at its end: the scores, a student's table against its teacher, and the loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from zoo_core.api.task import Task
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import (
    format_metrics,
    format_score,
    is_muted,
    say,
    show_table,
    stderr,
    warn,
    warnings_so_far,
    width_of,
)
from zoo_core.base.progress import row_progress
from zoo_core.data.rows import Rows
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.splits import Split
from zoo_core.inference.assessment import assess
from zoo_core.inference.cases import reviewer
from zoo_core.inference.certainty import Tally
from zoo_core.inference.encoding import encode_split
from zoo_core.inference.importance import importance
from zoo_core.inference.scoring import Scorer, Scores
from zoo_core.ops.lora import matrix_path
from zoo_core.runs.checkpoints import Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import FOLDS, TUNING
from zoo_core.runs.result import Result, lines_after_scores
from zoo_core.runtime.parameters import arrays_of, parameters_of
from zoo_core.training.folds import out_of_fold
from zoo_core.training.job import Job
from zoo_core.training.state import Progress, load_network
from zoo_core.training.trainer import Trainer

_COLUMNS, _ROWS = 50, 4
_BLOCKS, _ASCII = " ▁▂▃▄▅▆▇█", " .:#"


def final_result(job: Job, run: RunFolder, trainer: Trainer) -> Result:
    """Shows and returns the result of the best checkpoint."""
    best, finished = run.checkpoints.best(), trainer.finished
    assert best is not None
    result, scores = result_of(job, run, trainer.state.step, best, trainer.progress.examples_per_second), None
    if job.scorer:
        with job.computing():
            load_network(parameters_of(job.task.network), best, job.lora)
            scores = _scores_of(job.scorer, best, trainer.scores.get(best.step))
            assessed = assess(scores, job.splits.scored, job.overlaps)
            n, signatures = (job.scorer.n, job.task.signatures) if scores.metrics else (0, {})
            result = replace(result, n=n, metrics=scores.metrics, signatures=signatures, **assessed)
            size = job.config.train.eval_batch_size
            result = replace(result, importance=importance(job.task, job.splits.scored[0], job.scorer.main_rows, size))
            if target := job.config.train.target_accuracy:
                result = replace(result, sure=_sure(job, job.scorer, target))
            if finished and job.task.teacher:
                result = replace(result, comparison=compare(job, job.task.teacher, job.scorer))
    one_answer = bool(scores and scores.one_answer)
    if job.config.train.is_cross_validated and finished:
        folds = run.finding(FOLDS)
        result, one_answer = _with_folds(result, folds["result"], job, run), folds["one_answer"]
    if search := run.finding(TUNING):
        trials = [{key: each[key] for key in ("options", "status", "score", "seconds")} for each in search["trials"]]
        result = replace(result, trials=trials, tuning=search["verdict"])
    print_summary(run, result, best.step)
    if finished and one_answer:
        warn(
            f"The model gives all {result.n:,} scored rows the same answer, so it has learned nothing from their "
            "inputs. Train for more --steps, try a tenth or ten times the --lr, and check which columns are read."
        )
    return result


def _sure(job: Job, scorer: Scorer, target: float) -> dict[str, Any]:
    def tally_of(split: Split, rows: Rows) -> Tally:
        tally = Tally()
        with row_progress("Fitting the threshold", len(rows)) as advance, seeded_reading(job.config.train.seed):
            each = Scorer(job.task, {split.name: rows}, job.config.train.eval_batch_size)
            each(advance, watch=reviewer(job.task, split, rows, tally.add))
        return tally

    scored = fitted = tally_of(job.splits.scored[0], scorer.main_rows)
    if spare := job.splits.spare:
        with scratch_folder() as scratch:
            with seeded_reading(job.config.train.seed):
                rows = encode_split(job.task, spare, scratch)
            fitted = tally_of(spare, rows)
    return scored.measured(target, fitted.threshold(target))


def _with_folds(result: Result, found: dict[str, Any], job: Job, run: RunFolder) -> Result:
    metrics = {name: math.nan if value is None else value for name, value in found["metrics"].items()}
    result = replace(replace(result, **found), metrics=metrics)
    if target := job.config.train.target_accuracy:
        tally = Tally(out_of_fold(run.path))
        result = replace(result, sure=tally.measured(target, tally.threshold(target)))
    return result


def _scores_of(scorer: Scorer, checkpoint: Checkpoint, scores: Scores | None) -> Scores:
    if scores:
        return scores
    # Not in the trainer, so that stopping at some step cannot make that step the best of the run.
    with row_progress("Evaluating", scorer.total_rows) as advance:
        scores = scorer(advance)
    # Scoring again may round otherwise, and a resumed run must report what an unbroken one does.
    known = Progress(**checkpoint.manifest["progress"]).metrics or {}
    metrics = {name: value if known.get(name) is None else known[name] for name, value in scores.metrics.items()}
    return replace(scores, metrics=cast(dict[str, float], metrics))


def result_of(job: Job, run: RunFolder, step: int, best: Checkpoint | None, speed: float | None) -> Result:
    """A result without scores."""
    return Result(
        run=run.name,
        step=step,
        checkpoint=f"{run.name}/{best.folder.relative_to(run.path)}" if best else None,
        demo=job.config.demo,
        n=0,
        metrics={},
        examples_per_second=speed,
        warnings=warnings_so_far(),
    )


def compare(job: Job, teacher: Task, scorer: Scorer) -> dict[str, Any]:
    """The size is that of the weights: in float32, or for the student in the first packed format of its recipe."""
    student, config = job.task, job.config
    comparison = {}
    for role, task, its_scorer in (("teacher", teacher, scorer.for_task(teacher)), ("student", student, scorer)):
        with row_progress(f"Scoring the {role}", scorer.total_rows) as advance:
            scores = its_scorer(advance)
        weights: Mapping[str, Any] = arrays_of(parameters_of(task.network))
        weights = {path: values for path, values in weights.items() if matrix_path(path) == path}  # as once merged
        if task is student and config.recipe.packed_formats:
            weights = next(iter(config.recipe.packed_formats.values())).pack(weights)
        size = sum(values.nbytes for values in weights.values())
        comparison[role] = {
            "metrics": scores.metrics,
            "intervals": assess(scores, job.splits.scored, {})["intervals"],
            "bytes": size,
            "examples_per_second": scores.examples_per_second,
        }
    if not comparison["teacher"]["metrics"]:  # the student is scored against it, so that time is of both
        comparison["student"]["examples_per_second"] = None
    return comparison


def print_comparison(comparison: Mapping[str, Any]) -> None:
    metric = next(iter(comparison["student"]["metrics"]))
    rows = []
    for role, figures in comparison.items():
        score, speed = figures["metrics"].get(metric), figures["examples_per_second"]
        scores = ("-", "-") if score is None else (format_score(score), format_score(*figures["intervals"][metric]))
        rows.append((role, *scores, f"{figures['bytes'] / 1e6:.2f} MB", f"{speed:,.0f}" if speed else "-"))
    if not is_muted():
        show_table(stderr(), ("", metric, "95% interval", "size on disk", "examples a second"), rows)


def print_summary(run: RunFolder, result: Result, scored_step: int) -> None:
    for phase, losses in run.losses_by_phase().items():
        if len(losses) > 1:
            say(f"Loss over {len(losses):,} steps{f' ({phase})' if phase else ''}:")
            columns = min(max(width_of(stderr()) - 12, 1), _COLUMNS)
            say("\n".join(curve(losses, _ASCII if stderr().options.ascii_only else _BLOCKS, columns)))
    if result.examples_per_second:
        say(f"Trained to step {result.step:,} at {result.examples_per_second:,.1f} examples a second.")
    if result.metrics:
        what = f"{len(result.folds)} folds" if result.folds else f"step {scored_step}"
        say(f"Result of {what} on {result.n:,} rows: {format_metrics(result.metrics)}", style="bold")
    for line in lines_after_scores(result):
        say(line)
    if result.comparison:
        print_comparison(result.comparison)


def curve(values: Sequence[float], fills: str, columns: int = _COLUMNS) -> list[str]:
    """A column for the mean of each part of the values. `fills` runs from an empty cell to a full one."""
    means = np.array([part.mean() for part in np.array_split(np.array(values), min(len(values), columns))])
    low, high, per_cell = means.min(), means.max(), len(fills) - 1
    heights = 1 + np.rint((means - low) / (high - low or 1) * (_ROWS * per_cell - 1)).astype(int)
    labels = {_ROWS - 1: f"{high:.4g}", 0: f"{low:.4g}"}
    lines = []
    for row in reversed(range(_ROWS)):
        cells = "".join(fills[filled] for filled in np.clip(heights - row * per_cell, 0, per_cell))
        lines.append(f"{labels.get(row, ''):>10} |{cells}".rstrip())
    return lines
