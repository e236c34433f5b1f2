"""Seeds the generators that a plugin's existing data code draws from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from zoo_core.base.rng import key_of


@contextmanager
def seeded_reading(run_seed: int, epoch: int = 0) -> Iterator[None]:
    """Seeds the global generators of Python, NumPy and mindspore.dataset, and restores them afterwards."""
    from mindspore import dataset as mindspore_dataset

    from zoo_core.runtime.lock import engine_lock

    seed = key_of(run_seed, "read", epoch) % 2**31
    with engine_lock():  # the generators are shared with every other thread
        before = random.getstate(), np.random.get_state(), mindspore_dataset.config.get_seed()
        random.seed(seed)
        np.random.seed(seed)
        mindspore_dataset.config.set_seed(seed)
        try:
            yield
        finally:
            mindspore_dataset.config.set_seed(before[2])
            random.setstate(before[0])
            np.random.set_state(before[1])
