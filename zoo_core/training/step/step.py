"""One update: loss -> gradients -> accumulate -> transform -> optimizer.

The gradient graph runs once for each micro-batch and the update once, so any number of micro-batches needs no
further compilation of the network, and an update can be skipped between the two.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from mindspore import Parameter, Tensor, int64, nn

from zoo_core.api.hooks import Tensors, overrides
from zoo_core.api.parts import Optimizer, WrapCell
from zoo_core.api.task import Batch
from zoo_core.base.rng import key_of
from zoo_core.config.registry import bare
from zoo_core.config.settings import TrainOptions
from zoo_core.ops.layers.dropout import DropoutKey
from zoo_core.ops.library import fused, stock_operators
from zoo_core.ops.precision import products_in, usable
from zoo_core.ops.table import collect_tables
from zoo_core.optim.loss_scale import DynamicScale
from zoo_core.optim.tensor_math import add, each
from zoo_core.runtime.collectives import ALONE, Workers
from zoo_core.runtime.compiled import Compiled, is_eager
from zoo_core.runtime.device import on_ascend, on_cpu, take_overflow_flag
from zoo_core.runtime.parameters import assign, parameters_of, set_training
from zoo_core.runtime.subnormals import flushing_subnormals
from zoo_core.training.step.buckets import Buckets, Delivering
from zoo_core.training.step.gradients import Gradients, observed_by
from zoo_core.training.step.shared_state import BatchNormSync, Statistics
from zoo_core.training.step.swap import WeightSwap
from zoo_core.training.step.updating import GraphUpdater, Groups, KernelUpdater, are_float32, fits_kernel

Readings = tuple[dict[str, float], list[dict[str, np.ndarray]]]
"""The terms of the loss, and each micro-batch's further outputs."""


@dataclass(frozen=True)
class StepResult:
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
        group: Workers = ALONE,
        *,
        groups: Groups | None = None,
        only: Collection[str] | None = None,
        lr_scale: float = 1.0,
        dropout: DropoutKey | None = None,
    ) -> None:
        """As one of several objectives, it trains `only` some of the network's weights, and shares their `dropout`."""
        self._lr_scale = lr_scale
        self._loss, self._group = loss, group
        self._early_rounds = options.accumulate - 1 if options.reduce == "micro-batch" and group.size > 1 else 0
        self.network = parameters_of(network)
        in_network = {id(parameter): path for path, parameter in self.network.items()}
        used = {in_network.get(id(p), f"loss/{path}"): p for path, p in parameters_of(loss).items()}
        others = set() if only is None else self.network.keys() - only
        self.weights = {path: weight for path, weight in used.items() if weight.requires_grad and path not in others}

        ordered = sorted(cells.items(), key=lambda item: (item[1].order, item[0]))
        named_hooks = {name: hooks for name, cell in ordered if (hooks := cell.build(self.weights)) is not None}
        self._hooks = list(named_hooks.values())
        self._dropout = DropoutKey(loss) if dropout is None else dropout
        self._precision = usable(options.precision) if on_cpu() else options.precision
        # MindSpore has no bfloat16 on a CPU, so there zoo's kernels round their products themselves.
        self._half = self._precision == "float16" or (self._precision == "bfloat16" and not on_cpu())
        parts = self.weights, optimizer, self._hooks
        in_kernel = fits_kernel(*parts)
        # float16 and swapped weights need a table's dense gradient.
        dense = self._half or any(overrides(hooks, "forward_weights") for hooks in self._hooks)
        self._collectors = collect_tables(loss, self.weights.values(), allowed=in_kernel and not (dense or others))
        self._updater = (
            KernelUpdater(*parts, groups or {}, self._collectors) if in_kernel else GraphUpdater(*parts, groups or {})
        )
        pairs = zip(self.weights.items(), self._collectors, strict=True)
        targets = {path: weight if table is None else table.anchor for (path, weight), table in pairs}
        graph = Gradients(loss, targets, self._hooks, half=self._precision if self._half else None)
        self._buckets: Buckets | None = None
        if group.background and are_float32(targets) and fused("update") and not (self._half or self._early_rounds):
            self._buckets = Buckets([weight.shape for weight in targets.values()], group.background)
            graph = Delivering(graph, self._buckets.places)
        self._gradients = Compiled(graph)
        self._batch_norm = BatchNormSync(loss, options.sync_batch_norm, group, half=self._half)
        self._add = Compiled(_Add())
        self._applied = Parameter(Tensor(0, int64), name="updates", requires_grad=False)
        self._swapped = WeightSwap(self.weights, self._hooks)
        self._count, self._completes, self._in_training_mode = 0, hasattr(loss, "complete"), False
        self._statistics = Statistics(self.network.values(), group)

        self.state = {"optimizer/updates": self._applied, **{s.name: s for slots in self._updater.slots for s in slots}}
        """Everything besides the network that a checkpoint must hold."""
        self.state |= {path: parameter for path, parameter in used.items() if path not in self.network}
        self.carried = [p for path, p in used.items() if path not in self.network and not p.requires_grad]
        """What the loss cell keeps from one update to the next."""
        for name, hooks in named_hooks.items():
            of_hooks = {path: p for path, p in parameters_of(hooks).items() if id(p) not in map(id, used.values())}
            self.state |= {f"wrap_cells/{bare(name)}/{path}": p for path, p in of_hooks.items()}

    @property
    def evaluates_other_weights(self) -> bool:
        return any(overrides(hooks, "forward_weights", "evaluation_weights") for hooks in self._hooks)

    def __call__(self, batches: Sequence[Batch], lr: float, key: int) -> StepResult:
        """Make one update. Raises FloatingPointError, before any weight changes, if the loss is not finite."""
        return self.launch(batches, lr, key, wait=True)()

    @flushing_subnormals()
    def launch(self, batches: Sequence[Batch], lr: float, key: int, *, wait: bool) -> Callable[[], StepResult]:
        """Without `wait`, the loss is read from the device, and found not to be finite, only by what this returns."""
        with self._watching_for_saturation():
            read, gradients = self._summed(batches, key)
        reports = {name: value for hooks in self._hooks for name, value in hooks.report().items()}
        apply = self._updater.propose(gradients)
        applied = apply is not None

        @cache
        def result() -> StepResult:
            terms, outputs = read()
            loss = math.fsum(terms.values()) if all(map(math.isfinite, terms.values())) else math.nan
            if applied and not math.isfinite(loss):
                raise FloatingPointError(f"the loss is {sum(terms.values())}")
            return StepResult(loss, terms, applied, reports, outputs)

        if wait:
            result()
        # A checkpoint may have set the count. While updates run ahead, reading it would wait for the device.
        if wait or not self._count:
            self._count = int(self._applied.asnumpy())
        if apply is not None:
            self._count += 1
            apply(lr * self._lr_scale, self._count)
            assign(self._applied, np.asarray(self._count))
        for hooks in self._hooks:
            hooks.after_update(applied)
        return result

    @contextmanager
    def _watching_for_saturation(self) -> Iterator[None]:
        """On the first Ascend 910 gradients that overflow stay finite, so a loss scale has to be told. Not verified."""
        scales = [hooks for hooks in self._hooks if isinstance(hooks, DynamicScale)] if on_ascend() else []
        if scales:
            take_overflow_flag()  # what an evaluation or the last update left
        yield
        for scale in scales:
            scale.saturated = self._group.total([float(take_overflow_flag())])[0] > 0

    def gradients(self, batches: Sequence[Batch], key: int) -> tuple[dict[str, float], Tensors]:
        """The terms of the loss over all the micro-batches, and the gradients of their sum."""
        read, gradients = self._summed(batches, key)
        found = zip(self.weights.values(), gradients, self._collectors, strict=True)
        return read()[0], tuple(
            gradient if table is None else table.dense(weight, gradient) for weight, gradient, table in found
        )

    def _summed(self, batches: Sequence[Batch], key: int) -> tuple[Callable[[], Readings], Tensors]:
        for table in self._collectors:
            if table is not None:
                table.clear()
        if not self._in_training_mode:
            set_training(self._loss, True)
            self._in_training_mode = True
        counts: Counter[str] = Counter()
        for batch in batches:
            counts.update(self._loss.term_weights(batch.arrays))
        totals = dict(zip(counts, self._group.total(list(counts.values())), strict=True))
        shares = {name: np.float32(1 / total if total else 0) for name, total in totals.items()}
        results: list[Tensors] = []
        summed: Tensors = ()
        reduced: Tensors = ()
        syncing = self._batch_norm.for_update(len(batches))
        with self._swapped(evaluation=False), self._statistics.averaged():
            for number, batch in enumerate(batches):
                arrays = {**batch.arrays, **self._loss.complete(batch)} if self._completes else batch.arrays
                self._dropout.set(key_of(key, number + self._group.rank * 2**20))
                with stock_operators() if self._half else products_in(self._precision), syncing(number):
                    if self._buckets:
                        with self._buckets.filling(first=number == 0, last=number + 1 == len(batches)) as delivery:
                            results.append(self._gradients.tensors(arrays, shares, delivery)[0])
                        continue
                    values, gradients = self._gradients.tensors(arrays, shares)
                results.append(values)
                if number < self._early_rounds:  # workers differ in how many more they have, so those wait
                    reduced = self._accumulate(reduced, self._group.total_of_tensors(gradients))
                else:
                    summed = self._accumulate(summed, gradients)
                del gradients  # or they would stay in memory through the next micro-batch
        summed = self._buckets.gradients() if self._buckets else self._group.total_of_tensors(summed)
        reduced = self._accumulate(reduced, summed)
        for table in self._collectors:
            if table is not None and self._group.size > 1:
                table.add_up(self._group)
        return partial(self._read, list(shares), results), reduced

    def _read(self, names: Sequence[str], results: Sequence[Tensors]) -> Readings:
        terms, outputs = np.zeros(len(names)), []
        for values in results:
            terms += [float(value.asnumpy()) for value in values[: len(names)]]
            observed = zip(observed_by(self._loss), values[len(names) :], strict=True)
            outputs.append({name: value.asnumpy().copy() for name, value in observed})
        return dict(zip(names, self._group.total(terms.tolist()), strict=True)), outputs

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
        with self._swapped(evaluation=True):
            yield


class _Add(nn.Cell):
    def construct(self, summed: Tensors, gradients: Tensors) -> Tensors:
        return each(add, summed, gradients)
