"""Finds what keeps a recipe's network off the fast path when it predicts."""

import numpy as np

from zoo_core.checks.subject import Subject
from zoo_core.data.rows import Rows
from zoo_core.inference.encoding import encode
from zoo_core.inference.model import internals_of, load
from zoo_core.inference.predictor import Inference

_ROWS = 6  # enough for a network that keeps something from its first calls to settle


def slow_parts(subject: Subject) -> list[str]:
    """Predicts a few rows one by one, as a server would, and says what the executor could not do."""
    run, engine = internals_of(load(subject.trained.run))
    if (executor := engine.executor) is None:
        return []
    rows = encode(run.task, [subject.examples], None, labels=False)
    with run.computing(), engine.active():
        for number in range(min(len(rows), _ROWS)):
            list(Inference(run.task, Rows.of([rows.at(np.array([number]))]), 1).outputs(lambda done: None))
    found = [_at(f"The network runs in Python, since {slow.what}", slow.where) for slow in executor.obstacles]
    found += [
        _at("The network is recorded again for each size that it reads", line) for line in executor.reads_of_sizes
    ]
    found += [_at(f"{slow.what} runs on MindSpore's own operator", slow.where) for slow in executor.stock_operators]
    return sorted(set(found))


def _at(what: str, where: str | None) -> str:
    return f"{what}, at {where}." if where else f"{what}."
