"""A run's answers on the rows that it is scored on, beside the truth."""

from collections.abc import Iterable, Iterator
from typing import Any

from zoo_core.api.task import Task
from zoo_core.base.files import scratch_folder
from zoo_core.data.seeding import seeded_reading
from zoo_core.inference.model import LoadedRun
from zoo_core.inference.predictor import outputs_for

LEAST_CHANCE = 0.1
"""Where a row has any number of labels, nearly all are unlikely, and would hide how reliable the others are."""


def reviewed(run: LoadedRun) -> list[dict[str, Any]]:
    """Nothing, if the task has no `review`."""
    task = run.task
    if type(task).review is Task.review:
        return []
    run.check_code()
    with scratch_folder() as scratch, run.computing():
        split = run.scored_splits(scratch)[0]
        rows = run.scored_rows(split, scratch)
        pairs = enumerate(outputs_for(task, split, rows, run.config.train.eval_batch_size))
        cases = (task.review(rows, row, example, output) for row, (example, output) in pairs)
        with seeded_reading(run.config.train.seed):  # the examples must come in the order of their rows
            return list(_condensed(filter(None, cases)))


def _condensed(cases: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The first case names all the classes. The others keep only the probabilities that the report looks at."""
    for number, case in enumerate(cases):
        if number and len(every := case.get("probabilities", ())) > 2:
            if isinstance(case["truth"], list):
                kept = [name for name, own in every.items() if own >= LEAST_CHANCE or name in case["truth"]]
            else:
                kept = [max(every, key=every.__getitem__), case["truth"]]
            case["probabilities"] = {name: every[name] for name in kept}
        yield case
