"""A train step's tensors as the two files of a checkpoint, and back."""

import numpy as np

from zoo_core.engine import arrays_of
from zoo_core.errors import a_few
from zoo_core.runs.checkpoints import STATE, WEIGHTS, Checkpoint
from zoo_core.step.step import TrainStep
from zoo_core.training.running import Running
from zoo_core.weights.loading import load_parameters, not_finite

# The weights file holds the model as it is evaluated. If training goes on from other values, the state holds those.
_TRAINED = "trained/"


def snapshot(step: TrainStep, running: Running) -> dict[str, dict[str, np.ndarray]]:
    """Raises FloatingPointError rather than return anything that is not finite."""
    weights, state = arrays_of(step.network), arrays_of(step.state)
    if step.evaluates_other_weights:
        state |= {_TRAINED + path: values.copy() for path, values in weights.items()}
        with step.evaluating():
            weights = {path: values.copy() for path, values in arrays_of(step.network).items()}
        state |= arrays_of(step.state)
    if broken := not_finite(weights | state):
        raise FloatingPointError(f"{a_few(broken, 2)} became NaN or infinite")
    return {WEIGHTS: weights, STATE: state | running.tensors()}


def restore(step: TrainStep, running: Running, checkpoint: Checkpoint) -> None:
    state = checkpoint.read(STATE)
    running.restore(state)
    trained = {name.removeprefix(_TRAINED): state.pop(name) for name in list(state) if name.startswith(_TRAINED)}
    load_parameters(step.state, state, str(checkpoint.folder / STATE))
    del state
    load_parameters(step.network, trained or checkpoint.read(WEIGHTS), str(checkpoint.folder / WEIGHTS))
