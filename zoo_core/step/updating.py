"""From the summed gradients to new weights: as a graph, or where every part allows it, as one kernel."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, float32, nn, ops

from zoo_core.engine import Compiled
from zoo_core.kernels.library import call, fused
from zoo_core.parts import Optimizer
from zoo_core.step.hooks import Rescaling, StepHooks, Tensors, overrides
from zoo_core.step.optimizers import RuleWithKernel
from zoo_core.step.table import Collector
from zoo_core.step.tensor_math import after, each

# `Weight` in kernels/c/update.c.
_WEIGHT = np.dtype(
    [(name, np.int64) for name in ("weight", "gradient", "slot_0", "slot_1", "size", "width", "touched")]
    + [(name, np.float64) for name in ("multiple", "factor", "decay", "shrink")]
)


Apply = Callable[[Mapping[str, float]], object]
"""Changes the weights, given the optimizer's scalars."""


def fits_kernel(weights: Mapping[str, Parameter], optimizer: Optimizer, hooks: Sequence[StepHooks]) -> bool:
    known = all(isinstance(own, Rescaling) or not overrides(own, "accepts", "transform") for own in hooks)
    plain = all(weight.dtype == float32 and weight.size for weight in weights.values())
    return isinstance(optimizer.build(), RuleWithKernel) and known and plain and fused("update")


class Updater:
    def __init__(self, weights: Mapping[str, Parameter], optimizer: Optimizer, hooks: Sequence[StepHooks]) -> None:
        self._weights, self._rule, self._hooks = list(weights.values()), optimizer.build(), hooks
        # Biases and the scales of norm layers are the tensors with one axis, whatever their names.
        self._decays = [optimizer.weight_decay > 0 and (w.ndim > 1 or optimizer.decay_all) for w in self._weights]
        self.slots = [
            [
                Parameter(np.full(weight.shape, start, np.float32), f"optimizer/{slot}/{path}", requires_grad=False)
                for slot, start in optimizer.slots().items()
            ]
            for path, weight in weights.items()
        ]

    def propose(self, gradients: Tensors) -> Apply | None:
        """None if a hook refuses these gradients. No weight changes until the answer is called."""
        raise NotImplementedError


class GraphUpdater(Updater):
    def propose(self, gradients: Tensors) -> Apply | None:
        if not all([hooks.accepts(gradients) for hooks in self._hooks]):  # noqa: C419 (each must be asked)
            return None
        return lambda scalars: self._graph(gradients, {name: np.float32(value) for name, value in scalars.items()})

    @cached_property
    def _graph(self) -> Compiled:
        return Compiled(_Apply(self._weights, self.slots, self._decays, self._rule, self._hooks))


class KernelUpdater(Updater):
    """Loss scales and clipping become one factor for each tensor, so that no gradient is written again."""

    def __init__(
        self,
        weights: Mapping[str, Parameter],
        optimizer: Optimizer,
        hooks: Sequence[StepHooks],
        collectors: Sequence[Collector | None],
    ) -> None:
        super().__init__(weights, optimizer, hooks)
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

    def _apply(self, table: Any, kept_alive: Sequence[np.ndarray], scalars: Mapping[str, float]) -> None:
        """The table holds only the addresses of the gradients, so their arrays come along."""
        kernel = self._rule.kernel(scalars)
        table["decay"] = np.where(self._decays, kernel.decay, 0)
        table["shrink"] = np.where(self._decays, kernel.shrink, 1)
        call(kernel.name, table, np.array(kernel.scalars, np.float32))


def _row(weight: Parameter, gradient: np.ndarray, slots: Sequence[Parameter], table: Collector | None) -> tuple:
    own = [_address(slots[0]), _address(slots[-1]), weight.size]
    if table is None:
        return _address(weight), gradient.ctypes.data, *own, 1, 0, 0, 1, 0, 1
    return _address(weight), _address(table.sums), *own, weight.shape[1], _address(table.touched), gradient[0], 1, 0, 1


def _address(parameter: Parameter) -> int:
    """On a CPU `asnumpy` is a view. Loading a parameter may move it, so no address is kept."""
    return parameter.asnumpy().ctypes.data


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
        rule: nn.Cell,
        hooks: Sequence[StepHooks],
    ) -> None:
        super().__init__(auto_prefix=False)
        self.rule, self.hooks = rule, nn.CellList(list(hooks), auto_prefix=False)
        self.weights, self.decays, self.numbers = ParameterTuple(weights), tuple(decays), tuple(range(len(weights)))
        self.slots, self.slots_each = ParameterTuple(slot for own in slots for slot in own), len(slots[0])

    def construct(self, gradients: Tensors, scalars: Mapping[str, Tensor]) -> Tensor:
        for hooks in self.hooks:
            gradients = hooks.transform(gradients)
        return after(each(ops.partial(self.update, scalars), self.numbers, self.decays, self.weights, gradients))

    def update(
        self, scalars: Mapping[str, Tensor], number: int, decays: bool, weight: Parameter, gradient: Tensor
    ) -> Tensor:
        slots = self.slots[number * self.slots_each : (number + 1) * self.slots_each]
        return self.rule(scalars, decays, weight, gradient, slots)
