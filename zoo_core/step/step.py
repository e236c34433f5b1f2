"""One update: loss -> gradients -> accumulate -> transform -> optimizer.

The gradient graph runs once for each micro-batch and the update graph once, so any number of micro-batches needs no
further compilation of the network, and an update can be skipped between the two.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import mindspore
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, int64, nn, ops

from zoo_core.cluster.group import ALONE, Group
from zoo_core.cluster.state import Statistics
from zoo_core.data.keys import key_of
from zoo_core.engine import Compiled, assign, is_eager, on_cpu, parameters_of, set_training
from zoo_core.parts import Optimizer, WrapCell
from zoo_core.settings import TrainOptions
from zoo_core.step import tensor_math
from zoo_core.step.dropout import DropoutKey
from zoo_core.step.hooks import StepHooks, Tensors, overrides
from zoo_core.step.subnormals import flushing_subnormals
from zoo_core.step.swap import WeightSwap
from zoo_core.step.tensor_math import add, after, each, mul
from zoo_core.task import Batch


@dataclass(frozen=True)
class Update:
    loss: float
    terms: Mapping[str, float]
    applied: bool
    reports: Mapping[str, float]
    outputs: Sequence[Mapping[str, np.ndarray]]
    """For each micro-batch, what the loss cell gave besides its terms."""


class TrainStep:
    def __init__(
        self,
        network: nn.Cell,
        loss: nn.Cell,
        optimizer: Optimizer,
        cells: Mapping[str, WrapCell],
        options: TrainOptions = TrainOptions(),  # noqa: B008 (it is frozen)
        group: Group = ALONE,
    ) -> None:
        self._loss, self._optimizer, self._group = loss, optimizer, group
        self._early_rounds = options.accumulate - 1 if options.reduce == "micro-batch" and group.size > 1 else 0
        self.network = parameters_of(network)
        in_network = {id(parameter): path for path, parameter in self.network.items()}
        used = {in_network.get(id(p), f"loss/{path}"): p for path, p in parameters_of(loss).items()}
        self.weights = {path: parameter for path, parameter in used.items() if parameter.requires_grad}

        ordered = sorted(cells.items(), key=lambda item: (item[1].order, item[0]))
        named_hooks = {name: hooks for name, cell in ordered if (hooks := cell.build(self.weights)) is not None}
        self._hooks = list(named_hooks.values())
        self._dropout = DropoutKey(loss)
        self._gradients = Compiled(_Gradients(loss, self.weights, self._hooks, half=options.precision == "float16"))
        self._add = Compiled(_Add())
        apply = _Apply(self.weights, optimizer, self._hooks)
        self._apply = Compiled(apply)
        self._outputs: list[dict[str, np.ndarray]] = []
        self._applied = Parameter(Tensor(0, int64), name="updates", requires_grad=False)
        self._for_forward = WeightSwap(self.weights, self._hooks, evaluation=False)
        self._for_evaluation = WeightSwap(self.weights, self._hooks, evaluation=True)
        self._in_training_mode = False
        self._statistics = Statistics(self.network.values(), group)

        self.state = {"optimizer/updates": self._applied, **apply.slots_by_name}
        """Everything besides the network that a checkpoint must hold."""
        self.state |= {path: parameter for path, parameter in used.items() if path not in self.network}
        self.carried = [p for path, p in used.items() if path not in self.network and not p.requires_grad]
        """What the loss cell keeps from one update to the next."""
        for name, hooks in named_hooks.items():
            own = {path: p for path, p in parameters_of(hooks).items() if id(p) not in map(id, used.values())}
            self.state |= {f"wrap_cells/{name.rpartition(':')[2]}/{path}": p for path, p in own.items()}

    @property
    def evaluates_other_weights(self) -> bool:
        return any(overrides(hooks, "forward_weights", "evaluation_weights") for hooks in self._hooks)

    @flushing_subnormals()
    def __call__(self, batches: Sequence[Batch], lr: float, key: int) -> Update:
        """Make one update. Raises FloatingPointError, before any weight changes, if the loss is not finite."""
        terms, gradients = self.gradients(batches, key)
        loss = math.fsum(terms.values()) if all(map(math.isfinite, terms.values())) else math.nan
        reports = {name: value for hooks in self._hooks for name, value in hooks.report().items()}
        applied = all([hooks.accepts(gradients) for hooks in self._hooks])  # noqa: C419 (each must be asked)
        if applied:
            if not math.isfinite(loss):
                raise FloatingPointError(f"the loss is {sum(terms.values())}")
            count = int(self._applied.asnumpy()) + 1
            scalars = {name: np.float32(value) for name, value in self._optimizer.scalars(lr, count).items()}
            self._apply(gradients, scalars)
            assign(self._applied, np.asarray(count))
        for hooks in self._hooks:
            hooks.after_update(applied)
        return Update(loss, terms, applied, reports, self._outputs)

    def gradients(self, batches: Sequence[Batch], key: int) -> tuple[dict[str, float], Tensors]:
        """The terms of the loss over all the micro-batches, and the gradients of their sum."""
        if not self._in_training_mode:
            set_training(self._loss, True)
            self._in_training_mode = True
        own: Counter[str] = Counter()
        for batch in batches:
            own.update(self._loss.term_weights(batch.arrays))
        totals = dict(zip(own, self._group.total(list(own.values())), strict=True))
        shares = {name: np.float32(1 / total if total else 0) for name, total in totals.items()}
        terms, self._outputs = np.zeros(len(shares)), []
        summed: Tensors = ()
        reduced: Tensors = ()
        with self._for_forward(), self._statistics.averaged():
            for number, batch in enumerate(batches):
                self._dropout.set(key_of(key, number + self._group.rank * 2**20))
                values, gradients = self._gradients.tensors(batch.arrays, shares)
                if number < self._early_rounds:  # workers differ in how many more they have, so those wait
                    reduced = self._accumulate(reduced, self._group.total_of_tensors(gradients))
                else:
                    summed = self._accumulate(summed, gradients)
                del gradients  # or they would stay in memory through the next micro-batch
                terms += [float(value.asnumpy()) for value in values[: len(shares)]]
                observed = zip(observed_by(self._loss), values[len(shares) :], strict=True)
                self._outputs.append({name: value.asnumpy().copy() for name, value in observed})
        summed = self._accumulate(reduced, self._group.total_of_tensors(summed))
        return dict(zip(shares, self._group.total(terms.tolist()), strict=True)), summed

    def _accumulate(self, summed: Tensors, gradients: Tensors) -> Tensors:
        if not summed:
            return gradients
        if is_eager() or not on_cpu():  # there `asnumpy` may give a copy
            return self._add.tensors(summed, gradients)
        for total, more in zip(summed, gradients, strict=True):  # in place: a graph would hold two more copies
            total.asnumpy()[...] += more.asnumpy()
        return summed

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the weights that evaluation uses into the network for a while."""
        self._in_training_mode = False
        with self._for_evaluation():
            yield


def observed_by(loss: nn.Cell) -> tuple[str, ...]:
    return tuple(getattr(loss, "observed", ()))


class _Gradients(nn.Cell):
    def __init__(
        self, loss: nn.Cell, weights: Mapping[str, Parameter], hooks: Sequence[StepHooks], *, half: bool
    ) -> None:
        super().__init__(auto_prefix=False)
        self.objective = _Objective(mindspore.amp.auto_mixed_precision(loss, "auto") if half else loss, hooks)
        for path, parameter in weights.items():
            parameter.name = path
        self.weights = ParameterTuple(weights.values())
        self.differentiate = mindspore.value_and_grad(self.objective, None, self.weights, has_aux=True)

    def construct(self, arrays: Mapping[str, Tensor], shares: Mapping[str, Tensor]) -> tuple[Tensors, Tensors]:
        outputs, gradients = self.differentiate(arrays, shares)
        return outputs[1:], gradients


class _Objective(nn.Cell):
    def __init__(self, loss: nn.Cell, hooks: Sequence[StepHooks]) -> None:
        super().__init__(auto_prefix=False)
        self.loss, self.observed = loss, observed_by(loss)
        self.hooks = nn.CellList(list(hooks), auto_prefix=False)

    def construct(self, arrays: Mapping[str, Tensor], shares: Mapping[str, Tensor]) -> Tensors:
        sums = self.loss(arrays)
        terms: Tensors = ()
        for name in shares.keys():  # noqa: SIM118 (the compiler needs it)
            terms += (mul(ops.cast(sums[name], mindspore.float32), shares[name]),)
        objective = tensor_math.sum_of(terms)
        for hooks in self.hooks:
            objective = hooks.scale_loss(objective)
        for name in self.observed:
            terms += (sums[name],)
        return (objective,) + terms  # noqa: RUF005


class _Add(nn.Cell):
    def construct(self, summed: Tensors, gradients: Tensors) -> Tensors:
        return each(add, summed, gradients)


class _Apply(nn.Cell):
    def __init__(self, weights: Mapping[str, Parameter], optimizer: Optimizer, hooks: Sequence[StepHooks]) -> None:
        super().__init__(auto_prefix=False)
        self.rule = optimizer.build()
        self.hooks = nn.CellList(list(hooks), auto_prefix=False)
        self.weights = ParameterTuple(weights.values())
        # Biases and the scales of norm layers are the tensors with one axis, whatever their names.
        self.decays = tuple(optimizer.weight_decay > 0 and (w.ndim > 1 or optimizer.decay_all) for w in self.weights)
        slots = [
            Parameter(np.full(weight.shape, start, np.float32), name=f"optimizer/{slot}/{path}", requires_grad=False)
            for path, weight in weights.items()
            for slot, start in optimizer.slots().items()
        ]
        self.slots_by_name = {slot.name: slot for slot in slots}
        self.slots, self.slots_each = ParameterTuple(slots), len(optimizer.slots())
        self.numbers = tuple(range(len(weights)))

    def construct(self, gradients: Tensors, scalars: Mapping[str, Tensor]) -> Tensor:
        for hooks in self.hooks:
            gradients = hooks.transform(gradients)
        return after(each(ops.partial(self.update, scalars), self.numbers, self.decays, self.weights, gradients))

    def update(
        self, scalars: Mapping[str, Tensor], number: int, decays: bool, weight: Parameter, gradient: Tensor
    ) -> Tensor:
        slots = self.slots[number * self.slots_each : (number + 1) * self.slots_each]
        return self.rule(scalars, decays, weight, gradient, slots)
