"""One process's part in a run: set the job up anew, from the run, or from rank 0, and take it through the loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from zoo_core.cluster.group import ALONE, Group
from zoo_core.cluster.sharing import brief, briefed_job
from zoo_core.config import Config
from zoo_core.console import muted, say
from zoo_core.data.splits import own_files, training_files, training_splits
from zoo_core.engine import use_device
from zoo_core.errors import UserError
from zoo_core.export.formats import check_format
from zoo_core.folders import scratch_folder
from zoo_core.layers import Layer
from zoo_core.machine import explaining_lack_of_memory
from zoo_core.recipe import OWN_TEACHER, Setup
from zoo_core.resolve import resolve
from zoo_core.runs.checkpoints import Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.result import Result
from zoo_core.storage.mirror import opened_run
from zoo_core.training import resuming
from zoo_core.training.callbacks import Callback
from zoo_core.training.display import Display
from zoo_core.training.events import Events, check_tensorboard
from zoo_core.training.finishing import result_of, run_to_result
from zoo_core.training.job import Job, build_job, fingerprints, new_setup
from zoo_core.training.journal import Journal
from zoo_core.training.loop import Loop


@dataclass(frozen=True)
class Request:
    recipe: str
    user: Sequence[Layer]
    out: str
    stop_after: int | None = None
    resume: bool = False
    dry_run: bool = False
    callbacks: Sequence[Callback] = ()


def run_request(request: Request, group: Group) -> Result:
    with scratch_folder() as scratch:
        if group.rank:
            with muted():
                job = briefed_job(group, scratch)
                if not request.dry_run:
                    Loop(job, group, Journal(job, group), request.stop_after).run()
            return group.from_first()
        with opened_run(request.out, resume=request.resume) as (run, upload), ExitStack() as held:
            job, start = _prepared(request, run, scratch, held)
            brief(group, job)
            if request.dry_run:
                say("This was a dry run: nothing was trained or written.")
                result = result_of(job, run, start.step if start else 0, None, {}, None)
            else:
                with upload(job.config.train.upload_patience) as uploader:
                    events = [Events()] if job.config.train.tensorboard else []
                    callbacks = [Display(job.config), *events, *uploader, *request.callbacks]
                    loop = Loop(job, group, Journal(job, group, run, start, callbacks), request.stop_after)
                    result = run_to_result(loop, job, run)
    _say_if_demo(job.config)
    return group.from_first(result)


def _prepared(request: Request, run: RunFolder, scratch: Path, held: ExitStack) -> tuple[Job, Checkpoint | None]:
    if request.resume and run.exists():
        held.enter_context(run.locked())
        job, start = _continued(run, request.recipe, request.user, scratch)
        if not request.dry_run:
            run.write_config(job.config)
            run.update(status="training", data=run.record["data"] | job.fingerprints)
        return job, start
    job = new_job(run, request.recipe, request.user, scratch)
    if not request.dry_run:
        held.enter_context(run.locked())
        run.create(job.config, job.assets, data=job.fingerprints)
    return job, None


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
    if config.train.tensorboard:
        check_tensorboard()
    _say_if_demo(config)


def _train_sample_teacher(setup: Setup) -> None:
    config = setup.config
    recipe, own_options = config.recipe.sample_teachers[config.preset]
    data = {key: value for key, value in config.flat().items() if key.startswith("data.") and key in config.given}
    say(f"No --teacher was given, so a small one is trained first, with {recipe}.")
    with muted():
        options = {**data, **own_options, "train.evaluate": False}
        options |= {"train.device": config.train.device, "train.mode": config.train.mode}
        run_request(Request(recipe, [{"preset": config.preset, **options}], str(setup.assets / OWN_TEACHER)), ALONE)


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
