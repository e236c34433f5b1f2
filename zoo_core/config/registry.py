"""Finds recipes and their parts through entry points. Nothing is imported until its name is asked for."""

import contextlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import importlib_metadata

from zoo_core.base.console import say
from zoo_core.base.environment import quiet_engine
from zoo_core.base.errors import UserError, suggest
from zoo_core.config.summaries import summary_of

OUR_PACKAGE = "mindzoo"
API = 1
_GROUP = re.compile(r"zoo_core\.v(\d+)\.(\w+)")
_Distribution = tuple[str, str, importlib_metadata.EntryPoints]  # its name, its version and what it registers
# kind -> (entry-point group, the class in zoo_core that an entry must derive from, and whose `_kind` says so)
KINDS = {
    "recipe": ("recipes", "Recipe"),
    "model": ("models", "Model"),
    "dataset": ("datasets", "Dataset"),
    "optimizer": ("optimizers", "Optimizer"),
    "wrap-cell": ("wrap_cells", "WrapCell"),
    "schedule": ("schedules", "Schedule"),
    "callback": ("callbacks", "Callback"),
    "metric": ("metrics", "Metric"),
    "adapter": ("adapters", "Adapter"),
    "format": ("formats", "Format"),
    "kernel": ("kernels", "kernels.Group"),
}


@dataclass(frozen=True, order=True)
class Entry:
    """One registered name."""

    kind: str
    name: str
    package: str
    version: str
    target: str
    api: int = API

    @property
    def summary(self) -> str:
        module, _, attribute = self.target.partition(":")
        return summary_of(module.strip(), attribute.strip())

    def load(self) -> Any:
        if self.api != API:
            raise UserError(
                f"The {self.kind} '{self.name}' of the package {self.package} was built for version {self.api} of the "
                f"plugin API, and this zoo has version {API}. Upgrade {OUR_PACKAGE}, or downgrade {self.package}."
            )
        quiet_engine()
        try:
            with contextlib.redirect_stdout(sys.stderr):
                loaded = importlib_metadata.EntryPoint(self.name, self.target, "").load()
        except (Exception, SystemExit) as error:
            raise self._broken(f"failed to import ({type(error).__name__}: {error})") from error
        if not (isinstance(loaded, type) and getattr(loaded, "_kind", None) == self.kind):
            raise self._broken(f"is {self.target}, which is not a subclass of zoo_core.{KINDS[self.kind][1]}")
        if self.kind == "metric" and not isinstance(getattr(loaded, "greater_is_better", None), bool):
            raise self._broken("does not say whether more of it is better, in `greater_is_better`")
        return loaded

    def fault(self) -> str | None:
        """Says why the entry cannot be loaded, if it cannot."""
        try:
            self.load()
        except UserError as error:
            return str(error)
        return None

    def _broken(self, cause: str) -> UserError:
        return UserError(
            f"The {self.kind} '{self.name}' of the package {self.package} {cause}. "
            f"Upgrade or reinstall {self.package}, or tell its authors."
        )


def entries(kind: str | None = None) -> list[Entry]:
    """What is installed now, in an order that does not depend on the order of installation."""
    kinds = {KINDS[each][0]: each for each in ([kind] if kind else KINDS)}
    found: dict[tuple[str, str, str], Entry] = {}
    for package, version, points in _distributions():
        for point in points:
            group = _GROUP.fullmatch(point.group)
            if group and group[2] in kinds:
                entry = Entry(kinds[group[2]], point.name, package, version, point.value, int(group[1]))
                if entry.api == API or (entry.kind, entry.name, package) not in found:  # it may serve several
                    found[entry.kind, entry.name, package] = entry
    return sorted(found.values(), key=lambda entry: (list(KINDS).index(entry.kind), entry))


def working(kind: str) -> dict[Entry, Any]:
    """The class of each entry of a kind that can be imported."""
    return {entry: entry.load() for entry in entries(kind) if not entry.fault()}


def stray_entries() -> list[dict[str, str]]:
    """What is registered in a group under `zoo_core.` that this zoo does not know, and so would never be found."""
    known = [f"zoo_core.v{API}.{group}" for group, _ in KINDS.values()]
    return [
        {
            "kind": point.group,
            "name": point.name,
            "package": package,
            "error": f"The package {package} registers '{point.name}' in the group {point.group}, which this zoo does "
            f"not know.{suggest(point.group, known)} Mend the package's entry points, or upgrade {OUR_PACKAGE}.",
        }
        for package, _, points in sorted(_distributions(), key=lambda distribution: distribution[0])
        for point in points
        if point.group.startswith("zoo_core.") and _GROUP.sub(rf"zoo_core.v{API}.\2", point.group) not in known
    ]


def _distributions() -> Sequence[_Distribution]:
    """Lists the packages that register something. Installing one changes the time of a folder on the path."""
    return _distributions_on(tuple((Path(place).absolute(), _changed_at(place)) for place in sys.path))


def _changed_at(place: str) -> int | None:
    with contextlib.suppress(OSError):
        return Path(place).stat().st_mtime_ns
    return None


@lru_cache(maxsize=1)
def _distributions_on(path: object) -> Sequence[_Distribution]:
    """Reads the packages one by one, so that a package with damaged metadata hides no other."""
    found: dict[str, _Distribution] = {}
    for distribution in importlib_metadata.distributions():
        if "zoo_core." not in (distribution.read_text("entry_points.txt") or ""):
            continue
        try:
            package, points = _canonical(distribution.name), distribution.entry_points
        except (TypeError, ValueError, KeyError):
            say(f"The metadata of a plugin in {distribution.locate_file('')} is damaged. Reinstall it.", once=True)
            continue
        if package not in found:  # the first on the path is the one that Python imports
            found[package] = package, distribution.version, points
    return list(found.values())


def find(kind: str, name: str, prefer: Sequence[str] = ()) -> Entry:
    """The entry for `name` or `package:name`. Only the packages in `prefer` may settle a clash."""
    package, _, bare_name = name.rpartition(":")
    installed = entries(kind)
    matches = [entry for entry in installed if entry.name == bare_name and _canonical(package) in ("", entry.package)]
    matches = [entry for entry in matches if entry.api == API] or matches
    for preferred in prefer:
        matches = [entry for entry in matches if entry.package == preferred] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = " or ".join(f"{entry.package}:{bare_name}" for entry in matches)
        raise UserError(f"More than one package registers the {kind} '{bare_name}'. Choose one by writing {choices}.")
    names = sorted({entry.name for entry in installed})
    if of_package := [entry.name for entry in installed if entry.package == _canonical(package)]:
        raise UserError(
            f"The installed package {package} has no {kind} '{bare_name}'.{suggest(bare_name, of_package)} "
            "If a run needs it, install the version that the run was trained with, which `zoo show RUN` names."
        )
    if package:
        raise UserError(
            f"The {kind} '{bare_name}' of the package {package} is not installed. Get that package from its authors, "
            "or from whoever gave you the run. One of that name on a public index may be a stranger's."
        )
    raise UserError(
        f"No installed package provides the {kind} '{name}'.{suggest(name, names)} Installed: {', '.join(names)}. "
        "If it comes from a plugin, install that plugin in the same environment as zoo."
    )


def bare(name: str) -> str:
    """Returns a name without the `package:` that may stand before it."""
    return name.rpartition(":")[2]


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
