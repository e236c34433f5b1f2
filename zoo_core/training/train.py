"""`zoo train` as one call."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo_core.cluster.group import ALONE, is_launched, join
from zoo_core.cluster.launch import launch
from zoo_core.console import forget_what_was_said, say
from zoo_core.engine import use_device
from zoo_core.errors import UserError
from zoo_core.folders import PathLike
from zoo_core.layers import Layer, merged, user_layers
from zoo_core.registry import bare
from zoo_core.resolve import resolve
from zoo_core.runs.result import Result
from zoo_core.storage.mirror import opened_run
from zoo_core.training import resuming
from zoo_core.training.callbacks import Callback
from zoo_core.training.starting import Request, run_request


def train(
    recipe: str,
    *,
    data: PathLike | None = None,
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
    eval_every: int | None = None,
    save_every: int | None = None,
    evaluate: bool | None = None,
    device: str | None = None,
    workers: int | None = None,
    stop_after: int | None = None,
    resume: bool = False,
    dry_run: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Train a recipe. The arguments are the flags of `zoo train`, and `options` is `--set`, by dotted key.

    Raises UserError for anything that the caller can mend, and KeyboardInterrupt, after saving, on SIGINT or SIGTERM.
    """
    flags = {
        "preset": preset, "data.path": data, "train.init_from": init_from, "train.teacher": teacher,
        "train.epochs": epochs, "train.steps": steps, "train.batch_size": batch_size, "train.lr": lr,
        "train.seed": seed, "train.accumulate": accumulate, "train.eval_every": eval_every,
        "train.save_every": save_every, "train.evaluate": evaluate, "train.device": device,
        "train.workers": workers,
    }  # fmt: skip
    forget_what_was_said()
    user = user_layers(config, flags, options)
    if resume and out is None:
        raise UserError("--resume continues the run in --out. Name that folder with --out RUN.")
    if stop_after is not None and stop_after < 1:
        raise UserError(f"--stop-after must be at least 1, not {stop_after}.")
    out = os.fspath(out) if out else _new_folder(recipe)
    if is_launched():
        group = join(merged(user).get("train.device", "cpu"))
        user = [*user, {"train.workers": _number_of_workers(user, group.size)}]
        return run_request(Request(recipe, user, out, stop_after, resume, dry_run, callbacks), group)
    if "train.workers" not in merged(user) and os.environ.get("DEVICE_NUM"):
        user = [*user, {"train.workers": os.environ["DEVICE_NUM"]}]
    if not dry_run and (count := _workers_to_launch(recipe, user, out, resume)) > 1:
        if callbacks:
            raise UserError(
                "Callbacks cannot follow a run into other processes. Start your program with msrun instead."
            )
        say(f"Starting {count} workers.")
        call = {"recipe": recipe, "options": merged(user), "out": out, "stop_after": stop_after, "resume": resume}
        return launch(count, call)
    return run_request(Request(recipe, user, out, stop_after, resume, dry_run, callbacks), ALONE)


def _number_of_workers(user: Sequence[Layer], started: int) -> int:
    if str(asked := merged(user).get("train.workers", started)) != str(started):
        raise UserError(f"msrun started {started} workers, but --workers is {asked}. Leave --workers out.")
    return started


def _workers_to_launch(recipe: str, user: Sequence[Layer], out: str, resume: bool) -> int:
    """What can be refused without them is refused here, since starting workers takes a while."""
    if "train.workers" not in merged(user) and not resume:
        return 1
    with opened_run(out, resume=resume, only_options=True) as (run, _):
        if resume and run.exists():
            config = resuming.resumed_config(run, recipe, user)[1]
        else:
            run.check_free()
            config = resolve(recipe, user)
    use_device(config.train.device.partition(":")[0])
    return config.train.workers


def _new_folder(recipe: str) -> str:
    name = f"{bare(recipe)}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = Path("runs", name)
    return f"{folder}-{os.getpid()}" if folder.exists() else str(folder)
