"""`--explain`, by occlusion: a part's weight is how much the answer changes without it. And `--top-k`."""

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
    parts, columns = task.without_parts(example)
    if not parts:
        return []
    outputs = Inference(task, Rows.of([columns]), batch_size, once=True).outputs(lambda rows: give_way())
    without = defaultdict(list)
    for part, output in zip(parts, outputs, strict=True):
        without[part["part"]].append(task.predict(example, output))
    whole, about = _support([answer], answer), {part["part"]: part for part in parts}
    weighed = [
        {"part": name, "weight": whole - _support(found, answer)} | dict(about[name]) for name, found in without.items()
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
