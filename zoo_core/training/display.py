"""Progress: a live display on a terminal, plain lines in a log file."""

import math
import time
from collections.abc import Mapping
from contextvars import copy_context

from rich.progress import TextColumn, TimeRemainingColumn

from zoo_core.api.callback import Callback, TrainState
from zoo_core.api.config import Config
from zoo_core.base.console import duration, format_metrics, say
from zoo_core.base.progress import SECONDS_BETWEEN_LINES, new_bar

_LINES_IN_A_RUN = 20
_STEPS_TO_ESTIMATE = 5
_TOO_LONG = 3 * 3600


class Display(Callback):
    def __init__(self, config: Config) -> None:
        self._config = config
        self._bar = new_bar(TextColumn("{task.fields[status]}", markup=False))
        self._losses: list[float] = []
        self._running: tuple[int, Mapping[str, float]] | None = None
        self._last_line = time.monotonic()

    def on_start(self, state: TrainState) -> None:
        self._first_step = state.step
        self._task = self._bar.add_task("Compiling", total=state.total_steps, completed=state.step, status="")
        self._bar.start()

    def on_step(self, state: TrainState) -> None:
        self._losses.append(state.loss)
        self._running = (state.step, state.running) if state.running else self._running
        if state.step - self._first_step == _STEPS_TO_ESTIMATE and state.step < state.total_steps:
            self._estimate(state)
        self._bar.update(
            self._task, description=state.phase or "Training", completed=state.step, status=self._status(state)
        )
        every = self._config.train.log_every or math.ceil(state.total_steps / _LINES_IN_A_RUN)
        overdue = not self._config.train.log_every and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES
        if overdue or state.step % every == 0 or state.step in (self._first_step + 1, state.total_steps):
            if self._bar.disable:
                phase = f" ({state.phase})" if state.phase else ""
                say(f"step {state.step}/{state.total_steps}{phase}  epoch {state.epoch:.2f}  {self._status(state)}")
            self._losses, self._last_line = [], time.monotonic()
            if self._running:
                say(f"step {self._running[0]}/{state.total_steps}  running: {format_metrics(self._running[1])}")
            self._running = None

    def on_evaluation(self, state: TrainState, metrics: Mapping[str, float]) -> None:
        say(f"step {state.step}/{state.total_steps}  evaluation: {format_metrics(metrics)}")

    def on_end(self, state: TrainState) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _seconds_left(self, state: TrainState) -> float:
        examples = (state.total_steps - state.step) * self._config.train.global_batch
        return examples / (state.examples_per_second or math.inf)

    def _status(self, state: TrainState) -> str:
        status = f"loss {sum(self._losses) / len(self._losses):.4f}  lr {state.lr:.2e}"
        if state.examples_per_second:
            status += f"  {state.examples_per_second:,.1f} ex/s  {duration(self._seconds_left(state))} left"
        return status

    def _estimate(self, state: TrainState) -> None:
        left = self._seconds_left(state)
        say(f"At this speed, training takes about {duration(left)} more, besides evaluation.")
        if left > _TOO_LONG and self._config.preset != "cpu" and "cpu" in self._config.recipe.presets:
            say("--preset cpu is the best that two cores do within about an hour.", style="yellow")


class Inset(Callback):
    """The only progress that shows of a training that is one step of a longer command. Make it before muting that."""

    def __init__(self, title: str) -> None:
        self._title, self._bar, self._outside = title, new_bar(TimeRemainingColumn()), copy_context()
        self._last_line = time.monotonic()

    def on_start(self, state: TrainState) -> None:
        self._task = self._bar.add_task(self._title, total=state.total_steps, completed=state.step)
        self._bar.start()

    def on_step(self, state: TrainState) -> None:
        self._bar.update(self._task, completed=state.step)
        if self._bar.disable and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._outside.run(say, f"{self._title}: step {state.step}/{state.total_steps}")
            self._last_line = time.monotonic()

    def on_end(self, state: TrainState) -> None:
        if not self._bar.disable:
            self._bar.stop()
