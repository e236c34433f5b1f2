"""From the summed gradients to new weights: as a graph, or where every part allows it, as one kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, float32, nn, ops

from zoo_core.api.hooks import Rescaling, StepHooks, Tensors, overrides
from zoo_core.api.parts import Optimizer
from zoo_core.ops.library import call, fused
from zoo_core.ops.table import Collector
from zoo_core.optim.tensor_math import after, each
from zoo_core.runtime.compiled import Compiled

# As in ops/c/update.h.
_MOST_SLOTS, _MOST_SCALARS = 4, 16
_WEIGHT = np.dtype(
    [(name, np.int64) for name in ("weight", "gradient", *map("slot_{}".format, range(_MOST_SLOTS)))]
    + [(name, np.int64) for name in ("size", "width", "touched")]
    + [(name, np.float64) for name in ("multiple", "factor", "decay", "shrink")]
)


Apply = Callable[[float, int], object]
"""Changes the weights, given the rate and the number of the update."""
Groups = Mapping[str, tuple[float, float | None]]
"""By path, a weight's multiple of the rate, and its weight decay if that is not the optimizer's."""


def are_float32(weights: Mapping[str, Parameter]) -> bool:
    """Kernels take no other type, and no empty tensor."""
    return all(weight.dtype == float32 and weight.size for weight in weights.values())


def fits_kernel(weights: Mapping[str, Parameter], optimizer: Optimizer, hooks: Sequence[StepHooks]) -> bool:
    known = all(isinstance(hook, Rescaling) or not overrides(hook, "accepts", "transform") for hook in hooks)
    if not (known and are_float32(weights) and hasattr(rule := optimizer.build(), "fused_update")):
        return False
    update = rule.fused_update(optimizer.scalars(1.0, 1))
    if len(optimizer.slots()) > _MOST_SLOTS or len(update.scalars) > _MOST_SCALARS:
        raise ValueError(f"A fused update has at most {_MOST_SLOTS} slots and {_MOST_SCALARS} scalars.")
    return fused("update") and fused(update.group)


class Updater:
    def __init__(
        self, weights: Mapping[str, Parameter], optimizer: Optimizer, hooks: Sequence[StepHooks], groups: Groups
    ) -> None:
        self._weights, self._rule, self._hooks = list(weights.values()), optimizer.build(), hooks
        settings = [groups.get(path, (1.0, None)) for path in weights]
        distinct = list(dict.fromkeys(settings))
        self._group_of = [distinct.index(setting) for setting in settings]
        self._groups = [
            (multiple, optimizer if decay is None else replace(optimizer, weight_decay=decay))
            for multiple, decay in distinct
        ]
        # Biases and the scales of norm layers are the tensors with one axis, whatever their names.
        self._decays = [
            self._groups[group][1].weight_decay > 0 and (weight.ndim > 1 or optimizer.decay_all)
            for weight, group in zip(self._weights, self._group_of, strict=True)
        ]
        self.slots = [
            [
                Parameter(np.full(weight.shape, start, np.float32), f"optimizer/{slot}/{path}", requires_grad=False)
                for slot, start in optimizer.slots().items()
            ]
            for path, weight in weights.items()
        ]

    def propose(self, gradients: Tensors) -> Apply | None:
        """Returns what applies the update, or None if a hook refuses these gradients. No weight changes yet."""
        raise NotImplementedError

    def _scalars(self, lr: float, count: int) -> list[Mapping[str, float]]:
        return [optimizer.scalars(lr * multiple, count) for multiple, optimizer in self._groups]


class GraphUpdater(Updater):
    def propose(self, gradients: Tensors) -> Apply | None:
        if not all([hooks.accepts(gradients) for hooks in self._hooks]):  # noqa: C419 (each must be asked)
            return None
        return partial(self._apply, gradients)

    def _apply(self, gradients: Tensors, lr: float, count: int) -> None:
        scalars = [{name: np.float32(value) for name, value in group.items()} for group in self._scalars(lr, count)]
        self._graph(gradients, *scalars)

    @cached_property
    def _graph(self) -> Compiled:
        return Compiled(_Apply(self._weights, self.slots, self._decays, self._group_of, self._rule, self._hooks))


class KernelUpdater(Updater):
    """Loss scales and clipping become one factor for each tensor, so that no gradient is written again."""

    def __init__(
        self,
        weights: Mapping[str, Parameter],
        optimizer: Optimizer,
        hooks: Sequence[StepHooks],
        groups: Groups,
        collectors: Sequence[Collector | None],
    ) -> None:
        super().__init__(weights, optimizer, hooks, groups)
        self._collectors = collectors

    def propose(self, gradients: Tensors) -> Apply | None:
        arrays = [np.require(gradient.asnumpy(), np.float32, "C") for gradient in gradients]
        table: Any = np.array(list(map(_row, self._weights, arrays, self.slots, self._collectors)), _WEIGHT)
        squares = cache(partial(_squares, table))
        rescalings = [hooks for hooks in self._hooks if isinstance(hooks, Rescaling)]
        if not all([hooks.accepts_squares(squares) for hooks in rescalings]):  # noqa: C419
            return None
        for hooks in rescalings:
            table["factor"] *= hooks.factors(lambda: squares() * table["factor"] ** 2)
        return partial(self._apply, table, arrays)

    def _apply(self, table: Any, kept_alive: Sequence[np.ndarray], lr: float, count: int) -> None:
        """The table holds only the addresses of the gradients, so their arrays come along."""
        for group, scalars in enumerate(self._scalars(lr, count)):
            update, members = self._rule.fused_update(scalars), np.equal(self._group_of, group)
            rows, decays = table[members], np.array(self._decays)[members]
            rows["decay"], rows["shrink"] = np.where(decays, update.decay, 0), np.where(decays, update.shrink, 1)
            numbers = np.zeros(_MOST_SCALARS, np.float32)
            numbers[: len(update.scalars)] = update.scalars
            call(update.function, rows, numbers, np.array([len(self.slots[0])], np.int32), group=update.group)


def _row(weight: Parameter, gradient: np.ndarray, slots: Sequence[Parameter], table: Collector | None) -> tuple:
    state = [*map(_address, slots), *[0] * (_MOST_SLOTS - len(slots)), weight.size]
    if table is None:
        return _address(weight), gradient.ctypes.data, *state, 1, 0, 0, 1, 0, 1
    return (
        _address(weight),
        _address(table.sums),
        *state,
        weight.shape[1],
        _address(table.touched),
        gradient[0],
        1,
        0,
        1,
    )


def _address(parameter: Parameter) -> int:
    """Loading a parameter may move it, so no address is kept. `asnumpy` is a view too, but takes 25 times as long."""
    return parameter.asnumpy().ctypes.data if parameter.has_init else parameter.data_ptr()


def _squares(table: np.ndarray) -> np.ndarray:
    squares = np.empty(len(table))
    call("gradient_squares", table, squares)
    return squares


class _Apply(nn.Cell):
    def __init__(
        self,
        weights: Sequence[Parameter],
        slots: Sequence[Sequence[Parameter]],
        decays: Sequence[bool],
        groups: Sequence[int],
        rule: nn.Cell,
        hooks: Sequence[StepHooks],
    ) -> None:
        super().__init__(auto_prefix=False)
        self.rule, self.hooks = rule, nn.CellList(list(hooks), auto_prefix=False)
        self.weights, self.decays, self.numbers = ParameterTuple(weights), tuple(decays), tuple(range(len(weights)))
        self.groups = tuple(groups)
        self.slots, self.slots_each = ParameterTuple(slot for of_weight in slots for slot in of_weight), len(slots[0])

    def construct(self, gradients: Tensors, *scalars: Mapping[str, Tensor]) -> Tensor:
        for hooks in self.hooks:
            gradients = hooks.transform(gradients)
        return after(each(ops.partial(self.update, scalars), self.numbers, self.decays, self.weights, gradients))

    def update(
        self, scalars: Sequence[Mapping[str, Tensor]], number: int, decays: bool, weight: Parameter, gradient: Tensor
    ) -> Tensor:
        slots = self.slots[number * self.slots_each : (number + 1) * self.slots_each]
        return self.rule(scalars[self.groups[number]], decays, weight, gradient, slots)
