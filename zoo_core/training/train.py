"""`zoo train` as one call."""

import math
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from zoo_core.bars import row_progress
from zoo_core.config import Config
from zoo_core.console import forget_what_was_said, muted, say
from zoo_core.data.splits import training_files, training_splits
from zoo_core.engine import use_device
from zoo_core.errors import Interrupted, UserError
from zoo_core.folders import scratch_folder
from zoo_core.recipe import OWN_TEACHER, Setup
from zoo_core.resolve import Layer, flatten, read_layer, resolve
from zoo_core.runs.checkpoints import WEIGHTS, Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.result import Result
from zoo_core.runs.trained import PathLike, own_files
from zoo_core.training import resuming
from zoo_core.training.callbacks import Callback
from zoo_core.training.comparison import compare, print_comparison
from zoo_core.training.display import Display, format_metrics
from zoo_core.training.job import Job, build_job, fingerprints, new_setup
from zoo_core.training.loop import Loop
from zoo_core.weights.loading import load_weights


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
    }  # fmt: skip
    forget_what_was_said()
    user = user_layers(config, flags, options)
    if resume and out is None:
        raise UserError("--resume continues the run in --out. Name that folder with --out RUN.")
    if stop_after is not None and stop_after < 1:
        raise UserError(f"--stop-after must be at least 1, not {stop_after}.")
    run = RunFolder(Path(out).expanduser() if out else _new_folder(recipe))
    with scratch_folder() as scratch, ExitStack() as held:
        if resume and run.exists():
            held.enter_context(run.locked())
            job, start = _continued(run, recipe, user, scratch)
            if not dry_run:
                run.write_config(job.config)
                run.update(status="training", data=run.record["data"] | job.fingerprints)
        else:
            job, start = new_job(run, recipe, user, scratch), None
            if not dry_run:
                held.enter_context(run.locked())
                run.create(job.config, job.assets, data=job.fingerprints)
        if dry_run:
            say("This was a dry run: nothing was trained or written.")
            step = start.step if start else 0
            result = _result(job, run, step, None, {}, None)
        else:
            result = _run(job, run, start, stop_after, [Display(job.config), *callbacks])
    _say_if_demo(job.config)
    return result


def user_layers(config: PathLike | None, flags: Mapping[str, Any], options: Mapping[str, Any] | None) -> list[Layer]:
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in flags.items() if v is not None}
    if empty := [key for key, value in given.items() if value == ""]:
        raise UserError(f"The flag for {empty[0]} was given an empty value. Give it one, or leave it out.")
    return [read_layer(Path(config).expanduser()) if config else {}, given, flatten(options or {})]


def _new_folder(recipe: str) -> Path:
    name = f"{recipe.rpartition(':')[2]}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = Path("runs", name)
    return folder.with_name(f"{name}-{os.getpid()}") if folder.exists() else folder


def new_job(run: RunFolder, recipe: str, user: Sequence[Layer], scratch: Path) -> Job:
    run.check_free()
    config = resolve(recipe, user)
    if config.train.teacher and not config.recipe.sample_teachers:
        raise UserError(
            f"{recipe} does not learn from a teacher. Leave --teacher out, or start from it with --init-from."
        )
    use_device(config.train.device)
    _say_if_demo(config)
    files = own_files(config, scratch)
    setup = new_setup(config, scratch, training_files(files))
    splits = training_splits(setup.config.data, files, evaluate=config.train.evaluate)
    if not config.train.teacher and config.preset in config.recipe.sample_teachers:
        _train_sample_teacher(setup)
    setup.config.recipe.prepare(setup, splits)
    return build_job(setup, splits, from_start=True)


def _train_sample_teacher(setup: Setup) -> None:
    config = setup.config
    recipe, own_options = config.recipe.sample_teachers[config.preset]
    data = {key: value for key, value in config.flat().items() if key.startswith("data.") and key in config.given}
    say(f"No --teacher was given, so a small one is trained first, with {recipe}.")
    with muted():
        options = {**data, **own_options, "train.device": config.train.device}
        train(recipe, preset=config.preset, options=options, evaluate=False, out=setup.assets / OWN_TEACHER)


def _continued(run: RunFolder, recipe: str, user: Sequence[Layer], scratch: Path) -> tuple[Job, Checkpoint | None]:
    stored, config = resuming.resumed_config(run, recipe, user)
    _say_if_demo(config)
    setup = Setup(config, run.assets)
    splits = training_splits(config.data, own_files(config, scratch), evaluate=config.train.evaluate)
    resuming.check_same_inputs(run, fingerprints(setup, splits))
    start = run.checkpoints.last_whole()
    say(f"Resuming from step {start.step}, {start.folder}." if start else "No checkpoint yet: resuming from step 0.")
    job = build_job(setup, splits, from_start=start is None)
    resuming.check_length(job, stored, start.step if start else 0)
    return job, start


def _run(
    job: Job, run: RunFolder, start: Checkpoint | None, stop_after: int | None, callbacks: Sequence[Callback]
) -> Result:
    loop = Loop(job, run, start, callbacks)
    again = f"Continue with: zoo train {job.config.name} --out {shlex.quote(str(run.path))} --resume"
    try:
        loop.run(stop_after)
    except KeyboardInterrupt as interrupt:
        run.update(status="interrupted")
        saved = f", and saved at step {loop.state.step}" if isinstance(interrupt, Interrupted) else ""
        say(f"Interrupted{saved}. {again}")
        raise
    except Exception:
        run.update(status="failed")
        raise
    finished = loop.state.step == loop.state.total_steps or loop.out_of_patience
    run.update(status="finished" if finished else "stopped")
    best = run.checkpoints.best()
    assert best is not None
    result = _result(job, run, loop.state.step, best, _metrics_of(job, best), loop.progress.examples_per_second)
    if finished and job.scorer and job.task.teacher:
        load_weights(job.task.network, best.read(WEIGHTS), str(best.folder))
        result = replace(result, comparison=compare(job.task, job.task.teacher, job.scorer, config=job.config))
    run.update(result=asdict(result))
    if result.metrics:
        say(f"Result of step {best.step} on {result.n:,} rows: {format_metrics(result.metrics)}", style="bold")
    for metric, signature in result.signatures.items():
        say(f"{metric}: {signature}")
    if result.comparison:
        print_comparison(result.comparison)
    say(f"The run is in {run.path}." if finished else f"Stopped and saved at step {result.step}. {again}")
    return result


def _metrics_of(job: Job, checkpoint: Checkpoint) -> dict[str, float]:
    if job.scorer is None:
        return {}
    if known := checkpoint.manifest["progress"]["metrics"]:
        return {name: math.nan if value is None else value for name, value in known.items()}
    # Outside the loop, so that stopping at some step cannot make that step the best of the run.
    load_weights(job.task.network, checkpoint.read(WEIGHTS), str(checkpoint.folder))
    with row_progress("Evaluating", job.scorer.total_rows) as advance:
        return job.scorer(advance).metrics


def _result(
    job: Job, run: RunFolder, step: int, best: Checkpoint | None, metrics: Mapping[str, float], speed: float | None
) -> Result:
    return Result(
        run=str(run.path),
        step=step,
        checkpoint=str(best.folder) if best else None,
        demo=job.config.demo,
        n=job.scorer.n if job.scorer and metrics else 0,
        metrics=metrics,
        signatures=job.task.signatures if metrics else {},
        examples_per_second=speed,
    )


def _say_if_demo(config: Config) -> None:
    if config.demo:
        command = f"zoo train {config.name} --data {config.recipe.real_data}"
        say(f"This is a demo, on a small generated sample. To train for real: {command}", style="yellow")
