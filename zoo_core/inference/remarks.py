"""What a task remarks on rows besides its answers, such as values that the run has never seen."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from zoo_core.api.task import Task
from zoo_core.base.errors import a_few, counted
from zoo_core.data.dataset import Dataset
from zoo_core.data.rows import Rows

MARKS = ("unknown", "truncated", "unfinished")
"""The keys that only some answers have."""
_ROWS_AT_ONCE = 4096


def remarks_on(task: Task, rows: Rows) -> Iterator[Mapping[str, Any]]:
    """Yields the further keys of each row's answer."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chosen = np.arange(start, min(start + _ROWS_AT_ONCE, len(rows)))
        found = task.remarks(rows, chosen)
        yield from (found.get(row, {}) for row in chosen.tolist())


def count_of_unknown(task: Task, rows: Rows) -> list[str]:
    """A line that counts the unknown values by column, if there are any."""
    counts = Counter(name for remarks in remarks_on(task, rows) for name in remarks.get("unknown", ()))
    listed = a_few((f"{name} {count:,}" for name, count in counts.most_common()), 20)
    return (
        [f"Unknown values, which the run has never seen, in {counted(len(rows), 'row')}: {listed}."] if counts else []
    )


def lost_turns(count: int, max_length: int) -> str:
    turns = "turn was" if count == 1 else f"{count:,} turns were"
    return f"The oldest {turns} left out of the conversation, to fit the {max_length:,} tokens that this model takes."


def in_spelling_of(columns: Iterable[Any], answer: dict[str, Any]) -> dict[str, Any]:
    """The answer, with its unknown columns called as its input calls them."""
    if not isinstance(answer.get("unknown"), list):
        return answer
    names = list(map(str, columns))
    return answer | {"unknown": [Dataset.column_called(str(name), names) or name for name in answer["unknown"]]}
