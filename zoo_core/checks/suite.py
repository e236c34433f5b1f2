"""Runs the checks on a recipe or another part, and collects what fails."""

import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import muted, say
from zoo_core.base.errors import Unsuited, UserError, first_lines, suggest
from zoo_core.checks import after_training, contract
from zoo_core.checks.parts import PART_CHECKS
from zoo_core.checks.speed import slow_parts
from zoo_core.checks.subject import Broken, Subject
from zoo_core.config import registry
from zoo_core.runs.resolve import resolve
from zoo_core.runtime.cell_errors import naming_cells
from zoo_core.runtime.compiled import eager
from zoo_core.runtime.lock import engine_lock

CHECKS: Mapping[str, Callable[[Subject], None]] = {
    "documented": contract.documented,
    "presets": contract.presets,
    "gradients": contract.gradients,
    "overfit": contract.overfit,
    "learns": contract.learns,
    "resume": contract.resume,
    "reload": contract.reload,
    "batch-size": contract.batch_size,
    "compiled": contract.compiled,
    "export": contract.export,
    "one-file": after_training.one_file,
    "explain": after_training.explain,
    "search": after_training.search,
    "folds": after_training.folds,
}

_IN_THE_OTHER_MODE = ("gradients", "overfit")  # so that both modes are tried
_NEED_A_GRAPH = ("compiled", "export")
_REST_ON = {"reload": ("one-file", "explain", "folds"), "batch-size": ("one-file", "explain", "folds")}
"""A check that does not suit a recipe takes these with it."""


@dataclass(frozen=True)
class CheckReport:
    """What `check` found."""

    recipe: str
    checks: Sequence[str]
    """The names of those that were run."""
    failures: Mapping[str, str]
    """For each that failed, what is wrong and what to change."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Those that do not suit the recipe, with the reasons."""
    slow: Sequence[str] = ()
    """What keeps its network off the fast path, with the line of each. It is looked for if all checks pass."""

    @property
    def passed(self) -> bool:
        return not self.failures


@engine_lock()
def check(
    recipe: str,
    only: Collection[str] = (),
    *,
    compiled: bool = True,
    kind: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> CheckReport:
    """Hold a recipe to the plugin contract, on its `tiny` preset. In a test: `assert check(NAME).failures == {}`.

    The checks that train whole runs do so in graph mode, or, which is quicker, without `compiled` in PyNative mode.
    The name may also be that of a schedule, callback, metric, adapter or format; `kind` says which, if several have it.
    `options` is `--set`, for a recipe. With `train.mode` as pynative there, the checks that need a graph are skipped.
    """
    entry = registry.find(kind or _kind_of(recipe), recipe)
    if entry.kind not in ("recipe", *PART_CHECKS):
        raise UserError(f"The {entry.kind} '{recipe}' is checked through a recipe that uses it. Name such a recipe.")
    known = PART_CHECKS.get(entry.kind, CHECKS)
    if unknown := [name for name in only if name not in known]:
        raise UserError(f"There is no check '{unknown[0]}'.{suggest(unknown[0], known)} Use: {', '.join(known)}.")
    unsuited = getattr(entry.load(), "unsuited_checks", {})
    if wrong := [name for name, reason in unsuited.items() if name not in known or not reason.strip()]:
        raise UserError(
            f"unsuited_checks has '{wrong[0]}', which is not a check or has no reason. "
            f"Give a reason for each check to skip. The checks are: {', '.join(known)}."
        )
    if options and known is not CHECKS:
        raise UserError(f"--set gives options to a recipe, and '{recipe}' is none. Leave it out.")
    if options:
        resolve(recipe, [{"preset": "tiny"}, dict(options)])  # a wrong option is then refused once, and fails no check
        if options.get("train.mode") == "pynative":
            unsuited = dict.fromkeys(_NEED_A_GRAPH, "It needs a graph, and train.mode is pynative.") | dict(unsuited)
    unsuited = {
        name: unsuited[first] for first, names in _REST_ON.items() if first in unsuited for name in names
    } | dict(unsuited)
    skipped = {} if only else dict(unsuited)
    names, failures = [name for name in known if name in (only or known) and name not in skipped], {}
    with scratch_folder() as scratch:
        subject = Subject(recipe, scratch, {"train.mode": "graph" if compiled else "pynative", **(options or {})})
        for name in names:
            say(f"Checking {recipe}: {name}")
            try:
                with muted(), naming_cells(), eager(compiled and name in _IN_THE_OTHER_MODE):
                    if entry.kind == "recipe":
                        CHECKS[name](subject)
                    else:
                        PART_CHECKS[entry.kind][name](entry, scratch)
            except Unsuited as error:
                skipped[name] = str(error).partition(". ")[0] + "."
            except (Broken, UserError) as error:
                failures[name] = str(error)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                where = f", in {place.filename}, line {place.lineno}."
                where = f"; `zoo train {recipe} --preset tiny --debug` shows where." if known is CHECKS else where
                remedy = " ".join(getattr(error, "__notes__", ())) or f"Mend the code that raised this{where}"
                failures[name] = f"{type(error).__name__}: {first_lines(error)} {remedy}"
        with muted():
            slow = (
                slow_parts(subject) if entry.kind == "recipe" and not (only or failures or "reload" in skipped) else []
            )
    return CheckReport(recipe, [name for name in names if name not in skipped], failures, skipped, slow)


def _kind_of(name: str) -> str:
    kinds = {entry.kind for entry in registry.entries() if entry.name == registry.bare(name)}
    checked = [kind for kind in PART_CHECKS if kind in kinds]
    if "recipe" in kinds or not kinds:
        return "recipe"
    if len(checked) > 1:
        raise UserError(f"'{name}' names a {' and a '.join(checked)}. Say which with --kind {checked[0]}.")
    return checked[0] if checked else min(kinds)
