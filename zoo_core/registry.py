"""Finds recipes and their parts through entry points. Nothing is imported until its name is asked for."""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import importlib_metadata

import zoo_core
from zoo_core.console import say
from zoo_core.errors import UserError, suggest
from zoo_core.quiet import quiet_engine
from zoo_core.summaries import summary_of

OUR_PACKAGE = "mindzoo"
API = 1
_GROUP = re.compile(r"zoo_core\.v(\d+)\.(\w+)")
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
        base = getattr(zoo_core, KINDS[self.kind][1])
        try:
            with contextlib.redirect_stdout(sys.stderr):
                loaded = importlib_metadata.EntryPoint(self.name, self.target, "").load()
        except (Exception, SystemExit) as error:
            raise self._broken(f"failed to import ({type(error).__name__}: {error})") from error
        if not (isinstance(loaded, type) and issubclass(loaded, base)):
            raise self._broken(f"is {self.target}, which is not a subclass of zoo_core.{base.__name__}")
        return loaded

    def fault(self) -> str | None:
        """Why it cannot be loaded, if it cannot."""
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


def _distributions() -> Iterator[tuple[str, str, importlib_metadata.EntryPoints]]:
    """Those that register something. One by one, so that a package with damaged metadata hides no other."""
    seen = set()
    for distribution in importlib_metadata.distributions():
        if "zoo_core.v" not in (distribution.read_text("entry_points.txt") or ""):
            continue
        try:
            package, points = _canonical(distribution.name), distribution.entry_points
        except (TypeError, ValueError, KeyError):
            say(f"The metadata of a plugin in {distribution.locate_file('')} is damaged. Reinstall it.", once=True)
            continue
        if package not in seen:  # the first on the path is the one that Python imports
            seen.add(package)
            yield package, distribution.version, points


def find(kind: str, name: str, prefer: Sequence[str] = ()) -> Entry:
    """The entry for `name` or `package:name`. Only the packages in `prefer` may settle a clash."""
    package, _, own = name.rpartition(":")
    installed = entries(kind)
    matches = [entry for entry in installed if entry.name == own and _canonical(package) in ("", entry.package)]
    matches = [entry for entry in matches if entry.api == API] or matches
    for preferred in prefer:
        matches = [entry for entry in matches if entry.package == preferred] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = " or ".join(f"{entry.package}:{own}" for entry in matches)
        raise UserError(f"More than one package registers the {kind} '{own}'. Choose one by writing {choices}.")
    names = sorted({entry.name for entry in installed})
    if package:
        raise UserError(f"The {kind} '{own}' of the package {package} is not installed. Run: pip install {package}")
    raise UserError(
        f"No installed package provides the {kind} '{name}'.{suggest(name, names)} Installed: {', '.join(names)}. "
        "If it comes from a plugin, install that plugin in the same environment as zoo."
    )


def bare(name: str) -> str:
    """Without the `package:` that may stand before it."""
    return name.rpartition(":")[2]


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
