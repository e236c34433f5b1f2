"""What is searched: for each option, some values or a range."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import inf, prod
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from zoo_core.api.config import Config
from zoo_core.base.errors import UserError
from zoo_core.base.files import json_safe
from zoo_core.config.layers import Layer
from zoo_core.runs.resolve import resolve
from zoo_core.training.job import Job

Values = str | Sequence[Any]
"""`a,b,c`, `low:high`, or a list."""
_NOT_SEARCHED = re.compile(
    r"train\.(seed|folds?|workers|device|evaluate|eval_\w+|best_\w+|metrics|target_accuracy)|(export|callbacks|metrics)\..*"
    r"|data\.(path|train|dev|label|split|split_by|group_repeats)"
)
_OUTSIDE_BRACKETS = re.compile(r"(?:\[[^\]]*\]|[^,])+")
_LENGTHS = {"train.epochs", "train.steps"}
_WIDE = 4  # a range whose end is so many times its start is searched by its logarithm


class Space:
    def __init__(self, values: Mapping[str, Values], recipe: str, options: Layer) -> None:
        """Refuses values that the run with these `options` could not take."""
        self.distributions: dict[str, BaseDistribution] = {}
        self._choices: dict[str, Sequence[Any]] = {}
        for key, given in values.items():
            if _NOT_SEARCHED.fullmatch(key):
                raise UserError(f"{key} cannot be searched, since trials must be scored alike. Give it with --set.")
            ends = _ends(key, given)
            listed = ends or (_OUTSIDE_BRACKETS.findall(given) if isinstance(given, str) else given)
            if not listed:
                raise UserError(f"There are no values to search for {key}. Write them as a,b,c or low:high.")
            checked: list[Any] = [
                resolve(recipe, [options, {key: each}], assume_data=True).flat().get(key, each) for each in listed
            ]
            if not ends:
                self._choices[key] = [list(each) if isinstance(each, tuple) else each for each in checked]
                self.distributions[key] = CategoricalDistribution(list(map(str, self._choices[key])))
                continue
            low, high = checked
            if not all(type(end) in (int, float) for end in checked):
                raise UserError(f"{key} is no number, so it has no range. List its values as a,b,c.")
            kind = IntDistribution if isinstance(low, int) else FloatDistribution
            self.distributions[key] = kind(low, high, log=0 < _WIDE * low <= high)

    @property
    def size(self) -> float:
        """How many different trials there are."""
        return prod(map(_count_of, self.distributions.values()))

    def every(self) -> list[Layer]:
        """All the trials of a space that has only lists of values. Of any other, none."""
        if len(self._choices) < len(self.distributions):
            return []
        return [dict(zip(self._choices, values, strict=True)) for values in product(*self._choices.values())]

    def options(self, params: Mapping[str, Any]) -> Layer:
        """What Optuna has drawn as options, with numbers that a person might have typed."""
        found = dict(params)
        for key, each in self.distributions.items():
            if isinstance(each, CategoricalDistribution):
                found[key] = self._choices[key][each.choices.index(params[key])]
            elif isinstance(each, FloatDistribution):
                digits = 2 if each.high - each.low > abs(each.high) / 2 else 4
                found[key] = min(max(float(f"{params[key]:.{digits}g}"), each.low), each.high)
        return found

    def params(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse of `options`, for those of them that lie in this space."""
        found: dict[str, Any] = {}
        for key, each in self.distributions.items():
            value = options.get(key)
            if isinstance(each, CategoricalDistribution):
                found |= {key: str(value)} if str(value) in each.choices else {}
            elif isinstance(each, IntDistribution | FloatDistribution) and value is not None:
                found |= {key: value} if each.low <= value <= each.high else {}
        return found


def _count_of(values: BaseDistribution) -> float:
    if isinstance(values, CategoricalDistribution):
        return len(values.choices)
    return values.high - values.low + 1 if isinstance(values, IntDistribution) else inf


def _ends(key: str, values: Values) -> list[str]:
    with suppress(ValueError):
        if isinstance(values, str) and len(ends := values.split(":")) == 2:
            if not float(ends[0]) < float(ends[1]):
                raise UserError(f"The range {values} of {key} must rise, as 1e-5:1e-3 does.")
            return ends
    return []


def defaults_of(job: Job) -> dict[str, Any]:
    """A job's options, with the rate and the length filled in."""
    options, last = json_safe(job.config.flat()), job.plan[-1]
    epochs = None if options["train.steps"] else options["train.epochs"] or last.phase.epochs
    return options | {"train.lr": last.lr, "train.epochs": epochs}


def with_both_lengths(keys: Collection[str]) -> set[str]:
    """Epochs and steps replace each other."""
    return {*keys, *(_LENGTHS if _LENGTHS.intersection(keys) else ())}


def declared(config: Config, defaults: Mapping[str, Any], given: Layer) -> dict[str, Values]:
    """The recipe's own space, less what the user has decided."""
    space, decided = config.recipe.search_space(defaults), with_both_lengths(given)
    return {key: values for key, values in space.items() if key not in decided and key in defaults}
