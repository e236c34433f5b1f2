"""Finds recipes and their parts through entry points. Nothing is imported until its name is asked for."""

import contextlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import importlib_metadata

import zoo_core
from zoo_core.errors import UserError, suggest
from zoo_core.quiet import quiet_engine
from zoo_core.summaries import summary_of

OUR_PACKAGE = "mindzoo"
GROUP_PREFIX = "zoo_core.v1."
# kind -> (entry-point group, the class in zoo_core that an entry must derive from)
KINDS = {
    "recipe": ("recipes", "Recipe"),
    "model": ("models", "Model"),
    "dataset": ("datasets", "Dataset"),
    "optimizer": ("optimizers", "Optimizer"),
    "wrap-cell": ("wrap_cells", "WrapCell"),
}


@dataclass(frozen=True, order=True)
class Entry:
    """One registered name."""

    kind: str
    name: str
    package: str
    version: str
    target: str

    @property
    def summary(self) -> str:
        module, _, attribute = self.target.partition(":")
        return summary_of(module.strip(), attribute.strip())

    def load(self) -> Any:
        quiet_engine()
        base = getattr(zoo_core, KINDS[self.kind][1])
        try:
            with contextlib.redirect_stdout(sys.stderr):
                loaded = importlib_metadata.EntryPoint(self.name, self.target, "").load()
        except (Exception, SystemExit) as error:
            raise self._broken(f"failed to import ({type(error).__name__}: {error})") from error
        if not (isinstance(loaded, type) and issubclass(loaded, base)):
            raise self._broken(f"is {self.target}, which is not a subclass of zoo_core.{base.__name__}")
        return loaded

    def _broken(self, cause: str) -> UserError:
        return UserError(
            f"The {self.kind} '{self.name}' of the package {self.package} {cause}. "
            f"Upgrade or reinstall {self.package}, or tell its authors."
        )


def entries(kind: str | None = None) -> list[Entry]:
    """What is installed now, in an order that does not depend on the order of installation."""
    installed = importlib_metadata.entry_points()
    found = []
    for each in [kind] if kind else KINDS:
        of_kind = set()
        for point in installed.select(group=GROUP_PREFIX + KINDS[each][0]):
            assert point.dist is not None
            of_kind.add(Entry(each, point.name, _canonical(point.dist.name), point.dist.version, point.value))
        found += sorted(of_kind)
    return found


def find(kind: str, name: str, prefer: Sequence[str] = ()) -> Entry:
    """The entry for `name` or `package:name`. Only the packages in `prefer` may settle a clash."""
    package, _, bare = name.rpartition(":")
    installed = entries(kind)
    matches = [entry for entry in installed if entry.name == bare and _canonical(package) in ("", entry.package)]
    for preferred in prefer:
        matches = [entry for entry in matches if entry.package == preferred] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = " or ".join(f"{entry.package}:{bare}" for entry in matches)
        raise UserError(f"More than one package registers the {kind} '{bare}'. Choose one by writing {choices}.")
    names = sorted({entry.name for entry in installed})
    if package:
        raise UserError(f"The {kind} '{bare}' of the package {package} is not installed. Run: pip install {package}")
    raise UserError(
        f"No installed package provides the {kind} '{name}'.{suggest(name, names)} Installed: {', '.join(names)}. "
        "If it comes from a plugin, install that plugin in the same environment as zoo."
    )


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
