"""Keeps the best weights of each part of a network, by a phase's `EarlyStopping`, and says when training is over."""

import numpy as np
from mindspore import nn

from zoo_core.api.task import EarlyStopping
from zoo_core.data.rows import Rows
from zoo_core.runtime.parameters import arrays_of, assign, parameters_of, set_training
from zoo_core.training.groups import matched

_CHECKS, _LEAST_PATIENCE = 30, 100
_PREFIX = "early_stopping/"


def checked_steps(updates: range) -> set[int]:
    """The steps after which the parts are scored. They are closest at first, since noisy data is overfitted soon."""
    return {updates.start + max(len(updates) * check**2 // _CHECKS**2, 1) for check in range(1, _CHECKS + 1)}


class BestWeights:
    def __init__(self, stopping: EarlyStopping, network: nn.Cell, updates: range) -> None:
        self._stopping, self._network, self._updates = stopping, network, updates
        self._parameters = parameters_of(network)
        self._paths = [matched(part, list(self._parameters), "early stopping") for part in stopping.parts]
        self._lowest = np.full(len(self._paths), np.finfo(np.float32).max, np.float32)
        self._steps = np.full(len(self._paths), updates.start, np.int64)
        self._kept: dict[str, np.ndarray] = {}

    @property
    def steps(self) -> dict[str, int]:
        """For each part, the step whose weights are kept."""
        return dict(zip(self._stopping.parts, self._steps.tolist(), strict=True))

    def check(self, rows: Rows, step: int) -> dict[str, float]:
        """Scores the parts, keeps the weights of those that are as good as ever, and returns their losses."""
        set_training(self._network, False)
        losses = np.array(self._stopping.losses(rows), np.float32)
        self._lowest = np.fmin(self._lowest, losses)
        for part in np.flatnonzero(losses <= self._lowest + self._stopping.tolerance * np.abs(self._lowest)):
            current = arrays_of({path: self._parameters[path] for path in self._paths[part]})
            self._kept |= {path: values.copy() for path, values in current.items()}
            self._steps[part] = step
        return dict(zip(self._stopping.parts, losses.tolist(), strict=True))

    def is_over(self, step: int) -> bool:
        """Whether every part has gone on for as long again as it took to reach its best, and a fifth of the phase."""
        last = int(self._steps.max())
        return step - last > last - self._updates.start + max(len(self._updates) / 5, _LEAST_PATIENCE)

    def put_back(self) -> None:
        for path, values in self._kept.items():
            assign(self._parameters[path], values.copy())

    def tensors(self) -> dict[str, np.ndarray]:
        """Returns what a checkpoint must hold."""
        tensors = {f"kept/{path}": values for path, values in self._kept.items()}
        tensors.update(lowest=self._lowest, steps=self._steps)
        return {_PREFIX + name: values for name, values in tensors.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Takes its own tensors out of `state`."""
        tensors = {
            name.removeprefix(_PREFIX): state.pop(name).copy() for name in list(state) if name.startswith(_PREFIX)
        }
        self._lowest, self._steps = tensors.pop("lowest"), tensors.pop("steps")
        self._kept = {name.removeprefix("kept/"): values for name, values in tensors.items()}
