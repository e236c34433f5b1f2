"""`train.class_weights` as one number for each of a task's classes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from zoo_core.api.config import Config
from zoo_core.api.task import Task
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, a_few, suggest
from zoo_core.data.rows import Rows


def weigh_classes(config: Config, task: Task, rows: Rows) -> None:
    if not (given := config.train.class_weights):
        return
    counts = task.class_counts(rows)
    if counts is None:
        raise UserError(f"This task of {config.name} has no classes to weigh. Leave train.class_weights out.")
    weights = _balanced(counts) if list(given) == ["balanced"] else _named(given, list(counts))
    if not any(weights[name] * count for name, count in counts.items()):
        raise UserError("train.class_weights gives every training row the weight 0. Give some class more.")
    task.class_weights = np.array([weights[name] for name in counts], np.float32)
    say(f"Class weights: {a_few((f'{name} {weights[name]:.3g}' for name in counts), 10)}.")


def _balanced(counts: Mapping[str, float]) -> dict[str, float]:
    """Each class gets the same total, and the mean over the rows is 1."""
    share = sum(counts.values()) / sum(count > 0 for count in counts.values())
    return {name: share / count if count else 1.0 for name, count in counts.items()}


def _named(given: Sequence[str], names: Sequence[str]) -> dict[str, float]:
    weights = dict.fromkeys(names, 1.0)
    for pair in given:
        name, equals, number = (part.strip() for part in pair.rpartition("="))
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not (equals and 0 <= weight < math.inf):
            raise UserError(
                f"train.class_weights cannot hold '{pair}'. Give `balanced`, or labels with weights from 0 up, "
                f"as in train.class_weights={names[-1]}=2."
            )
        if name not in weights:
            raise UserError(
                f"train.class_weights names the label '{name}'.{suggest(name, names)} "
                f"The labels are: {a_few(names, 20)}."
            )
        weights[name] = weight
    return weights
