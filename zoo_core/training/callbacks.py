"""The built-in callbacks."""

import importlib.util
import time
from collections.abc import Mapping
from pathlib import Path

from zoo_core.api.callback import Callback, TrainState
from zoo_core.base.errors import missing_extra
from zoo_core.config.fields import Positive
from zoo_core.runs.layout import EVENTS


class TimeLimit(Callback):
    """Saves and stops after some minutes of training, for a job that a cluster would otherwise kill."""

    minutes: Positive = 60.0
    """Counted from the start of this command's training, so each resume gets them again."""

    def on_start(self, state: TrainState) -> None:
        self._deadline = time.monotonic() + 60 * self.minutes

    def on_step(self, state: TrainState) -> None:
        if time.monotonic() >= self._deadline:
            state.stop()


class TensorBoard(Callback):
    """Writes the loss, the rate and the metrics as TensorBoard events, into the run's folder `tensorboard`."""

    def __init__(self) -> None:
        if not importlib.util.find_spec("tensorboardX"):
            raise missing_extra("Writing for TensorBoard", "tensorboard", "tensorboardX 'numpy<2'")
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
