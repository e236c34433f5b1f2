"""Runs the checks on a recipe, and collects what fails."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from zoo_core import registry
from zoo_core.checks import contract
from zoo_core.checks.subject import Broken, Subject
from zoo_core.console import muted, say
from zoo_core.engine import eager
from zoo_core.errors import UserError, suggest
from zoo_core.folders import scratch_folder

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
}

_IN_THE_OTHER_MODE = ("gradients", "overfit")  # so that both modes are tried


@dataclass(frozen=True)
class CheckReport:
    """What `check` found."""

    recipe: str
    checks: Sequence[str]
    """The names of those that were run."""
    failures: Mapping[str, str]
    """For each that failed, what is wrong and what to change."""

    @property
    def passed(self) -> bool:
        return not self.failures


def check(recipe: str, only: Collection[str] = (), *, compiled: bool = True) -> CheckReport:
    """Hold a recipe to the plugin contract, on its `tiny` preset. In a test: `assert check(NAME).failures == {}`.

    The checks that train whole runs do so in graph mode, or, which is quicker, without `compiled` in PyNative mode.
    """
    if unknown := [name for name in only if name not in CHECKS]:
        raise UserError(f"There is no check '{unknown[0]}'.{suggest(unknown[0], CHECKS)} Use: {', '.join(CHECKS)}.")
    registry.find("recipe", recipe).load()
    names, failures = [name for name in CHECKS if not only or name in only], {}
    with scratch_folder() as scratch:
        subject = Subject(recipe, scratch, "graph" if compiled else "pynative")
        for name in names:
            say(f"Checking {recipe}: {name}")
            try:
                with muted(), eager(compiled and name in _IN_THE_OTHER_MODE):
                    CHECKS[name](subject)
            except (Broken, UserError) as error:
                failures[name] = str(error)
            except Exception as error:
                cause = " ".join(str(error).strip().splitlines()[:3])
                failures[name] = (
                    f"{type(error).__name__}: {cause} Mend the code that raised this; "
                    f"`zoo train {recipe} --preset tiny --debug` shows where."
                )
    return CheckReport(recipe, names, failures)
