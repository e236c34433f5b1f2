"""Permutation importance: how much worse a score gets when one column's values are shuffled among the rows."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from zoo_core.api.task import Task
from zoo_core.base.console import say
from zoo_core.base.progress import row_progress
from zoo_core.base.rng import generator
from zoo_core.data.dataset import column_name
from zoo_core.data.rows import Rows, Taken
from zoo_core.data.splits import Split
from zoo_core.inference.scoring import Scorer, direction_of

_ROWS_IN_ALL, _MOST_ROWS, _MOST_SHUFFLES, _MOST_COLUMNS = 100_000, 10_000, 5, 500


def importance(task: Task, split: Split, rows: Rows, batch_size: int) -> dict[str, float]:
    """What the task's first metric loses without each column, the weightiest first. The columns keep their spelling."""
    if not (columns := task.column_parts()):
        return {}
    if len(columns) > _MOST_COLUMNS:
        say(f"The importance of the columns is not measured, since there are more than {_MOST_COLUMNS}.")
        return {}
    rng, metric = generator("importance"), task.metric_names[0]
    allowed = min(_ROWS_IN_ALL // len(columns), _MOST_ROWS)
    sample = Taken(rows, np.sort(rng.permutation(len(rows))[:allowed]))
    # All the shuffles of a column are scored as one set of rows, which takes fewer batches.
    orders = [rng.permutation(len(sample)) for _ in range(min(allowed // len(sample), _MOST_SHUFFLES))]
    arrays = {name: np.concatenate([sample[name]] * len(orders)) for name in sample}
    donors = np.concatenate(orders)

    def score(parts: Mapping[str, Sequence[int]]) -> float:
        shuffled = {name: arrays[name].copy() for name in parts}
        for name, places in parts.items():
            shuffled[name][:, places] = arrays[name][:, places][donors]
        return Scorer(task, {split.name: Rows.of([arrays | shuffled])}, batch_size)(advance).metrics[metric]

    with row_progress("Shuffling columns", (len(columns) + 1) * len(donors)) as advance:
        if not math.isfinite(whole := score({})):
            return {}
        is_rising = direction_of(metric, task, {})
        losses = {name: whole - score(parts) if is_rising else score(parts) - whole for name, parts in columns.items()}
    spellings = {column_name(name): name for name in split.dataset.columns_of(next(split.chunks()))}
    return {spellings.get(name, name): losses[name] for name in sorted(losses, key=lambda name: -losses[name])}
