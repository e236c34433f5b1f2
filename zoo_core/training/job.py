"""Everything that is read, checked and built before a run's first update. It compiles nothing and writes no run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import mindspore

from zoo_core import machine
from zoo_core.cluster.group import ALONE, Group
from zoo_core.config import Config
from zoo_core.console import muted, say, warn
from zoo_core.data.audit import audit
from zoo_core.data.encoding import encode_once
from zoo_core.data.rows import Rows
from zoo_core.data.splits import Splits
from zoo_core.engine import eager, parameters_of, use_device, use_fusion
from zoo_core.errors import UserError, suggest
from zoo_core.folders import cache_folder
from zoo_core.recipe import Setup
from zoo_core.runs.computing import computing
from zoo_core.runs.inference import Scorer
from zoo_core.step.step import TrainStep
from zoo_core.task import Phase, Task
from zoo_core.training.feed import Feed
from zoo_core.training.plan import Stretch, plan


@dataclass(frozen=True)
class Job:
    config: Config
    assets: Path
    task: Task
    splits: Splits
    rows: Rows
    feed: Feed
    scorer: Scorer | None
    plan: list[Stretch]
    best_by: str
    fingerprints: dict[str, str]

    @property
    def updates_per_epoch(self) -> float:
        return self.feed.size / self.config.train.global_batch

    def step_for(self, phase: Phase, group: Group = ALONE) -> TrainStep:
        cells = {name: cell for name, cell in self.config.wrap_cells.items() if cell is not None}
        return TrainStep(self.task.network, phase.loss, self.config.optimizer, cells, self.config.train, group)

    def begin(self, phase: Phase, updates: int, group: Group) -> TrainStep:
        """The step of a phase, which is told that it has so many updates to go."""
        step = self.step_for(phase, group)
        if phase.begin:
            phase.begin(self.rows, updates / self.updates_per_epoch, cache_folder("scratch"))
        return step

    @contextmanager
    def computing(self) -> Iterator[None]:
        with eager(self.config.train.mode == "pynative"), computing(self.config, self.assets):
            yield


def new_setup(config: Config, scratch: Path, files: Sequence[Path], *, importing: bool = False) -> Setup:
    """For a new run: an empty folder of assets, and options that the data in `files` has settled."""
    recognised = config.data.recognise(files) if files or not importing else {}
    (scratch / "assets").mkdir()
    config = config.changed({f"data.{name}": value for name, value in recognised.items()})
    return Setup(config, scratch / "assets", importing=importing)


def build_task(setup: Setup) -> Task:
    options = setup.config.train
    use_device(options.device)
    use_fusion(options.fusion == "on" or (options.fusion == "auto" and options.device.startswith("gpu")))
    mindspore.set_seed(setup.config.train.seed + 1)  # to MindSpore, a seed of 0 means none
    return setup.config.recipe.task(setup)


def fingerprints(setup: Setup, splits: Splits) -> dict[str, str]:
    teacher = {"teacher": setup.teacher.fingerprint} if setup.config.train.teacher else {}
    return {split.name: split.fingerprint for split in (splits.train, *splits.scored)} | teacher


def build_job(setup: Setup, splits: Splits, *, from_start: bool, rank: int = 0) -> Job:
    task, options = build_task(setup), setup.config.train
    best_by = options.best_by or task.metric_names[0]
    if best_by not in task.metric_names:
        raise UserError(
            f"train.best_by is '{best_by}', which this task does not report.{suggest(best_by, task.metric_names)} "
            f"It reports: {', '.join(task.metric_names)}."
        )
    if options.patience and not splits.may_choose:
        if setup.given("train.patience"):
            raise UserError("train.patience needs a dev split to watch. Give one, or add --set train.patience=0.")
        say("There is no dev split to watch, so training does not stop early.")
        setup.prefer({"train.patience": 0})
    if options.batch_tokens:
        _size_batch_by_tokens(setup, task, splits)
    options = setup.config.train
    phases = setup.config.recipe.phases(setup, task)
    if from_start:
        setup.config.recipe.start(setup, task)
    rows = encode_once(task, splits.train, setup)
    scored = {split.name: encode_once(task, split, setup) for split in splits.scored}
    if from_start and not setup.config.demo:
        audit(rows, scored, setup.assets)
    feed = Feed(task, rows, options, rank)
    job = Job(
        config=setup.config,
        assets=setup.assets,
        task=task,
        splits=splits,
        rows=rows,
        feed=feed,
        scorer=Scorer(task, scored, options.eval_batch_size) if scored else None,
        plan=plan(phases, options, feed),
        best_by=best_by,
        fingerprints=fingerprints(setup, splits),
    )
    _announce(job)
    return job


def _size_batch_by_tokens(setup: Setup, task: Task, splits: Splits) -> None:
    """Batches are dealt to have nearly equal totals, so a number of examples is as good as a number of tokens."""
    with muted():
        rows = encode_once(task, splits.train, setup)
    if rows.lengths is None or task.stretches(rows):
        raise UserError(f"{setup.config.name} has examples of one size. Use --batch-size, not train.batch_tokens.")
    size = max(round(setup.config.train.batch_tokens / rows.lengths.mean()), 1)
    setup.settle({"train.batch_size": size}, "train.batch_tokens")


def _announce(job: Job) -> None:
    config, total, workers = job.config, job.plan[-1].end, job.config.train.workers
    size = sum(weight.size for weight in parameters_of(job.task.network).values() if weight.requires_grad)
    cells = "".join(f", {name}" for name, cell in config.wrap_cells.items() if cell is not None)
    say(
        f"Training the model '{config.names['model']}' ({size:,} parameters) on {len(job.rows):,} rows: {total:,} "
        f"steps of {config.train.global_batch} ({total / job.updates_per_epoch:.3g} epochs) with "
        f"{config.names['optimizer']}{cells}{f', on {workers} workers' if workers > 1 else ''}."
    )
    needed = 4 * size * (2 + len(config.optimizer.slots()))
    if config.train.device == "cpu" and needed > machine.memory():
        warn(
            f"The weights, their gradients and the optimizer alone take {needed / 1e9:.1f} GB, and this machine gives "
            f"{machine.memory() / 1e9:.1f} GB. Take a smaller model, such as that of --preset cpu."
        )
    if config.schedule.warmup_steps > total:
        warn(
            f"The run ends within its warm-up of {config.schedule.warmup_steps:,} steps. Try --set schedule.warmup=0.1."
        )
    if job.splits.scored and not job.splits.may_choose:
        say("The test split is scored, but does not pick the best checkpoint.")
