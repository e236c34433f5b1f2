"""What may change when a run is continued, and what may not."""

from collections.abc import Mapping, Sequence

from zoo_core.api.config import Config
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, a_few
from zoo_core.config import registry
from zoo_core.config.layers import Layer, merged
from zoo_core.data.splits import Splits
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.resolve import resolve_stored
from zoo_core.training.job import Job, plan

# None of these changes an update. The data and the teacher may move, and are compared by their content.
_FREE = {
    "train.epochs",
    "train.steps",
    "train.budget",
    "train.patience",
    "train.teacher",
    "train.evaluate",
    "train.eval_every",
    "train.eval_batch_size",
    "train.save_every",
    "train.keep",
    "train.log_every",
    "train.device",
    "train.mode",
    "train.fusion",
    "train.sink",
    "train.reduce",
    "train.upload_patience",
    "data.path",
    "data.train",
    "data.dev",
    "export.format",
    "export.batch_size",
    "export.length",
    "export.precision",
    "train.tensorboard",
    "train.metrics",
    "train.convert",
    "train.check_code",
    "train.target_accuracy",
}
_OF_THE_FOLDS = {"train.epochs", "train.steps", "train.budget", "train.patience", "train.metrics"}
_SPLIT_OF_THE_BATCH = {"train.batch_size", "train.accumulate", "train.workers"}
_REMEDY = "Resume it as it was, or start a new run with another --out (--init-from takes this one's weights)."


def refinable(user: Sequence[Layer]) -> dict[str, str]:
    """The user's options that the data may refine, as they were written."""
    return {key: str(value) for key, value in merged(user).items() if key.startswith("data.") and key not in _FREE}


def resumed_config(run: RunFolder, recipe: str, user: Sequence[Layer]) -> tuple[Config, Config]:
    """The stored options, and those with the user's on top. Options that are not given again stay as they were."""
    record = run.record
    if record["status"] == "imported":
        raise UserError(f"{run.name} was imported, so there is no training to continue. Use it with --init-from.")
    if recipe != record["recipe"] and registry.find("recipe", recipe).name != registry.bare(record["recipe"]):
        raise UserError(f"{run.name} is a run of {record['recipe']}, not of {recipe}. {_REMEDY}")
    options, _ = run.options_and_assets()
    # The run holds what the user's data options were refined to, so the words that started it are no change.
    repeated = {key for key, value in refinable(user).items() if record["given"].get(key) == value}
    changes = [{key: value for key, value in layer.items() if key not in repeated} for layer in user]
    stored = resolve_stored(options, record["packages"])
    config = resolve_stored(options, record["packages"], changes)
    before, now = stored.flat(), config.flat()
    free = _FREE | _SPLIT_OF_THE_BATCH | (set() if config.train.batch_tokens else {"train.batch_tokens"})
    if config.train.global_batch != stored.train.global_batch:
        free -= _SPLIT_OF_THE_BATCH
    if stored.train.is_cross_validated:  # its scores would be those of another model
        free -= _OF_THE_FOLDS
    watching = (
        "callbacks.",
        *(f"metrics.{name}." for name in {*stored.metrics, *config.metrics} - {config.train.best_by}),
    )
    free |= {key for key in before | now if key.startswith(watching)}
    changed = [key for key in before | now if key not in free and before.get(key) != now.get(key)]
    if changed:
        differences = a_few(f"{key} was {before.get(key)!r} and is now {now.get(key)!r}" for key in changed)
        batch = f" Batch size, accumulation and workers may change if their product stays {stored.train.global_batch}."
        hint = batch if _SPLIT_OF_THE_BATCH & set(changed) else ""
        raise UserError(f"Cannot resume {run.name} with other options: {differences}.{hint} {_REMEDY}")
    return stored, config


def check_hold_out(run: RunFolder, splits: Splits) -> None:
    trained_on = run.record["data"].get("train")
    if splits.spare and trained_on == splits.whole_train.fingerprint:
        raise UserError(
            f"{run.name} was trained on all its rows, so none are left to fit a threshold on. Start a new run with "
            "train.target_accuracy, or name rows for it with --set data.dev=FILE."
        )


def check_same_inputs(run: RunFolder, fingerprints: Mapping[str, str]) -> None:
    before = run.record["data"]
    if changed := [name for name, now in fingerprints.items() if before.get(name, now) != now]:
        what = " and ".join(name if name == "teacher" else f"{name.split()[0]} data" for name in changed)
        raise UserError(f"Cannot resume {run.name}: the {what} has changed since it began. {_REMEDY}")


def check_length(job: Job, stored: Config, step: int) -> None:
    phases = [planned.phase for planned in job.plan]
    old = [planned.updates for planned in plan(phases, stored.train, job.loader)]
    new = [planned.updates for planned in job.plan]
    if step > new[-1].stop:
        raise UserError(f"The run is at step {step:,}, past the {new[-1].stop:,} asked for. Raise --steps or --epochs.")
    if any(a.start != b.start and step > min(a.start, b.start) for a, b in zip(old, new, strict=True)):
        raise UserError(f"Another length would move a change of phase that this run has passed. {_REMEDY}")
    if new[-1].stop != old[-1].stop:
        say(
            f"The run now ends at step {new[-1].stop:,}, not {old[-1].stop:,}. From here on the rate follows the "
            "schedule of the new length, so the result differs from that of a run planned so from the start."
        )
