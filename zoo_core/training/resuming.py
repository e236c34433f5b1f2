"""What may change when a run is continued, and what may not."""

from collections.abc import Mapping, Sequence

from zoo_core import registry
from zoo_core.config import Config
from zoo_core.console import say
from zoo_core.errors import UserError, a_few
from zoo_core.resolve import Layer, resolve_stored
from zoo_core.runs.folder import RunFolder
from zoo_core.training.job import Job
from zoo_core.training.plan import plan

# None of these changes an update. The data and the teacher may move, and are compared by their content.
_FREE = {
    *("train.epochs", "train.steps", "train.budget", "train.patience", "train.device", "train.teacher"),
    *(
        "train.evaluate",
        "train.eval_every",
        "train.eval_batch_size",
        "train.save_every",
        "train.keep",
        "train.log_every",
    ),
    *("data.path", "data.train", "data.dev"),
}
_REMEDY = "Resume it as it was, or start a new run with another --out (--init-from takes this one's weights)."


def resumed_config(run: RunFolder, recipe: str, user: Sequence[Layer]) -> tuple[Config, Config]:
    """The stored options, and those with the user's on top. Options that are not given again stay as they were."""
    record = run.record
    if record["status"] == "imported":
        raise UserError(f"{run.path} was imported, so there is no training to continue. Use it with --init-from.")
    if recipe != record["recipe"] and registry.find("recipe", recipe).name != record["recipe"].rpartition(":")[2]:
        raise UserError(f"{run.path} is a run of {record['recipe']}, not of {recipe}. {_REMEDY}")
    stored = resolve_stored(run.options, record["packages"])
    config = resolve_stored(run.options, record["packages"], user)
    before, now = stored.flat(), config.flat()
    changed = [key for key in before | now if key not in _FREE and before.get(key) != now.get(key)]
    if changed:
        differences = a_few(f"{key} was {before.get(key)!r} and is now {now.get(key)!r}" for key in changed)
        raise UserError(f"Cannot resume {run.path} with other options: {differences}. {_REMEDY}")
    return stored, config


def check_same_inputs(run: RunFolder, fingerprints: Mapping[str, str]) -> None:
    before = run.record["data"]
    if changed := [name for name, now in fingerprints.items() if before.get(name, now) != now]:
        what = " and ".join(name if name == "teacher" else f"{name} data" for name in changed)
        raise UserError(f"Cannot resume {run.path}: the {what} has changed since it began. {_REMEDY}")


def check_length(job: Job, stored: Config, step: int) -> None:
    old, new = plan([stretch.phase for stretch in job.plan], stored.train, job.feed), job.plan
    if step > new[-1].end:
        raise UserError(f"The run is at step {step:,}, past the {new[-1].end:,} asked for. Raise --steps or --epochs.")
    if any(a.start != b.start and step > min(a.start, b.start) for a, b in zip(old, new, strict=True)):
        raise UserError(f"Another length would move a change of phase that this run has passed. {_REMEDY}")
    if new[-1].end != old[-1].end:
        say(
            f"The run now ends at step {new[-1].end:,}, not {old[-1].end:,}. "
            "From here on the rate follows the schedule "
            "of the new length, so the result differs from that of a run planned so from the start."
        )
