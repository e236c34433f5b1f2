"""Writes a run's progress for TensorBoard."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from zoo_core.errors import missing_extra
from zoo_core.runs.folder import EVENTS
from zoo_core.training.callbacks import Callback, TrainState


def check_tensorboard() -> None:
    if not importlib.util.find_spec("tensorboardX"):
        raise missing_extra("train.tensorboard", "tensorboard", "tensorboardX 'numpy<2'")


class Events(Callback):
    def __init__(self) -> None:
        self._open = False

    def on_start(self, state: TrainState) -> None:
        from tensorboardX import SummaryWriter

        # After a kill, the steps since the last checkpoint are made again, and TensorBoard must forget their events.
        self._writer = SummaryWriter(str(state.run.absolute() / EVENTS), purge_step=state.step + 1, flush_secs=10)
        self._open = True

    def on_step(self, state: TrainState) -> None:
        self._write("train", {"loss": state.loss, "lr": state.lr}, state.step)
        self._write("running", state.running, state.step)

    def on_evaluation(self, state: TrainState, metrics: Mapping[str, float]) -> None:
        self._write("eval", metrics, state.step)

    def on_checkpoint(self, state: TrainState, folder: Path) -> None:
        self._writer.flush()

    def on_end(self, state: TrainState) -> None:
        if self._open:
            self._writer.close()

    def _write(self, group: str, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{group}/{name}", value, step)
