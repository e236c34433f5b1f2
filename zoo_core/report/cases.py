"""A run's answers on the rows that it is scored on, beside the truth."""

from typing import Any

from zoo_core.data.encoding import encode_split
from zoo_core.folders import scratch_folder
from zoo_core.runs.inference import outputs_for
from zoo_core.runs.loaded import LoadedRun
from zoo_core.task import Task


def reviewed(run: LoadedRun) -> list[dict[str, Any]]:
    """Nothing, if the task has no `review`."""
    task = run.task
    if type(task).review is Task.review:
        return []
    with scratch_folder() as scratch, run.computing():
        split = run.scored_splits(scratch)[0]
        rows = encode_split(task, split, scratch)
        pairs = enumerate(outputs_for(task, split, rows, run.config.train.eval_batch_size))
        return [case for row, (example, output) in pairs if (case := task.review(rows, row, example, output))]
