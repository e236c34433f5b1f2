"""A few inputs and their answers, kept in each checkpoint, which show whether today's code is still the run's model."""

import base64
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, Literal

import numpy as np

from zoo_core.api.config import Config
from zoo_core.api.task import Task
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, a_few, first_lines
from zoo_core.data import made_up
from zoo_core.data.dataset import Dataset
from zoo_core.data.rows import Rows
from zoo_core.inference.encoding import encode
from zoo_core.inference.predictor import outputs_for
from zoo_core.runs.checkpoints import PROBES
from zoo_core.runtime.compiled import cell_runner
from zoo_core.runtime.parameters import set_training

_MOST_VALUES = 128  # that are kept of one answer
# Processors add in other orders, so numbers may differ by these shares of their spread and of their size.
_SPREAD_SHARE, _SIZE_SHARE, _ROUNDING = 0.02, 1e-3, 1e-6
_FEWEST_CHANGED = 2  # one answer may hang on a tie

Answer = dict[str, Any]
"""Numbers and texts by their paths in an answer, such as `probabilities/spam`."""


@dataclass(frozen=True)
class Probes:
    """`inputs` are made up, for `parse_inputs`. For a data set that takes none, they are some of its `examples`, or if
    those are not plain data, their encoded `rows`.
    """

    stage: Literal["inputs", "examples", "rows"]
    data: Any

    @classmethod
    def read(cls, stored: Any) -> "Probes":
        return cls(**_from_json(stored))

    def encoded(self, task: Task, dataset: Dataset) -> tuple[list[Any] | None, Rows]:
        """Returns the examples, unless only their rows are kept, and the rows."""
        if self.stage == "rows":
            return None, Rows.of([self.data])
        chunks = list(dataset.in_chunks(dataset.parse_inputs(self.data) if self.stage == "inputs" else self.data))
        return list(chain.from_iterable(chunks)), encode(task, chunks, None, labels=False)

    def answers(self, task: Task, dataset: Dataset) -> list[Answer]:
        examples, rows = self.encoded(task, dataset)
        if cell_runner() is None:
            set_training(task.network, False)
        if (numbers := task.probe(rows)) is not None:
            return [dict(_leaves(each, "output")) for each in numbers]
        answers = []
        for example, output in outputs_for(task, examples or repeat(None, len(rows)), rows, made_up.COUNT):
            answer = dict(_leaves(task.predict(example, output), "")) if examples else {}
            if not any(isinstance(value, float) for value in answer.values()):  # a label alone tells little
                answer |= _leaves(output, "output")
            answers.append({path: value for path, value in answer.items() if _is_compared(path, value)})
        return answers


class Recorder:
    """Makes the probes' file for each checkpoint of a run."""

    def __init__(self, task: Task, dataset: Dataset, examples: Callable[[], Any]) -> None:
        """`examples` gives a first chunk of the training examples, or None for a run without data."""
        self._task, self._dataset, self._examples = task, dataset, examples
        self._probes: Probes | None = None

    def files(self) -> dict[str, bytes]:
        """Returns the probes' file for the weights that the network has now."""
        reason = "it has no inputs to try"
        known = self._probes
        for make in [lambda: known] if known else [self._made_up, self._plain_examples, self._encoded_rows]:
            try:
                stored = _to_json(vars(make()))
                probes = Probes.read(stored)  # as a later command will have them
                answers = list(map(_thinned, probes.answers(self._task, self._dataset)))
            except Exception as error:  # a plugin need not be able to predict, and its checkpoint must still be saved
                reason = f"{type(error).__name__}: {first_lines(error)}"
                continue
            self._probes = probes
            return {PROBES: json.dumps({"probes": stored, "answers": answers}).encode()}
        say(f"This run cannot record what it predicts ({reason}), so a change in its code will not be seen.", once=True)
        return {}

    def _made_up(self) -> Probes:
        examples = self._examples() if self._dataset.input_kind in ("row", "numbers") else None
        return Probes("inputs", list(self._dataset.made_up_inputs(examples)))

    def _plain_examples(self) -> Probes:
        return Probes("examples", self._examples()[: made_up.COUNT])

    def _encoded_rows(self) -> Probes:
        columns = self._task.encode(self._examples(), labels=False)
        return Probes("rows", {name: column[: made_up.COUNT] for name, column in columns.items()})


def check_probes(stored: Mapping[str, Any], task: Task, config: Config, name: str, record: Mapping[str, Any]) -> None:
    """The network must have the weights that they were `stored` with, in float32. `name` and `record` are the run's."""
    probes, expected = Probes.read(stored["probes"]), stored["answers"]
    try:
        found = probes.answers(task, config.data)
    except (UserError, ValueError, TypeError, LookupError, AttributeError) as error:
        evidence = f"It fails on the inputs that the run keeps ({type(error).__name__}: {first_lines(error)})"
    else:
        changes = _changes(expected, found)
        if len(changes) < min(_FEWEST_CHANGED, len(expected)):
            return
        if _changes(found, probes.answers(task, config.data)):  # its answers are random, so they tell nothing
            return
        evidence = f"It answers {len(changes)} of the {len(expected)} inputs that the run keeps otherwise: {changes[0]}"
    versions = record.get("versions", {})
    packages = dict.fromkeys(config.packages[part] for part in ("recipe", "model", "data"))
    trained_with = a_few(f"{package} {versions.get(package, '')}".strip() for package in packages)
    raise UserError(
        f"The installed code is no longer the model that {name} was trained as. {evidence}. Install the code that it "
        f"was trained with ({trained_with}), or train again. If the change is meant, add --set train.check_code=false."
    )


def _changes(expected: Sequence[Answer], found: Sequence[Answer]) -> list[str]:
    """Returns the first difference in each answer that has one."""
    if len(expected) != len(found):
        return [f"there are {len(found)} of them"] * len(expected)
    numbers = defaultdict(list)
    for path, value in chain.from_iterable(answer.items() for answer in expected):
        if isinstance(value, float):
            numbers[_family(path)].append(_scaled(path, value))
    tolerances = {
        family: _SPREAD_SHARE * np.ptp(values) + _SIZE_SHARE * np.abs(values).max() + _ROUNDING
        for family, values in numbers.items()
    }

    def differs(path: str, before: Any, now: Any) -> bool:
        if now is None and not path.startswith(("prediction", "probabilities")):  # an answer may lose a further key
            return False
        if isinstance(before, float) and isinstance(now, float):
            return abs(_scaled(path, before) - _scaled(path, now)) > tolerances[_family(path)]
        return bool(before != now)

    changes = []
    for before, now in zip(expected, found, strict=True):
        if differing := [path for path in before if differs(path, before[path], now.get(path))]:
            path = differing[0]
            changes.append(f"{path} was {_shown(before[path])} and is now {_shown(now.get(path))}")
    return changes


def _family(path: str) -> str:
    """Names the list that a number belongs to, since the numbers of one list share a scale."""
    return re.sub(r"\[\d+\]", "", path)


def _scaled(path: str, value: float) -> float:
    """Takes the logarithm of a probability, since those of a sure model differ only far behind the point."""
    return math.log(max(value, 1e-30)) if path.startswith("probabilities") else value


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)[:80]


def _is_compared(path: str, value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else path.startswith("prediction")


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{path}/{key}".removeprefix("/"))
    elif isinstance(value, list | tuple):
        yield f"{path}/length", len(value)
        for place, item in enumerate(value):
            yield from _leaves(item, f"{path}[{place}]")
    elif isinstance(value, str | int | float):
        yield path, value


def _thinned(answer: Answer) -> Answer:
    return dict(list(answer.items())[:: len(answer) // _MOST_VALUES + 1])


def _to_json(value: Any) -> Any:
    """Encodes plain data alone, since loading a run must never run code that the run holds."""
    if type(value) in (list, tuple):
        return {type(value).__name__: list(map(_to_json, value))}
    if type(value) is dict:
        return {"dict": [list(map(_to_json, pair)) for pair in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray | np.generic):
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return {"array": _to_json(file.getvalue())}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "bytes":
        return base64.b64decode(content)
    if kind == "array":
        return np.load(io.BytesIO(_from_json(content)))[()]
    if kind == "dict":
        return {_from_json(key): _from_json(item) for key, item in content}
    return {"list": list, "tuple": tuple}[kind](map(_from_json, content))
