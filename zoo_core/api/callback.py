"""How a program watches and steers a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, get_origin, get_type_hints

from zoo_core.config.fields import Options, values_of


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
    finished: bool = field(default=False, init=False)
    """In `on_end`, whether the run has reached its end, rather than been stopped or failed."""

    def stop(self) -> None:
        """Save and leave after this update, as `--stop-after` does."""
        self.stopping = True


class Callback:
    """Override what you need. Pass it to `zoo_core.train(..., callbacks=[...])`, or register it for `callbacks.NAME`.

    The annotated attributes of a registered callback are its options. With several workers, rank 0 gets the calls.
    """

    _kind: ClassVar[str] = "callback"

    def on_start(self, state: TrainState) -> None:
        """Called before the first update, of a new run or a resumed one."""

    def on_step(self, state: TrainState) -> None:
        """Called after each update."""

    def on_evaluation(self, state: TrainState, metrics: Mapping[str, float]) -> None:
        """Called after each evaluation during training."""

    def on_checkpoint(self, state: TrainState, folder: Path) -> None:
        """Called after a checkpoint is complete on the disk."""

    def on_end(self, state: TrainState) -> None:
        """Called when the loop ends, for whatever reason."""


class CallbackOptions(Options):
    """The options of a registered callback. The callback has state, so it cannot be frozen as other parts are."""

    _declared_in: ClassVar[type[Callback]]

    def build(self) -> Callback:
        if is_dataclass(self._declared_in):
            return self._declared_in(**values_of(self))
        callback = self._declared_in()
        vars(callback).update(values_of(self))
        return callback


@cache
def options_of(callback: type[Callback]) -> type[CallbackOptions]:
    hints = get_type_hints(callback, include_extras=True)
    fields = {name: hint for name, hint in hints.items() if name[0] != "_" and ClassVar not in (hint, get_origin(hint))}
    defaults = {name: getattr(callback, name) for name in fields if hasattr(callback, name)}
    return type(
        callback.__name__, (CallbackOptions,), {"__annotations__": fields, "_declared_in": callback, **defaults}
    )
