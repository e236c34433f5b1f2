"""Data sets that augment or shuffle at random by themselves. They are read afresh for each epoch."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from zoo_core.api.config import Config
from zoo_core.api.task import Task
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import muted, say, warn
from zoo_core.base.errors import UserError
from zoo_core.data.rows import Rows, checksum
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.splits import Split
from zoo_core.inference.encoding import encode, first_examples

_COMPARED = 256  # examples


@dataclass(frozen=True)
class RandomData:
    task: Task
    split: Split
    seed: int
    repeatable: bool = True
    """Whether the same seed gives the same examples."""
    each_epoch: bool = True
    """If not, every epoch gets the first draw."""
    mixes_splits: bool = False
    """Whether its order changes, while rows are held out of it by their places."""

    def seeded(self, epoch: int) -> AbstractContextManager[None]:
        return seeded_reading(self.seed, epoch)

    def rows(self, epoch: int, count: int) -> Rows:
        """The rows are mapped into memory, so they outlive their files."""
        with self.seeded(epoch), muted(), scratch_folder() as scratch:
            rows = encode(self.task, self.split.chunks(), scratch, labels=True)
        if len(rows) != count:
            raise UserError(
                f"The data set gave {len(rows):,} training rows for epoch {epoch + 1}, and {count:,} for the first. "
                "Make it give the same number each time that it is read."
            )
        return rows

    def sample(self, epoch: int, scratch: Path, *, whole: bool = False) -> Rows:
        split = self.split.whole
        with self.seeded(epoch), muted():
            chunks = split.chunks() if whole else [first_examples(split, _COMPARED)]
            return encode(self.task, chunks, scratch, labels=True)


def detect_randomness(config: Config, task: Task, split: Split) -> RandomData | None:
    """Returns None if the data set's first examples are the same whatever the seed, or if it promises that."""
    if not split.dataset.may_vary():
        return None
    data = RandomData(task, split, config.train.seed)
    with scratch_folder() as scratch:
        try:
            first, other = data.sample(0, scratch), data.sample(1, scratch)
        except StopIteration:  # it is empty, which encoding reports
            return None
        if checksum(first) == checksum(other):
            return None
        repeatable = checksum(first) == checksum(data.sample(0, scratch))
        # Where the examples come class by class, the first ones tell nothing about the order.
        mixes_splits = split.part != "all" and not (
            _have_same_order(first, other)
            or _have_same_order(data.sample(0, scratch, whole=True), data.sample(1, scratch, whole=True))
        )

    once = "The data set is random, but it is read once and every epoch gets the same draw"
    if mixes_splits:
        say(f"{once}, since its order changes and the dev rows are held out by their places.")
    elif config.train.teacher:
        warn(f"{once}, since the teacher's outputs are kept for each row.")
    else:
        say("The data set is random, so it is read afresh for each epoch, with a seed for that epoch.")
    if not repeatable:
        warn(
            "The data set gives other examples even with the same seed, so neither a second run nor a resumed one "
            "will equal this one. Draw from np.random, random or mindspore.dataset, which zoo seeds, in one process, "
            "and build the pipeline anew for each read."
        )
    each_epoch = not (mixes_splits or config.train.teacher)
    return replace(data, repeatable=repeatable, each_epoch=each_epoch, mixes_splits=mixes_splits)


def _have_same_order(one: Rows, other: Rows) -> bool:
    """A column that varies and is the same in both, the labels as a rule, shows that."""
    columns = ((one[name], other[name]) for name in one if isinstance(one[name], np.ndarray))
    return any(np.array_equal(first, again) and (first != first[0]).any() for first, again in columns)
