"""`zoo train` from top to bottom: the arguments, the workers, the setup, the trainer and the result."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from zoo_core.api.callback import Callback
from zoo_core.api.config import Config
from zoo_core.api.setup import OWN_TEACHER
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import forget_what_was_said, muted, recorded_warnings, say, warn, warnings_so_far
from zoo_core.base.errors import Interrupted, UserError
from zoo_core.base.files import PathLike, digest
from zoo_core.base.text_files import read_json
from zoo_core.config.layers import Layer, merged, user_layers
from zoo_core.data import memory
from zoo_core.data.holding_out import goes_by_time
from zoo_core.inference.model import load
from zoo_core.runs import given_data
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import ASSETS, EXPORT, FOLDS
from zoo_core.runs.opening import has_begun, new_folder, open_run
from zoo_core.runs.resolve import resolve
from zoo_core.runs.result import Result
from zoo_core.runs.workspace import Workspace
from zoo_core.runtime.collectives import ALONE, Workers, is_launched, join
from zoo_core.runtime.device import use_device
from zoo_core.runtime.lock import engine_lock, engine_unlocked
from zoo_core.training import resuming, setup
from zoo_core.training.announcing import print_origins, say_if_demo
from zoo_core.training.display import Display
from zoo_core.training.folds import cross_validate
from zoo_core.training.job import Job
from zoo_core.training.launch import launch
from zoo_core.training.result import final_result, result_of
from zoo_core.training.trainer import AllInterrupted, Trainer


@dataclass(frozen=True)
class Request:
    recipe: str
    user: Sequence[Layer]
    out: str
    stop_after: int | None = None
    resume: bool = False
    dry_run: bool = False
    callbacks: Sequence[Callback] = ()


@engine_lock()
def train(
    recipe: str,
    *,
    data: Any = None,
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
    folds: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    stop_after: int | None = None,
    resume: bool = False,
    dry_run: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Train a recipe. The arguments are the flags of `zoo train`, and `options` is `--set`, by dotted key.

    `data` is a path, or data in memory: a frame, a dict of columns, a list of dicts, a pair of inputs and labels, a
    Hugging Face data set, or a dict of such data by split. The run keeps a copy of data in memory.

    Raises UserError for anything that the caller can mend, and KeyboardInterrupt, after saving, on SIGINT or SIGTERM.
    """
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
        "train.eval_every": eval_every,
        "train.save_every": save_every,
        "train.evaluate": evaluate,
        "train.folds": folds,
        "train.device": device,
        "train.workers": workers,
    }
    forget_what_was_said()
    if resume and out is None:
        raise UserError("--resume continues the run in --out. Name that folder with --out RUN.")
    if stop_after is not None and stop_after < 1:
        raise UserError(f"--stop-after must be at least 1, not {stop_after}.")
    out = os.fspath(out) if out else new_folder(recipe)
    with scratch_folder() as scratch, recorded_warnings():
        place = {"data.path": given_data.as_path(data, scratch)}
        user = user_layers(config, flags | place, options)
        request = Request(recipe, user, out, stop_after, resume, dry_run, callbacks)
        if is_launched() or dry_run:
            return start(request, {} if data is None or memory.is_path(data) else place)
        workspace, given = Workspace(out), merged(user)
        asks_for_folds = str(given.get("train.folds", 0)) != "0" and str(given.get("train.fold", 0)) == "0"
        if (asks_for_folds or workspace.exists()) and not has_begun(out, resume=resume):
            with workspace.opened("train", recipe, user, resume=resume) as kept:
                _cross_validate(request := replace(request, user=[kept]), workspace)
                result = start(request)
        else:
            result = start(request)
        workspace.remove()
        return result


def _cross_validate(request: Request, workspace: Workspace) -> None:
    with scratch_folder() as scratch:  # so that what the last run would say or refuse comes before the long work
        job = set_up_new(RunFolder(scratch / "run"), request.recipe, request.user, scratch)
        count, by_time = job.config.train.folds, goes_by_time(job.config.data)
    del job
    order = " Each is scored after training on the rows before it, so the earliest rows are in none." if by_time else ""
    say(f"First come {count} folds, and then the run on all the rows.{order}")
    try:
        cross_validate(merged(request.user), count, workspace.path, partial(train_fold, request.recipe))
    except KeyboardInterrupt:
        say(f"Interrupted. Continue with: zoo train {request.recipe} --out {shlex.quote(request.out)} --resume")
        raise


def train_fold(recipe: str, options: Layer, folder: Path, progress: Callback) -> Result:
    is_alone = str(options.get("train.workers", os.environ.get("DEVICE_NUM") or 1)) == "1"
    return start(Request(recipe, [options], str(folder), resume=True, callbacks=[progress] if is_alone else []))


def start(request: Request, local_data: Layer | None = None) -> Result:
    """Trains here or in workers. `local_data` names this process's copy of data that was given in memory."""
    user, group = request.user, ALONE
    if is_launched():
        group = join(merged(user).get("train.device", "cpu"))
        user = [*user, {"train.workers": _number_of_workers(user, group.size)}]
    else:
        if "train.workers" not in merged(user) and os.environ.get("DEVICE_NUM"):
            user = [*user, {"train.workers": os.environ["DEVICE_NUM"]}]
        if not request.dry_run and (count := _workers_to_launch(request.recipe, user, request.out, request.resume)) > 1:
            if request.callbacks:
                raise UserError(
                    "Callback objects cannot follow a run into other processes. Register them and turn them on with "
                    "callbacks.NAME, or start your program with msrun."
                )
            say(f"Starting {count} workers.")
            call = {name: getattr(request, name) for name in ("recipe", "out", "stop_after", "resume")}
            with engine_unlocked():
                return launch(count, call | {"options": merged(user)})

    with scratch_folder() as scratch, group.watched():
        try:
            if group.rank == 0:
                return group.from_first(_lead(replace(request, user=user), group, scratch))
            with muted():
                job = setup.shared_job(group, scratch, local_data or {})
                if not request.dry_run:
                    Trainer(job, group, stop_after=request.stop_after).train()
            return group.from_first()
        except AllInterrupted:
            group.gather(None)  # msrun kills the rest when one leaves, and rank 0 may still be saving
            raise


def _lead(request: Request, group: Workers, scratch: Path) -> Result:
    """What rank 0 does, or a process alone: set up, write the run, train, report."""
    with open_run(request.out, resume=request.resume, dry_run=request.dry_run) as (run, upload), ExitStack() as held:
        resumes = request.resume and run.exists()
        if resumes:
            held.enter_context(run.locked())
            job, checkpoint = setup.resumed_job(run, request.recipe, request.user, scratch)
            for warning in run.record.get("warnings", ()):  # the data is examined only once
                warn(warning)
        else:
            job, checkpoint = set_up_new(run, request.recipe, request.user, scratch), None
        if request.dry_run:
            setup.share_job(job, group)
            print_origins(job.config, run.record["origins"] if resumes else job.config.origins)
            say("This was a dry run: nothing was trained or written.")
            say_if_demo(job.config)
            return result_of(job, run, checkpoint.step if checkpoint else 0, None, None)

        workspace = Workspace(request.out)
        if resumes:
            run.write_config(job.config)
            packages = run.record["packages"] | job.config.packages  # a callback or a metric may be new
            run.update(status="training", packages=packages, data=run.record["data"] | job.fingerprints)
        else:
            _check_folds(job, workspace)
            held.enter_context(run.locked())
            given = resuming.refinable(request.user)
            run.create(
                job.config,
                job.assets,
                base=job.lora.base_files() if job.lora else None,
                data=job.fingerprints,
                revisions=job.revisions,
                given=given,
                warnings=job.warnings,
                findings=workspace.findings(),
            )
        workspace.hand_findings_to(run)
        run.update(total_steps=job.total_steps, **_about_data(job))
        setup.share_job(job, group)

        with upload(job.config.train.upload_patience) as uploader:
            registered = [options.build() for options in job.config.callbacks.values() if options]
            callbacks = [Display(job.config), *registered, *request.callbacks, *uploader]
            trainer = Trainer(
                job, group, run=run, checkpoint=checkpoint, callbacks=callbacks, stop_after=request.stop_after
            )
            result = _train_to_result(trainer, job, run)
    say_if_demo(job.config)
    return replace(result, warnings=warnings_so_far())  # an export or an upload may have added some


def _check_folds(job: Job, workspace: Workspace) -> None:
    if not job.config.train.is_cross_validated:
        return
    if FOLDS not in workspace.findings():
        raise UserError(
            "Folds are trained only where --folds is given to a command that msrun did not start. Use --workers, or "
            "train each fold as a run of its own with --set train.fold=NUMBER."
        )
    if read_json(workspace.path / FOLDS)["data"] != job.splits.train.fingerprint:
        raise UserError("The data has changed since the folds were trained. Start again with another --out.")


def _about_data(job: Job) -> dict[str, Any]:
    """What the record says of the rows, for those who compare runs or get this one without its data."""
    train, scored, folds = job.splits.train, job.splits.scored, job.config.train.folds
    scored_on = {"origin": scored[0].origin, "rows": scored[0].identity} if scored else None
    if job.config.train.is_cross_validated:
        rows = digest(train.identity, "folds", folds if goes_by_time(train.dataset) else 0)
        scored_on = {"origin": f"{train.origin}, out of fold", "rows": rows}
    return {"trained_on": {"origin": train.origin, "n": len(job.rows)}, "scored_on": scored_on}


def set_up_new(run: RunFolder, recipe: str, user: Sequence[Layer], scratch: Path, *, nested: bool = False) -> Job:
    config = setup.new_config(run, recipe, user)
    if not config.train.teacher and config.preset in config.recipe.sample_teachers:
        _train_demo_teacher(config, RunFolder(scratch / ASSETS / OWN_TEACHER))
    return setup.new_job(config, scratch, nested=nested)


def _train_demo_teacher(student: Config, run: RunFolder) -> None:
    recipe, teacher_options = student.recipe.sample_teachers[student.preset]
    say(f"No --teacher was given, so a small one is trained first, with {recipe}.")
    data = {key: value for key, value in student.flat().items() if key.startswith("data.") and key in student.given}
    options = {"preset": student.preset, **data, **teacher_options, "train.evaluate": False}
    options |= {"train.device": student.train.device, "train.mode": student.train.mode}
    with muted(), scratch_folder() as scratch:
        job = setup.new_job(setup.new_config(run, recipe, [options]), scratch)
        run.path.mkdir(parents=True)
        base = job.lora.base_files() if job.lora else None
        run.create(job.config, job.assets, base=base, keep_data=False, data=job.fingerprints)
        Trainer(job, run=run).train()
        run.update(status="finished")


def _train_to_result(trainer: Trainer, job: Job, run: RunFolder) -> Result:
    again = f"Continue with: zoo train {job.config.name} --out {shlex.quote(run.name)} --resume"
    try:
        trainer.train()
    except KeyboardInterrupt as interrupt:
        run.update(status="interrupted")
        saved = f", and saved at step {trainer.state.step}" if isinstance(interrupt, Interrupted) else ""
        say(f"Interrupted{saved}. {again}")
        raise
    except Exception:
        run.update(status="failed")
        raise
    run.update(status="finished" if trainer.finished else "stopped")
    result = replace(final_result(job, run, trainer), warnings=warnings_so_far())
    run.update(result=asdict(result))
    if trainer.finished and (export := job.config.export).format:
        model, file = load(run.path, device=job.config.train.device), run.path / EXPORT / f"model.{export.format}"
        model.export(
            export.format, file, batch_size=export.batch_size, length=export.length, precision=export.precision
        )
    say(f"The run is in {run.name}." if trainer.finished else f"Stopped and saved at step {result.step}. {again}")
    return result


def _number_of_workers(user: Sequence[Layer], started: int) -> int:
    if str(asked := merged(user).get("train.workers", started)) != str(started):
        raise UserError(f"msrun started {started} workers, but --workers is {asked}. Leave --workers out.")
    return started


def _workers_to_launch(recipe: str, user: Sequence[Layer], out: str, resume: bool) -> int:
    """What can be refused without them is refused here, since starting workers takes a while."""
    if "train.workers" not in merged(user) and not resume:
        return 1
    with open_run(out, resume=resume, only_options=True) as (run, _):
        if resume and run.exists():
            config = resuming.resumed_config(run, recipe, user)[1]
        else:
            run.check_free()
            config = resolve(recipe, user)
    use_device(config.train.device.partition(":")[0])
    return config.train.workers
