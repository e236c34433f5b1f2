"""An update with several losses: one ordinary step for each, in turn, on the same batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from mindspore import Tensor

from zoo_core.api.hooks import Tensors
from zoo_core.api.task import Batch
from zoo_core.base.rng import key_of
from zoo_core.training.step.step import TrainStep, Update


class AlternatingStep:
    """It offers the trainer what a TrainStep does. Terms, reports and state carry the name of their objective."""

    def __init__(self, steps: Mapping[str, TrainStep]) -> None:
        self._steps, self.network = steps, next(iter(steps.values())).network
        self.weights = {path: weight for step in steps.values() for path, weight in step.weights.items()}
        self.state = {f"{name}/{path}": own for name, step in steps.items() for path, own in step.state.items()}
        self.carried = [own for step in steps.values() for own in step.carried]
        self.evaluates_other_weights = any(step.evaluates_other_weights for step in steps.values())

    def __call__(self, batches: Sequence[Batch], lr: float, key: int) -> Update:
        return self.launch(batches, lr, key, wait=True)()

    def launch(self, batches: Sequence[Batch], lr: float, key: int, *, wait: bool) -> Callable[[], Update]:
        launched = {name: step.launch(batches, lr, key_of(key, name), wait=wait) for name, step in self._steps.items()}

        def result() -> Update:
            updates = {name: own() for name, own in launched.items()}
            return Update(
                sum(update.loss for update in updates.values()),
                {f"{name}/{term}": value for name, own in updates.items() for term, value in own.terms.items()},
                any(update.applied for update in updates.values()),
                {f"{name}/{what}": value for name, own in updates.items() for what, value in own.reports.items()},
                [outputs for update in updates.values() for outputs in update.outputs],
            )

        return result

    def gradients(self, batches: Sequence[Batch], key: int) -> tuple[dict[str, float], Tensors]:
        """In the order of `weights`. A weight that several objectives train gets the sum."""
        terms, summed = dict[str, float](), dict[str, Tensor]()
        for name, step in self._steps.items():
            own, gradients = step.gradients(batches, key_of(key, name))
            terms |= {f"{name}/{term}": value for term, value in own.items()}
            for path, gradient in zip(step.weights, gradients, strict=True):
                summed[path] = summed[path] + gradient if path in summed else gradient
        return terms, tuple(summed.values())

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with ExitStack() as stack:
            for step in self._steps.values():
                stack.enter_context(step.evaluating())
            yield
