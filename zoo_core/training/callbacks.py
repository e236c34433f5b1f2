"""How a program watches and steers a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(kw_only=True)
class TrainState:
    """Where a run stands. Callbacks read it; only `stop` changes the run."""

    run: Path
    network: Any
    """The MindSpore cell that is being trained."""
    step: int
    """Updates made so far."""
    total_steps: int
    epoch: float = 0.0
    """Passes over the data so far, in this phase."""
    phase: str = ""
    loss: float = float("nan")
    """Of the last update."""
    lr: float = 0.0
    examples_per_second: float | None = None
    running: Mapping[str, float] = field(default_factory=dict)
    """Metrics of the epoch's training batches so far, after the updates at which a recipe reports them."""
    stopping: bool = field(default=False, init=False)

    def stop(self) -> None:
        """Save and leave after this update, as `--stop-after` does."""
        self.stopping = True


class Callback:
    """Override what you need, and pass it to `zoo_core.train(..., callbacks=[...])`."""

    def on_start(self, state: TrainState) -> None:
        """Before the first update, of a new run or a resumed one."""

    def on_step(self, state: TrainState) -> None:
        """After each update."""

    def on_evaluation(self, state: TrainState, metrics: Mapping[str, float]) -> None:
        """After each evaluation during training."""

    def on_checkpoint(self, state: TrainState, folder: Path) -> None:
        """After a checkpoint is complete on the disk."""

    def on_end(self, state: TrainState) -> None:
        """When the loop ends, for whatever reason."""
