"""What `zoo train` says before it trains: the plan, what looks wrong with it, and in a dry run the options."""

import json
from collections.abc import Mapping

from zoo_core.api.config import Config
from zoo_core.base import machine
from zoo_core.base.console import say, warn
from zoo_core.base.errors import counted
from zoo_core.ops import conversion
from zoo_core.ops.library import fused
from zoo_core.ops.precision import products
from zoo_core.runtime.parameters import parameters_of
from zoo_core.training.groups import announce_rates
from zoo_core.training.job import Job

_LARGE = 10_000_000  # parameters, from which matrix products take most of a step
_FEWEST_UPDATES = 20


def say_if_demo(config: Config) -> None:
    if config.demo:
        command = f"zoo train {config.name} --data {config.recipe.real_data}"
        say(f"This is a demo, on a small generated sample. To train for real: {command}", style="yellow")


def announce(job: Job) -> None:
    config, total, workers = job.config, job.total_steps, job.config.train.workers
    batch, size = config.train.global_batch, job.loader.size
    weights = parameters_of(job.task.network).values()
    trained, held = sum(weight.size for weight in weights if weight.requires_grad), sum(each.size for each in weights)
    parameters = job.lora.base_size if job.lora else trained
    cells = "".join(f", {name}" for name, cell in config.wrap_cells.items() if cell is not None)
    say(
        f"Training the model '{config.names['model']}' ({parameters:,} parameters) on {len(job.rows):,} rows: "
        f"{counted(total, 'step')} of {batch} ({total / job.updates_per_epoch:.3g} epochs) with "
        f"{config.names['optimizer']}{cells}{f', on {workers} workers' if workers > 1 else ''}."
    )
    if job.lora:
        job.lora.announce()
    losses = [loss for planned in job.plan for loss in planned.phase.losses]
    conversion.announce(job.task.network, *losses, converting=config.train.convert)
    announce_rates(job.task.network, config.train, job.plan[-1].lr)
    # A recipe that fits its weights by other means may have chosen to make hardly any updates.
    is_fitted = job.plan[0].phase.initialize and config.train.steps and "train.steps" not in config.given
    if total < _FEWEST_UPDATES and not is_fitted:
        smaller = f", with a --batch-size such as {max(size // 20, 1)}" if batch > max(size / 10, 32) else ""
        warn(
            f"This run makes only {counted(total, 'update')} (of {batch:,} examples, from {size:,} rows), too few for "
            f"most models to learn from. Ask for more, such as --steps 200{smaller}."
        )
    if parameters >= _LARGE and "train.precision" not in config.given and fused("dense") and products().bfloat16:
        say("This CPU has bfloat16. With --set train.precision=bfloat16, matrix products run up to twice as fast.")
    needed = 4 * (held + trained * (1 + len(config.optimizer.slots())))
    if config.train.device == "cpu" and needed > machine.memory_limit():
        warn(
            f"The weights, their gradients and the optimizer alone take {needed / 1e9:.1f} GB, and this machine gives "
            f"{machine.memory_limit() / 1e9:.1f} GB. Take a smaller model, such as that of --preset cpu."
        )
    if config.schedule.warmup_steps > total:
        warn(
            f"The run ends within its warm-up of {config.schedule.warmup_steps:,} steps. Try --set schedule.warmup=0.1."
        )
    if job.splits.may_choose:
        best = "highest" if job.greater_is_better else "lowest"
        say(f"The best checkpoint is the one with the {best} {job.best_by}.")
    elif job.splits.scored:
        say(f"The {'fold' if config.train.fold else 'test split'} is scored, but does not pick the best checkpoint.")


def print_origins(config: Config, origins: Mapping[str, str]) -> None:
    """The options that the user did not give, each with where its value comes from."""
    say("Options that you did not give:")
    for key, value in config.flat().items():
        if key in origins:
            say(f"  {key} = {json.dumps(value, ensure_ascii=False)}, from {origins[key]}")
    say(f"  Any other has its default, which `zoo show {config.name}` lists.")
