"""`zoo train` as one call."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from zoo_core.cluster.group import ALONE, Group, is_launched, join
from zoo_core.cluster.launch import launch
from zoo_core.cluster.sharing import brief, briefed_job
from zoo_core.config import Config
from zoo_core.console import forget_what_was_said, muted, say
from zoo_core.data.splits import training_files, training_splits
from zoo_core.engine import use_device
from zoo_core.errors import UserError
from zoo_core.export.formats import check_format
from zoo_core.folders import scratch_folder
from zoo_core.machine import explaining_lack_of_memory
from zoo_core.recipe import OWN_TEACHER, Setup
from zoo_core.resolve import Layer, flatten, merged, read_layer, resolve
from zoo_core.runs.checkpoints import Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.result import Result
from zoo_core.runs.trained import PathLike, own_files
from zoo_core.storage.mirror import opened_run
from zoo_core.training import resuming
from zoo_core.training.callbacks import Callback
from zoo_core.training.display import Display
from zoo_core.training.finishing import result_of, run_to_result
from zoo_core.training.job import Job, build_job, fingerprints, new_setup
from zoo_core.training.loop import Loop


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
        return _work(group, recipe, user, out, stop_after, resume, dry_run, callbacks)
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
    return _work(ALONE, recipe, user, out, stop_after, resume, dry_run, callbacks)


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


def _work(
    group: Group,
    recipe: str,
    user: Sequence[Layer],
    out: str,
    stop_after: int | None,
    resume: bool,
    dry_run: bool,
    callbacks: Sequence[Callback],
) -> Result:
    with scratch_folder() as scratch:
        if group.rank:
            with muted():
                job = briefed_job(group, scratch)
                if not dry_run:
                    Loop(job, group, None, None, ()).run(stop_after)
            return group.from_first()
        with opened_run(out, resume=resume) as (run, upload), ExitStack() as held:
            job, start = _prepared(run, recipe, user, scratch, held, resume=resume, dry_run=dry_run)
            brief(group, job)
            if dry_run:
                say("This was a dry run: nothing was trained or written.")
                result = result_of(job, run, start.step if start else 0, None, {}, None)
            else:
                with upload(job.config.train.upload_patience) as uploader:
                    loop = Loop(job, group, run, start, [Display(job.config), *uploader, *callbacks])
                    result = run_to_result(loop, job, run, stop_after)
    _say_if_demo(job.config)
    return group.from_first(result)


def _prepared(
    run: RunFolder, recipe: str, user: Sequence[Layer], scratch: Path, held: ExitStack, *, resume: bool, dry_run: bool
) -> tuple[Job, Checkpoint | None]:
    if resume and run.exists():
        held.enter_context(run.locked())
        job, start = _continued(run, recipe, user, scratch)
        if not dry_run:
            run.write_config(job.config)
            run.update(status="training", data=run.record["data"] | job.fingerprints)
        return job, start
    job = new_job(run, recipe, user, scratch)
    if not dry_run:
        held.enter_context(run.locked())
        run.create(job.config, job.assets, data=job.fingerprints)
    return job, None


def user_layers(config: PathLike | None, flags: Mapping[str, Any], options: Mapping[str, Any] | None) -> list[Layer]:
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in flags.items() if v is not None}
    if empty := [key for key, value in given.items() if value == ""]:
        raise UserError(f"The flag for {empty[0]} was given an empty value. Give it one, or leave it out.")
    return [read_layer(Path(config).expanduser()) if config else {}, given, flatten(options or {})]


def _new_folder(recipe: str) -> str:
    name = f"{recipe.rpartition(':')[2]}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = Path("runs", name)
    return f"{folder}-{os.getpid()}" if folder.exists() else str(folder)


def new_job(run: RunFolder, recipe: str, user: Sequence[Layer], scratch: Path) -> Job:
    run.check_free()
    config = resolve(recipe, user)
    if config.train.teacher and not config.recipe.sample_teachers:
        raise UserError(
            f"{recipe} does not learn from a teacher. Leave --teacher out, or start from it with --init-from."
        )
    _check_before_work(config)
    files = own_files(config, scratch)
    setup = new_setup(config, scratch, training_files(files))
    splits = training_splits(setup.config.data, files, evaluate=config.train.evaluate)
    if not config.train.teacher and config.preset in config.recipe.sample_teachers:
        _train_sample_teacher(setup)
    setup.config.recipe.prepare(setup, splits)
    with explaining_lack_of_memory(setup.config):
        return build_job(setup, splits, from_start=True)


def _check_before_work(config: Config) -> None:
    if config.train.workers > 1 and ":" in config.train.device:
        raise UserError("Each worker takes a device of its own. Leave the id out of --device.")
    use_device(config.train.device)
    if config.export.format:
        check_format(config, config.export.format)
    _say_if_demo(config)


def _train_sample_teacher(setup: Setup) -> None:
    config = setup.config
    recipe, own_options = config.recipe.sample_teachers[config.preset]
    data = {key: value for key, value in config.flat().items() if key.startswith("data.") and key in config.given}
    say(f"No --teacher was given, so a small one is trained first, with {recipe}.")
    with muted():
        options = {**data, **own_options, "train.evaluate": False}
        options |= {"train.device": config.train.device, "train.mode": config.train.mode}
        _work(
            ALONE,
            recipe,
            [{"preset": config.preset, **options}],
            str(setup.assets / OWN_TEACHER),
            None,
            False,
            False,
            (),
        )


def _continued(run: RunFolder, recipe: str, user: Sequence[Layer], scratch: Path) -> tuple[Job, Checkpoint | None]:
    stored, config = resuming.resumed_config(run, recipe, user)
    _check_before_work(config)
    setup = Setup(config, run.assets)
    splits = training_splits(config.data, own_files(config, scratch), evaluate=config.train.evaluate)
    resuming.check_same_inputs(run, fingerprints(setup, splits))
    start = run.checkpoints.last_whole()
    say(f"Resuming from step {start.step}, {start.folder}." if start else "No checkpoint yet: resuming from step 0.")
    job = build_job(setup, splits, from_start=start is None)
    resuming.check_length(job, stored, start.step if start else 0)
    return job, start


def _say_if_demo(config: Config) -> None:
    if config.demo:
        command = f"zoo train {config.name} --data {config.recipe.real_data}"
        say(f"This is a demo, on a small generated sample. To train for real: {command}", style="yellow")
