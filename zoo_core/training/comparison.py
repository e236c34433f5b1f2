"""The table of teacher against student that ends a distillation."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table

from zoo_core.bars import row_progress
from zoo_core.config import Config
from zoo_core.console import stderr
from zoo_core.engine import arrays_of, parameters_of
from zoo_core.runs.inference import Scorer
from zoo_core.task import Task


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
    stderr().print(table)
