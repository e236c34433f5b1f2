"""`zoo tune` as one call: the search, and then one ordinary run with what it found."""

import os
import shlex
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from zoo_core.api.callback import Callback, TrainState
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import forget_what_was_said, recorded_warnings, say
from zoo_core.base.errors import UserError
from zoo_core.base.files import PathLike, json_safe
from zoo_core.config.layers import user_layers
from zoo_core.runs import given_data
from zoo_core.runs.layout import TUNING
from zoo_core.runs.opening import has_begun, new_folder, open_run
from zoo_core.runs.resolve import resolve
from zoo_core.runs.result import Result
from zoo_core.runs.workspace import Workspace
from zoo_core.runtime.collectives import is_launched
from zoo_core.runtime.lock import engine_lock
from zoo_core.training.train import Request, start
from zoo_core.tuning.search import Search
from zoo_core.tuning.space import with_both_lengths

# Trials are scored at their last step, so the run is too, and its scored rows choose nothing.
_OF_THE_RUN = {"train.evaluate": True, "train.eval_every": 0}
_GRACE, _LEAST_GRACE = 0.05, 15.0  # a run that is nearly done is worth more than a few seconds


@engine_lock()
def tune(
    recipe: str,
    *,
    time: float,
    data: Any = None,
    trials: int | None = None,
    search: Mapping[str, str | Sequence[Any]] | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    options: Mapping[str, Any] | None = None,
    init_from: PathLike | None = None,
    teacher: PathLike | None = None,
    out: PathLike | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    accumulate: int | None = None,
    device: str | None = None,
    resume: bool = False,
) -> Result:
    """Search for better options than a recipe's defaults, and train a run with the best, all within `time` seconds.

    `search` replaces the recipe's own search space. By option, it has a list of values, or a range such as
    `"1e-5:1e-3"`. `trials` bounds their number. The other arguments are those of `train`, and are not searched.
    """
    began = monotonic()
    flags = {
        "preset": preset,
        "train.init_from": init_from,
        "train.teacher": teacher,
        "train.epochs": epochs,
        "train.steps": steps,
        "train.batch_size": batch_size,
        "train.lr": lr,
        "train.seed": seed,
        "train.accumulate": accumulate,
        "train.device": device,
    }
    forget_what_was_said()
    if resume and out is None:
        raise UserError("--resume continues the tuning in --out. Name that folder with --out RUN.")
    if not time > 0 or (trials is not None and trials < 1):
        raise UserError("--time and --trials must be above 0.")
    out = os.fspath(out) if out else new_folder(recipe)
    workspace = Workspace(out)
    with scratch_folder() as scratch, recorded_warnings():
        user = user_layers(config, flags | {"data.path": given_data.as_path(data, scratch)}, options)
        if has_begun(out, resume=resume):
            _refuse_untuned(out)
            searched = with_both_lengths(search or ())
            kept = [{key: value for key, value in layer.items() if key not in searched} for layer in user]
            result = start(Request(recipe, kept, out, resume=True))
        else:
            with workspace.opened("tune", recipe, user, resume=resume) as given:
                _refuse_unsuited(recipe, given)
                searching = Search(recipe, given, json_safe(search or {}), workspace.path / TUNING, time, began)
                try:
                    winner = searching.winner(trials)
                except KeyboardInterrupt:
                    again = f"zoo tune {recipe} --time {time:.0f} --out {shlex.quote(out)} --resume"
                    say(f"Interrupted. Continue with: {again}")
                    raise
                deadline = _Deadline(searching.deadline + max(_GRACE * time, _LEAST_GRACE))
                result = start(Request(recipe, [_OF_THE_RUN, given, winner], out, callbacks=[deadline]))
        workspace.remove()
    return result


class _Deadline(Callback):
    def __init__(self, moment: float) -> None:
        self._moment = moment

    def on_step(self, state: TrainState) -> None:
        if monotonic() > self._moment and state.step < state.total_steps:
            say("The time is up before the last run has ended.", style="yellow")
            state.stop()


def _refuse_unsuited(recipe: str, given: dict[str, Any]) -> None:
    options = resolve(recipe, [given]).train
    if options.workers > 1 or is_launched() or os.environ.get("DEVICE_NUM", "1") != "1":
        raise UserError("zoo tune runs in one process. Leave the workers out, and train what it finds with them.")
    if options.folds or options.patience or not options.evaluate:
        raise UserError(
            "zoo tune chooses the folds and the length of its trials, and scores its run. "
            "Leave train.folds, train.patience and train.evaluate out."
        )


def _refuse_untuned(out: str) -> None:
    with open_run(out, resume=True, only_options=True) as (run, _):
        if TUNING not in run.record.get("findings", ()):
            raise UserError(f"{out} holds a run that was not tuned. Choose another --out.")
