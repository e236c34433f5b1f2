"""What a checkpoint holds: the progress in its manifest, and the train step's tensors in its two files."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from mindspore import Parameter

from zoo_core.base.errors import a_few
from zoo_core.runs.checkpoints import STATE, WEIGHTS, Checkpoint, Tensors
from zoo_core.runtime.parameters import arrays_of
from zoo_core.training.early_stopping import BestWeights
from zoo_core.training.job import Step
from zoo_core.training.lora import Lora
from zoo_core.weights.loading import load_parameters, not_finite

# The weights file holds the model as it is evaluated. If training goes on from other values, the state holds those.
_TRAINED = "trained/"
_RUNNING = "running/"

Seen = Mapping[str, np.ndarray]


@dataclass
class Progress:
    """What the trainer knows besides tensors."""

    metrics: dict[str, float | None] | None = None
    """The metrics of this step's weights, if the trainer has evaluated them."""
    score: float | None = None
    """What this step competes with to be the best checkpoint. Higher is better."""
    best_score: float | None = None
    evaluations_since_best: int = 0
    one_answer: bool = False
    """Whether that evaluation found the same answer for every row."""
    converged: bool = False
    """Whether the phase's early stopping has ended the run."""
    timed_examples: int = 0
    timed_seconds: float = 0.0

    @property
    def examples_per_second(self) -> float | None:
        return self.timed_examples / self.timed_seconds if self.timed_examples else None

    def compete(self, value: float, *, greater_is_better: bool) -> bool:
        """Enter this step's metric for the best checkpoint, and say whether it may be the best so far."""
        score = value if greater_is_better else -value
        self.score = score if math.isfinite(score) else None
        better = self.score is not None and (self.best_score is None or self.score > self.best_score)
        self.best_score = self.score if better else self.best_score
        self.evaluations_since_best = 0 if better else self.evaluations_since_best + 1
        return self.score is not None and self.score == self.best_score


class RunningMetrics:
    """Metrics over the training batches of the epoch so far."""

    def __init__(self, score: Callable[[Seen], Mapping[str, float]] | None) -> None:
        self._score = score
        self._seen: defaultdict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, batches: Iterable[Seen]) -> None:
        for outputs in batches:
            real = outputs["counted"] > 0 if "counted" in outputs else slice(None)
            for name in outputs.keys() - {"counted"}:
                self._seen[name].append(outputs[name][real])

    def metrics(self) -> dict[str, float]:
        joined = self._joined()
        return dict(self._score(joined)) if self._score and any(map(len, joined.values())) else {}

    def clear(self) -> None:
        self._seen.clear()

    def tensors(self) -> dict[str, np.ndarray]:
        """Returns what a checkpoint must hold, so that a resumed run logs what an unbroken one does."""
        return {_RUNNING + name: values for name, values in self._joined().items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Takes its own tensors out of `state`."""
        for name in [name for name in state if name.startswith(_RUNNING)]:
            self._seen[name.removeprefix(_RUNNING)] = [state.pop(name)]

    def _joined(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(parts) for name, parts in self._seen.items()}


Record = RunningMetrics | BestWeights
"""What the trainer keeps beside the step, as tensors."""


def snapshot(step: Step, records: Sequence[Record], lora: Lora | None = None) -> dict[str, Tensors | bytes]:
    """Raises FloatingPointError rather than return anything that is not finite."""
    saved = {path: step.network[path] for path in lora.unlike_base()} if lora else step.network
    weights, state = arrays_of(saved), arrays_of(step.state)
    if step.evaluates_other_weights:
        state |= {_TRAINED + path: values.copy() for path, values in weights.items()}
        with step.evaluating():
            weights = {path: values.copy() for path, values in arrays_of(saved).items()}
        state |= arrays_of(step.state)
    if broken := not_finite(weights | state):
        raise FloatingPointError(f"{a_few(broken, 2)} became NaN or infinite")
    for record in records:
        state |= record.tensors()
    return {**(lora.checkpoint_files(weights) if lora else {WEIGHTS: weights}), STATE: state}


def restore(step: Step, records: Sequence[Record], checkpoint: Checkpoint, lora: Lora | None = None) -> None:
    state = checkpoint.read(STATE)
    for record in records:
        record.restore(state)
    trained = {name.removeprefix(_TRAINED): state.pop(name) for name in list(state) if name.startswith(_TRAINED)}
    load_parameters(step.state, state, str(checkpoint.folder / STATE))
    del state
    load_network(step.network, checkpoint, lora, trained)


def load_network(
    network: Mapping[str, Parameter],
    checkpoint: Checkpoint,
    lora: Lora | None,
    trained: dict[str, np.ndarray] | None = None,
) -> None:
    """Gives a network in training the weights of a checkpoint, or the `trained` ones from its state."""
    tensors = trained or checkpoint.read(checkpoint.weights_name)
    if lora:
        lora.load(checkpoint, tensors)
    else:
        load_parameters(network, tensors, str(checkpoint.folder / WEIGHTS))
