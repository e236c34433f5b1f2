"""The micro-batches of each update, made ready while the update before it runs."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from zoo_core.data.keys import key_of
from zoo_core.data.order import WINDOW, Order, deal
from zoo_core.data.rows import Rows
from zoo_core.settings import TrainOptions
from zoo_core.task import Batch, Task

_SAMPLED_WINDOWS = 16


class Feed:
    def __init__(self, task: Task, rows: Rows, options: TrainOptions) -> None:
        self._rows, self._options = rows, options
        self._order = Order(
            len(rows), options.global_batch, seed=options.seed, shuffle=options.shuffle, lengths=rows.lengths
        )
        # The sample is the same however long the run is, so that training on keeps the shape of the batches.
        updates = range(0, _SAMPLED_WINDOWS * WINDOW, WINDOW // 4)
        self._batcher = task.batcher(
            rows, [group for update in updates for group in self._groups(update)], training=True
        )

    def batches(self, update: int) -> Sequence[Batch]:
        key = key_of(self._options.seed, "data", update)
        return [batch for group in self._groups(update) for batch in self._batcher(group, key)]

    def ahead(self, updates: range) -> Generator[Sequence[Batch], None, None]:
        with ThreadPoolExecutor(1, "zoo-feed") as pool:
            coming = None
            for update in updates:
                ready = coming.result() if coming else self.batches(update)
                coming = pool.submit(self.batches, update + 1) if update + 1 in updates else None
                yield ready

    def _groups(self, update: int) -> list[np.ndarray]:
        return deal(self._order.rows(update), self._options.accumulate, self._rows.lengths)
