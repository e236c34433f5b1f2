"""An update with several losses: one ordinary step for each, in turn, on the same batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from mindspore import Tensor

from zoo_core.api.hooks import Tensors
from zoo_core.api.task import Batch
from zoo_core.base.rng import key_of
from zoo_core.training.step.step import StepResult, TrainStep


class AlternatingStep:
    """It offers the trainer what a TrainStep does. Terms, reports and state carry the name of their objective."""

    def __init__(self, steps: Mapping[str, TrainStep]) -> None:
        self._steps, self.network = steps, next(iter(steps.values())).network
        self.weights = {path: weight for step in steps.values() for path, weight in step.weights.items()}
        self.state = {
            f"{name}/{path}": parameter for name, step in steps.items() for path, parameter in step.state.items()
        }
        self.carried = [parameter for step in steps.values() for parameter in step.carried]
        self.evaluates_other_weights = any(step.evaluates_other_weights for step in steps.values())

    def __call__(self, batches: Sequence[Batch], lr: float, key: int) -> StepResult:
        return self.launch(batches, lr, key, wait=True)()

    def launch(self, batches: Sequence[Batch], lr: float, key: int, *, wait: bool) -> Callable[[], StepResult]:
        launched = {name: step.launch(batches, lr, key_of(key, name), wait=wait) for name, step in self._steps.items()}

        def result() -> StepResult:
            updates = {name: read() for name, read in launched.items()}
            return StepResult(
                sum(update.loss for update in updates.values()),
                {f"{name}/{term}": value for name, update in updates.items() for term, value in update.terms.items()},
                any(update.applied for update in updates.values()),
                {f"{name}/{what}": value for name, update in updates.items() for what, value in update.reports.items()},
                [outputs for update in updates.values() for outputs in update.outputs],
            )

        return result

    def gradients(self, batches: Sequence[Batch], key: int) -> tuple[dict[str, float], Tensors]:
        """Returns the terms, and the gradients in the order of `weights`. A shared weight gets their sum."""
        terms, summed = dict[str, float](), dict[str, Tensor]()
        for name, step in self._steps.items():
            its_terms, gradients = step.gradients(batches, key_of(key, name))
            terms |= {f"{name}/{term}": value for term, value in its_terms.items()}
            for path, gradient in zip(step.weights, gradients, strict=True):
                summed[path] = summed[path] + gradient if path in summed else gradient
        return terms, tuple(summed.values())

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with ExitStack() as stack:
            for step in self._steps.values():
                stack.enter_context(step.evaluating())
            yield
