"""The micro-batches of each update, made ready while the update before it runs."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np

from zoo_core.api.task import Batch, Task
from zoo_core.base.console import joining_warnings
from zoo_core.base.rng import key_of
from zoo_core.config.settings import TrainOptions
from zoo_core.data.order import WINDOW, Order, deal
from zoo_core.data.rows import Rows
from zoo_core.runtime.compiled import Staged
from zoo_core.runtime.lock import engine_unlocked
from zoo_core.training.random_data import RandomData

_SAMPLED_WINDOWS = 16


class Loader:
    def __init__(
        self, task: Task, rows: Rows, options: TrainOptions, rank: int = 0, random_data: RandomData | None = None
    ) -> None:
        self._task, self._count, self._epoch = task, len(rows), 0
        self._random_data = random_data if random_data and random_data.each_epoch else None
        self._options, batch = options, options.global_batch
        self._micro_batches = slice(rank * options.accumulate, (rank + 1) * options.accumulate)
        self.held_back = task.held_back(rows)
        """The rows that no update gets."""
        self._kept = np.delete(np.arange(len(rows)), self.held_back) if len(self.held_back) else None
        lengths = rows.lengths if rows.lengths is None or self._kept is None else rows.lengths[self._kept]
        sampler = task.sampler(rows, batch)
        self.size = sampler.size if sampler else len(rows) - len(self.held_back)
        """Examples in an epoch."""
        self.cost = 1.0 if lengths is None else int(lengths.sum(dtype=np.int64)) / self.size
        """What an example counts against `train.budget`."""
        self._lengths = None if sampler else lengths
        self._order = sampler or Order(self.size, batch, seed=options.seed, shuffle=options.shuffle, lengths=lengths)
        # The sample is the same however long the run is, so that training on keeps the shape of the batches.
        updates = range(0, _SAMPLED_WINDOWS * WINDOW, WINDOW // 4)
        self._sample = [group for n in updates for group in self._groups(n)]
        self._batcher = task.batcher(rows, self._sample, training=True)

    def batches(self, update: int) -> Sequence[Batch]:
        epoch = update * self._options.global_batch // self.size
        if self._random_data and epoch != self._epoch:
            rows = self._random_data.rows(epoch, self._count)
            self._epoch, self._batcher = epoch, self._task.batcher(rows, self._sample, training=True)
        key = key_of(self._options.seed, "data", update)
        return [batch for group in self._groups(update)[self._micro_batches] for batch in self._batcher(group, key)]

    def ahead(self, updates: range) -> Generator[Sequence[Batch], None, None]:
        with ThreadPoolExecutor(1, "zoo-loader", joining_warnings()) as pool:
            submitted = (pool.submit(self._staged, update) for update in updates)
            coming = deque(islice(submitted, max(self._options.updates_ahead, 1)))
            try:
                while coming:
                    with engine_unlocked():  # a batcher may run a cell, and other threads get their turn
                        ready = coming.popleft().result()
                    coming.extend(islice(submitted, 1))
                    yield ready
            finally:
                with engine_unlocked():
                    pool.shutdown(cancel_futures=True)

    def _staged(self, update: int) -> Sequence[Batch]:
        batches = self.batches(update)
        if self._options.updates_ahead:
            return [replace(batch, arrays=Staged(batch.arrays)) for batch in batches]
        return batches

    def _groups(self, update: int) -> list[np.ndarray]:
        groups = deal(self._order.rows(update), self._options.accumulate * self._options.workers, self._lengths)
        return groups if self._kept is None else [self._kept[group] for group in groups]
