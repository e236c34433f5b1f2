"""Runs a task's network over rows, for scoring and for prediction."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from zoo_core.bars import row_progress
from zoo_core.cluster.group import ALONE, Group
from zoo_core.console import say
from zoo_core.data.encoding import encode
from zoo_core.data.order import WINDOW, deal
from zoo_core.data.rows import Rows
from zoo_core.engine import eager, set_training
from zoo_core.folders import scratch_folder
from zoo_core.task import Task

_EAGER_BATCHES, _EAGER_ROWS = 4, 128  # up to either, compiling costs more than it saves
_SAMPLED_WINDOWS = 4

OnRows = Callable[[int], None]
"""Told how many more rows are done."""


class Inference:
    """The outputs for some rows, in their order. It can be iterated again after the weights have changed."""

    def __init__(self, task: Task, rows: Rows, batch_size: int, *, always_compile: bool = False) -> None:
        self._task, self.rows, self._batch_size = task, rows, batch_size
        self._starts = range(0, len(rows), batch_size * WINDOW)
        sampled = self._starts[:: math.ceil(len(self._starts) / _SAMPLED_WINDOWS)]
        self._batcher = task.batcher(
            rows, [group for start in sampled for group in self._groups(start)], training=False
        )
        self._eager = not always_compile and len(rows) <= max(batch_size * _EAGER_BATCHES, _EAGER_ROWS)
        self._warm = self._eager
        self.timed_rows, self.timed_seconds = 0, 0.0

    def outputs(self, on_rows: OnRows, workers: Group = ALONE) -> Iterator[Any]:
        """Workers take the batches in turn, and each gets all the outputs."""
        set_training(self._task.network, False)
        for start in self._starts:
            by_row: dict[int, Any] = {}
            for group in self._groups(start)[workers.rank :: workers.size]:
                began = time.perf_counter()
                with eager(self._eager):
                    for batch in self._batcher(group, 0):
                        by_row.update(zip(batch.rows.tolist(), self._task.infer(self.rows, batch), strict=True))
                if self._warm:  # the first batch compiles
                    self.timed_rows += len(group)
                    self.timed_seconds += time.perf_counter() - began
                self._warm = True
                on_rows(len(group) * workers.size)
            by_row = {row: output for share in workers.gather(by_row) for row, output in share.items()}
            yield from (by_row[row] for row in range(start, min(start + self._starts.step, len(self.rows))))

    def _groups(self, start: int) -> list[np.ndarray]:
        rows = np.arange(start, min(start + self._starts.step, len(self.rows)))
        return deal(rows, math.ceil(len(rows) / self._batch_size), self.rows.lengths)


def answers(task: Task, chunks: Sequence[Any], batch_size: int) -> Iterator[dict[str, Any]]:
    """The predictions for chunks of examples that are in memory."""
    with scratch_folder() as scratch:
        if len(rows := encode(task, chunks, scratch, labels=False)):
            for note in task.describe(rows):
                say(note)
            yield from answers_for(task, chain.from_iterable(chunks), rows, batch_size)


def answers_for(task: Task, examples: Iterable[Any], rows: Rows, batch_size: int) -> Iterator[dict[str, Any]]:
    for example, output in outputs_for(task, examples, rows, batch_size):
        yield task.predict(example, output)


def outputs_for(task: Task, examples: Iterable[Any], rows: Rows, batch_size: int) -> Iterator[tuple[Any, Any]]:
    """Each example with its output."""
    with row_progress("Predicting", len(rows)) as advance:
        yield from zip(examples, Inference(task, rows, batch_size).outputs(advance), strict=True)


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    examples_per_second: float | None


class Scorer:
    """Scores one or more splits. The first gives the plain metric names; the others add theirs, as `accuracy_NAME`."""

    def __init__(self, task: Task, splits: Mapping[str, Rows], batch_size: int) -> None:
        self._task, self._batch_size = task, batch_size
        self._splits = {name: Inference(task, rows, batch_size) for name, rows in splits.items()}
        self.n = len(next(iter(splits.values())))
        self.total_rows = sum(map(len, splits.values()))

    def for_task(self, task: Task) -> "Scorer":
        """For another network that reads the same rows."""
        return Scorer(task, {name: inference.rows for name, inference in self._splits.items()}, self._batch_size)

    def __call__(self, on_rows: OnRows, workers: Group = ALONE) -> Scores:
        metrics: dict[str, float] = {}
        for number, (name, inference) in enumerate(self._splits.items()):
            suffix = name.removeprefix("dev") if number else ""
            scores = self._task.score(inference.rows, list(inference.outputs(on_rows, workers)))
            metrics |= {metric + suffix: float(value) for metric, value in scores.items()}
        main = next(iter(self._splits.values()))
        return Scores(workers.from_first(metrics), main.timed_rows / main.timed_seconds if main.timed_rows else None)
