"""What a model said of some rows, beside the truth: all that a metric needs, in memory that classes do not multiply."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from zoo_core.base.context import setting

MOST_CLASSES = 1000
_VALUES_AT_ONCE = 2**22


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Along the last axis, in float64."""
    shifted = np.asarray(logits, np.float64) - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """What a metric is computed from. Each array has an entry for each row."""

    kind: str
    """`classes` (numbered from 0), `numbers`, `texts`, `entities` (sets of start, end and type), `labels` (sets of
    numbers, where a row has any number of labels), `ranks` (of a search), or a task's own. A text's truth may be a
    tuple of references.
    """
    truth: np.ndarray
    predicted: np.ndarray
    losses: np.ndarray | None = None
    loss_counts: np.ndarray | None = None
    """How many things, such as words, each loss is the sum over. Unset, one."""
    logits: np.ndarray | None = None
    """(rows, classes), for up to 1,000 classes."""
    positive: int | None = None
    """Of two classes, the one that precision and recall are about."""
    memo: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    """Where a metric may keep what it has worked out of single rows. The resamples of these outcomes share it."""

    @classmethod
    def of_classes(cls, logits: np.ndarray, truth: np.ndarray, positive: int = 1) -> "Outcomes":
        """Makes outcomes from logits, (rows, classes), and the number of each row's class."""
        logits, truth = np.asarray(logits), np.asarray(truth)
        classes, losses = logits.shape[1], np.empty(len(truth))
        step = max(_VALUES_AT_ONCE // classes, 1)
        for start in range(0, len(truth), step):
            block: np.ndarray = logits[start : start + step].astype(
                np.float64 if classes <= MOST_CLASSES else np.float32
            )
            block -= block.max(axis=1, keepdims=True)
            of_truth = block[np.arange(len(block)), truth[start : start + step]]
            losses[start : start + step] = np.log(np.exp(block, out=block).sum(axis=1, dtype=np.float64)) - of_truth
        return cls(
            kind="classes",
            truth=truth,
            predicted=logits.argmax(axis=1),
            losses=losses,
            logits=logits if classes <= MOST_CLASSES else None,
            positive=positive if classes == 2 else None,
        )

    @classmethod
    def of_binary(cls, logits: np.ndarray, truth: np.ndarray) -> "Outcomes":
        """Makes outcomes from one logit for each row. A truth above 0 is the positive class."""
        logits = np.asarray(logits, np.float64)
        return cls.of_classes(np.stack([np.zeros_like(logits), logits], axis=1), (np.asarray(truth) > 0).astype(int))

    @classmethod
    def of_numbers(cls, predicted: np.ndarray, truth: np.ndarray) -> "Outcomes":
        """Makes outcomes of numbers, whose loss is the squared error."""
        predicted, truth = np.asarray(predicted, np.float64), np.asarray(truth, np.float64)
        return cls(kind="numbers", truth=truth, predicted=predicted, losses=(predicted - truth) ** 2)

    @classmethod
    def of_ranks(cls, ranks: Sequence[Sequence[float] | np.ndarray]) -> "Outcomes":
        """Makes outcomes of queries from the ranks of each one's matches: from 1, rising, and inf for one not found.

        `truth` is then the number of matches, and `predicted` has the ranks, filled up with inf.
        """
        counts = np.fromiter(map(len, ranks), np.int64, len(ranks))
        predicted = np.full((len(ranks), counts.max(initial=1)), np.inf)
        predicted[np.arange(predicted.shape[1]) < counts[:, None]] = np.concatenate([(), *ranks])
        return cls(kind="ranks", truth=counts, predicted=predicted)

    @classmethod
    def of_objects(cls, kind: str, predicted: Sequence[Any], truth: Sequence[Any]) -> "Outcomes":
        """Makes outcomes of texts, entities or any other values that can be compared."""
        return cls(kind=kind, truth=np.fromiter(truth, object), predicted=np.fromiter(predicted, object))

    def taken(self, rows: np.ndarray) -> "Outcomes":
        """The outcomes of the rows with these numbers, which may repeat."""
        arrays: dict[str, Any] = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **arrays)

    @property
    def mean_loss(self) -> float:
        """The mean loss of a row, or of each thing that `loss_counts` counts."""
        if self.losses is None:
            raise ValueError("this task gives no losses")
        count = len(self.losses) if self.loss_counts is None else max(self.loss_counts.sum(), 1)
        return float(np.sum(self.losses) / count)

    @property
    def probabilities(self) -> np.ndarray | None:
        """The probabilities, (rows, classes), if there are logits."""
        return None if self.logits is None else np.exp(log_softmax(self.logits))


def references_in(truth: Any) -> tuple[str, ...]:
    return tuple(truth) if isinstance(truth, tuple | list) else (truth,)


def joined(parts: Sequence[Outcomes], rows: np.ndarray) -> Outcomes:
    """Joins the parts in the order of `rows`, which numbers the entries of all the parts."""
    order = np.argsort(rows, kind="stable")
    names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts])[order] for name in names}
    return replace(parts[0], **arrays)


def gives_one_answer(outcomes: Outcomes) -> bool:
    """Whether all rows get the same prediction, although their truths differ."""
    if outcomes.kind == "numbers":
        return bool(np.ptp(outcomes.predicted) < 1e-3 * np.ptp(outcomes.truth))
    if outcomes.kind == "ranks":
        return False
    predicted, truth = outcomes.predicted, outcomes.truth
    return all(np.all(row == predicted[0]) for row in predicted) and any(np.any(row != truth[0]) for row in truth)


_RECORDED: ContextVar[list[Outcomes] | None] = ContextVar("outcomes", default=None)


def recorded_outcomes() -> AbstractContextManager[list[Outcomes]]:
    """Gives a list that gets what a task's own `score` hands to the functions of `zoo_core.metrics`."""
    return setting(_RECORDED, [])


def record(outcomes: Outcomes) -> None:
    if (recorded := _RECORDED.get()) is not None:
        recorded.append(outcomes)
