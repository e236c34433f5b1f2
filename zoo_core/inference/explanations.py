"""`--explain`, by a linear fit to the answers for an input that lacks some of its parts. And `--top-k`."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core.api.task import Task
from zoo_core.base.errors import Unsuited
from zoo_core.data.rows import Rows
from zoo_core.inference.predictor import Inference
from zoo_core.runtime.turns import give_way

Answer = Mapping[str, Any]
_TINY = 1e-12


def can_explain(task: Task, answer: Answer) -> bool:
    return type(task).without_parts is not Task.without_parts and _is_weighable(answer)


def explanation(task: Task, example: Any, answer: Answer, batch_size: int) -> list[dict[str, Any]]:
    """A weight is in the log-odds of the likeliest label, or in the units of a predicted number."""
    if not _is_weighable(answer):
        raise Unsuited("--explain is for a model that predicts a class, labels or a number. Leave it out.")
    parts, lacking, columns = task.without_parts(example)
    if not parts:
        return []
    outputs = Inference(task, Rows.of([columns]), batch_size, once=True).outputs(lambda rows: give_way())
    by_mask = defaultdict(list, {(False,) * len(parts): [answer]})
    for mask, output in zip(lacking.tolist(), outputs, strict=True):
        by_mask[tuple(mask)].append(task.predict(example, output))
    # With one row without each part, the fit is exact, and a weight is just the difference that its part makes.
    present, support = ~np.array(list(by_mask), bool), [_support(answers, answer) for answers in by_mask.values()]
    with_intercept = np.c_[np.ones(len(present)), present]
    weights = np.linalg.lstsq(with_intercept, np.subtract(support, support[0]), rcond=None)[0][1:]
    weighed = [
        {"part": part["part"], "weight": weight, **part} for part, weight in zip(parts, weights.tolist(), strict=True)
    ]
    return sorted(weighed, key=lambda part: -abs(part["weight"]))


def _is_weighable(answer: Answer) -> bool:
    return isinstance(answer.get("probabilities"), Mapping) or isinstance(answer["prediction"], float)


def _support(answers: Sequence[Answer], given: Answer) -> float:
    """What the mean of some answers says for the `given` one."""
    if "probabilities" not in given:
        return float(np.mean([answer["prediction"] for answer in answers]))
    label = max(given["probabilities"], key=given["probabilities"].__getitem__)
    chances = [answer["probabilities"] for answer in answers]
    in_favour = float(np.mean([each[label] for each in chances]))
    if isinstance(given["prediction"], list):
        against = 1 - in_favour
    else:  # summed, since a sure model's probability rounds to 1
        against = float(np.mean([sum(chance for name, chance in each.items() if name != label) for each in chances]))
    return float(np.log(max(in_favour, _TINY) / max(against, _TINY)))


def with_top_k(answer: dict[str, Any], count: int) -> dict[str, Any]:
    """The answer with only its highest probabilities, the highest first."""
    if not isinstance(chances := answer.get("probabilities"), Mapping):
        raise Unsuited("--top-k is for a model that gives the probabilities of labels. Leave it out.")
    return answer | {"probabilities": dict(heapq.nlargest(count, chances.items(), key=lambda item: item[1]))}
