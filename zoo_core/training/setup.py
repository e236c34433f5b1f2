"""Sets a run up: a new one, a resumed one, or a further worker's copy. It compiles nothing and writes no run."""

import tomllib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import mindspore
import numpy as np

from zoo_core.api.config import Config
from zoo_core.api.proposals import Proposal, decide
from zoo_core.api.setup import Setup, asset_files, task_of
from zoo_core.api.task import Task
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import muted, say, warnings_so_far
from zoo_core.base.errors import UserError, offering_options_of, suggest
from zoo_core.base.files import sha256
from zoo_core.config import registry
from zoo_core.config.fields import values_of
from zoo_core.config.layers import Layer, flatten
from zoo_core.data.caching import code_stamp
from zoo_core.data.dataset import Dataset
from zoo_core.data.inspection import check_classes, show_examples
from zoo_core.data.rows import Rows, checksum, write_rows
from zoo_core.data.splits import Files, Split, Splits, run_splits, thinned, training_files, training_splits, usual_split
from zoo_core.data.spooling import parsing_once
from zoo_core.data.unread import refuse_unread_files
from zoo_core.export.formats import check_format, check_run
from zoo_core.inference import certainty
from zoo_core.inference.cases import reviewer
from zoo_core.inference.encoding import announced, encode, first_examples, write_split
from zoo_core.inference.overlap import overlaps_with
from zoo_core.inference.probes import Recorder, check_probes
from zoo_core.inference.scoring import Scorer, direction_of
from zoo_core.ops import conversion
from zoo_core.runs.checkpoints import Checkpoint
from zoo_core.runs.computing import explaining_lack_of_memory
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.lora import LoraPlan
from zoo_core.runs.resolve import own_files, resolve, resolve_stored
from zoo_core.runs.stored import open_weights
from zoo_core.runtime.cell_errors import naming_cells
from zoo_core.runtime.collectives import Workers
from zoo_core.runtime.device import use_device, use_fusion
from zoo_core.runtime.parameters import parameters_of
from zoo_core.training import resuming
from zoo_core.training.announcing import announce, say_if_demo
from zoo_core.training.class_weights import weigh_classes
from zoo_core.training.groups import freeze
from zoo_core.training.job import Job, plan
from zoo_core.training.loader import Loader
from zoo_core.training.lora import Lora, propose_lora
from zoo_core.training.random_data import RandomData, detect_randomness
from zoo_core.training.state import load_network

_PROBED_EXAMPLES, _ROWS_AT_ONCE = 200, 256


def new_config(run: RunFolder, recipe: str, user: Sequence[Layer]) -> Config:
    """The options of a new run, before the data and any start weights have had their say."""
    config = resolve(recipe, user)
    run.check_free(exports=bool(config.export.format))
    if config.train.teacher and not config.recipe.sample_teachers:
        raise UserError(
            f"{recipe} does not learn from a teacher. Leave --teacher out, or start from it with --init-from."
        )
    _check_before_work(config)
    return config


@parsing_once()
def new_job(config: Config, scratch: Path, *, nested: bool = False) -> Job:
    """Sets up a new run. Its assets are in `scratch` until the run is written. `nested` is as in `run_splits`."""
    files = own_files(config, scratch)
    setup = new_setup(config, scratch, training_files(files))
    refuse_unread_files(setup.config.data, files)
    asked = any(map(setup.given, ("train.evaluate", "data.split", "train.folds", "train.target_accuracy")))
    if config.train.evaluate and len(files) == 1 and not (config.recipe.holds_out_rows or asked):
        say("There is no dev split, so every row is trained on and none is scored. `zoo eval --data` scores the run.")
        setup.prefer({"train.evaluate": False}, "the lack of a dev split")
    with offering_options_of(setup.config.data):
        if nested:  # what the last run would refuse after the search
            training_splits(setup.config.data, files, evaluate=True)
        usual = usual_split(
            setup.config.data, files, evaluate=setup.config.train.evaluate, folds=config.train.folds > 0
        )
    setup.prefer({f"data.{name}": value for name, value in usual.items()}, "the training data")
    splits = run_splits(setup.config.data, files, setup.config.train, nested=nested)
    if not config.demo:
        show_examples(splits.whole_train)
    with offering_options_of(setup.config.data):
        setup.config.recipe.prepare(setup, splits)
    if setup.config.train.patience and not (splits.may_choose or setup.given("train.patience")):
        say("There is no dev split to watch, so training does not stop early.")
        setup.prefer({"train.patience": 0}, "the lack of a dev split")
    propose_lora(setup)
    setup.freeze()
    check_run(setup)
    return _build_job(setup, splits, from_start=True)


@parsing_once()
def resumed_job(run: RunFolder, recipe: str, user: Sequence[Layer], scratch: Path) -> tuple[Job, Checkpoint | None]:
    stored, config = resuming.resumed_config(run, recipe, user)
    _check_before_work(config)
    setup = Setup(config, run.options_and_assets()[1], open_weights)
    splits = _splits_of(config, own_files(config, scratch))
    resuming.check_hold_out(run, splits)
    resuming.check_same_inputs(run, _fingerprints(setup, splits))
    checkpoint = run.checkpoints.last_whole()
    if checkpoint:
        say(f"Resuming from step {checkpoint.step}, {checkpoint.folder}.")
    else:
        say("No checkpoint yet: resuming from step 0.")
    job = _build_job(setup, splits, from_start=checkpoint is None, adapted_as=run.checkpoints.base)
    resuming.check_same_inputs(run, job.fingerprints)  # some data is known only by its encoded rows
    resuming.check_length(job, stored, checkpoint.step if checkpoint else 0)
    if checkpoint and config.train.check_code and (probes := checkpoint.probes()):
        load_network(parameters_of(job.task.network), checkpoint, job.lora)
        with job.computing():
            check_probes(probes, job.task, job.config, run.name, run.record)
    return job, checkpoint


@dataclass(frozen=True)
class _SharedJob:
    options: str
    packages: dict[str, str]
    assets: dict[str, bytes]
    fingerprints: dict[str, str]
    lora: LoraPlan | None


def share_job(job: Job, group: Workers) -> None:
    """Only rank 0 touches the run. It sends the others what they need, so no file system has to be shared."""
    if group.size > 1:
        files = filter(Path.is_file, job.assets.rglob("*"))
        assets = {str(file.relative_to(job.assets)): file.read_bytes() for file in files}
        lora = job.lora.plan if job.lora else None
        group.from_first(_SharedJob(job.config.to_toml(), job.config.packages, assets, job.fingerprints, lora))


@parsing_once()
def shared_job(group: Workers, scratch: Path, local_data: Layer) -> Job:
    """Each further worker reads the data, and any teacher, where rank 0 found them, unless it has `local_data`."""
    shared: _SharedJob = group.from_first()
    config = resolve_stored(flatten(tomllib.loads(shared.options)) | local_data, shared.packages)
    (assets := scratch / "assets").mkdir()
    for name, content in shared.assets.items():
        (assets / name).parent.mkdir(parents=True, exist_ok=True)
        (assets / name).write_bytes(content)
    splits = _splits_of(config, own_files(config, scratch))
    setup = Setup(config, assets, open_weights)
    job = _build_job(setup, splits, from_start=False, adapted_as=shared.lora, rank=group.rank)
    if other := [name for name, local in job.fingerprints.items() if shared.fingerprints.get(name) != local]:
        raise UserError(f"This machine's {' and '.join(other)} files differ from those of rank 0. Copy them again.")
    return job


def _splits_of(config: Config, files: Files) -> Splits:
    return run_splits(config.data, files, config.train)


def new_setup(config: Config, scratch: Path, files: Sequence[Path], *, importing: bool = False) -> Setup:
    """A setup that is open to proposals, with those of the data in `files`."""
    (scratch / "assets").mkdir(exist_ok=True)
    setup = Setup(config, scratch / "assets", open_weights, importing=importing, frozen=False)
    config.recipe.settle_data(setup, files)
    return setup


def build_task(setup: Setup) -> Task:
    options = setup.config.train
    use_device(options.device)
    use_fusion(options.fusion == "on" or (options.fusion == "auto" and options.device.startswith("gpu")))
    mindspore.set_seed(options.seed + 1)  # to MindSpore, a seed of 0 means none
    task = task_of(setup)
    conversion.adapt(task.network, options)
    return task


def _check_before_work(config: Config) -> None:
    if config.train.workers > 1 and ":" in config.train.device:
        raise UserError("Each worker takes a device of its own. Leave the id out of --device.")
    use_device(config.train.device)
    if config.export.format:
        check_format(config, config.export.format)
    for options in filter(None, config.callbacks.values()):
        options.build()  # it may refuse, as for a missing package
    say_if_demo(config)


def _start(setup: Setup, task: Task, *, from_start: bool, adapted_as: Checkpoint | LoraPlan | None) -> Lora | None:
    """Gives the network the weights that the run began with, if they are needed, and any LoRA factors."""
    options = setup.config.train
    if not options.lora:
        if from_start:
            setup.config.recipe.start(setup, task)
        return None
    if isinstance(adapted_as, Checkpoint):
        return Lora.resumed(task.network, adapted_as, options.seed)
    if adapted_as:  # rank 0 sends the weights, and it alone saves them
        return Lora(task.network, adapted_as, {}, options.seed)
    return Lora.started(setup, task)


def _build_job(
    setup: Setup, splits: Splits, *, from_start: bool, adapted_as: Checkpoint | LoraPlan | None = None, rank: int = 0
) -> Job:
    """With LoRA, `adapted_as` is the base of a run that has begun, or on a further worker the plan of rank 0."""
    if setup.config.train.patience and not splits.may_choose:
        raise UserError("train.patience needs a dev split to watch. Give one, or add --set train.patience=0.")
    splits = replace(splits, scored=[thinned(split, setup.config.train.eval_rows) for split in splits.scored])
    with explaining_lack_of_memory(setup.config), naming_cells():
        task = build_task(setup)
        best_by = _best_by(setup.config, task)
        greater_is_better = _direction(best_by, setup.config, task, must_be_known=from_start and splits.may_choose)
        phases = setup.config.recipe.phases(setup, task)
        for loss in [loss for phase in phases for loss in phase.losses]:
            conversion.adapt(loss, setup.config.train)
        freeze(task.network, setup.config.train.freeze)
        lora = _start(setup, task, from_start=from_start, adapted_as=adapted_as)
        random_data = detect_randomness(setup.config, task, splits.train)
        if from_start and random_data and random_data.mixes_splits and not random_data.repeatable:
            raise UserError(
                "The data set comes in another order each time, whatever the seed, so no rows can be held out of it to "
                "score on. Leave the shuffling to zoo, or give it a dev split, or train with --no-eval."
            )
        rows = {split.name: _encoded(task, split, setup, random_data) for split in (splits.train, *splits.scored)}
        train, scored = rows[splits.train.name], {split.name: rows[split.name] for split in splits.scored}
        config = _with_batch_size(setup.config, task, train)
        weigh_classes(config, task, train)

        overlaps = {} if config.demo or rank else overlaps_with(train, splits.scored, scored)
        if from_start and not config.demo:
            check_classes(train, scored, setup.assets)
        if (config.metrics and scored) or config.train.target_accuracy:
            _try_scoring(config, task, (*splits.scored, splits.train)[0])
        loader = Loader(task, train, config.train, rank, random_data)
        repeatable = not random_data or random_data.repeatable
        unknown = [split for split in (splits.train, *splits.scored) if repeatable and not split.has_fingerprint]
        # The rows of a random data set depend on the seed, which scoring has to know.
        checksums = {f"{'drawn ' if random_data else ''}{s.name} rows": checksum(rows[s.name]) for s in unknown}
        job = Job(
            config=config,
            assets=setup.assets,
            task=task,
            lora=lora,
            splits=splits,
            rows=train,
            loader=loader,
            scorer=Scorer(task, scored, config.train.eval_batch_size, config.metrics) if scored else None,
            overlaps=overlaps,
            probes=recorder_for(task, config, splits.train, random_data),
            plan=plan(phases, config.train, loader),
            best_by=best_by,
            greater_is_better=greater_is_better,
            fingerprints=_fingerprints(setup, splits) | checksums,
            revisions=setup.revisions,
            warnings=warnings_so_far(),
        )
    announce(job)
    return job


def recorder_for(task: Task, config: Config, split: Split | None, random_data: RandomData | None = None) -> Recorder:
    def examples() -> Any:
        with random_data.seeded(0) if random_data else nullcontext(), muted():
            return first_examples(split, _PROBED_EXAMPLES) if split else None

    return Recorder(task, config.data, examples)


def _best_by(config: Config, task: Task) -> str:
    reported = list(dict.fromkeys([*task.metric_names, *config.metrics]))
    best_by = config.train.best_by or reported[0]
    if best_by not in reported:
        installed = best_by in {entry.name for entry in registry.entries("metric")}
        hint = f" Add it with --set train.metrics={best_by}." if installed else suggest(best_by, reported)
        raise UserError(
            f"train.best_by is '{best_by}', which this task does not report.{hint} It reports: {', '.join(reported)}."
        )
    return best_by


def _direction(best_by: str, config: Config, task: Task, *, must_be_known: bool) -> bool:
    """Whether more of the metric is better."""
    if config.train.best_is:
        return config.train.best_is == "highest"
    if (direction := direction_of(best_by, task, config.metrics)) is None and must_be_known:
        raise UserError(
            f"The metric {best_by} picks the best checkpoint, but the task does not say whether more of it is better. "
            f"Add --set train.best_is=highest or lowest, or give the task greater_is_better = {{'{best_by}': ...}}."
        )
    return direction is not False


def _encoded(task: Task, split: Split, setup: Setup, random_data: RandomData | None) -> Rows:
    """Folds share one encoding of all the rows, as long as their recipe has learned the same assets from them."""
    if split.fold and not random_data and type(split.dataset).for_scoring is Dataset.for_scoring:
        every = _cached_rows(task, split.whole, setup, None)
        if len(every) == split.whole_count:  # a row for each example
            return announced(task, split, _some_of(every, split.places))
    return announced(task, split, _cached_rows(task, split, setup, random_data))


def _cached_rows(task: Task, split: Split, setup: Setup, random_data: RandomData | None) -> Rows:
    """Encodes a split through the cache, since its rows come again with each resume and each further run."""
    fill = partial(write_split, task, split)
    assets = {name: sha256(file) for name, file in asset_files(setup.assets).items()}
    model = setup.config.model
    dropouts = [name for name in model.training_options if "dropout" in name]  # so that trials share their rows
    sizes = {name: value for name, value in values_of(model).items() if name not in dropouts}
    seed = setup.config.train.seed if random_data else None
    with random_data.seeded(0) if random_data else nullcontext():
        return Rows(setup.cached(split, fill, "rows", assets, sizes, code_stamp(task, model), seed))


def _some_of(rows: Rows, chosen: np.ndarray) -> Rows:
    """The rows are mapped into memory, so they outlive their files."""
    with scratch_folder() as scratch:
        write_rows(scratch, map(rows.at, np.split(chosen, range(_ROWS_AT_ONCE, len(chosen), _ROWS_AT_ONCE))))
        return Rows(scratch)


def _with_batch_size(config: Config, task: Task, train: Rows) -> Config:
    """`train.batch_tokens` can become a batch size only once the task has encoded the rows."""
    if not (tokens := config.train.batch_tokens):
        return config
    if train.lengths is None or task.sampler(train, config.train.global_batch):
        raise UserError(f"{config.name} has examples of one size. Use --batch-size, not train.batch_tokens.")
    # Batches are dealt to have nearly equal totals, so a number of examples is as good as a number of tokens.
    size = max(round(tokens / train.lengths.mean()), 1)
    return decide(config, [Proposal({"train.batch_size": size}, "train.batch_tokens", "requirement")])


def _try_scoring(config: Config, task: Task, split: Split) -> None:
    """Scores a few rows, so that what does not suit the task is refused now, and not after an epoch."""
    with scratch_folder() as scratch, muted():
        examples, tally = first_examples(split, 32), certainty.Tally()
        rows = encode(task, [examples], scratch, labels=True)
        watch = reviewer(task, examples, rows, tally.add) if config.train.target_accuracy else None
        Scorer(task, {split.name: rows}, config.train.eval_batch_size, config.metrics)(watch=watch)
    if config.train.target_accuracy and not tally:
        raise certainty.unsuited()


def _fingerprints(setup: Setup, splits: Splits) -> dict[str, str]:
    teacher = {"teacher": setup.teacher.fingerprint} if setup.config.train.teacher else {}
    every = splits.train, *splits.scored
    beside = {f"{split.name} side": split.side_fingerprint for split in every if split.side_fingerprint}
    return {split.name: split.fingerprint for split in every} | beside | teacher
