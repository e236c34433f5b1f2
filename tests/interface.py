"""What programs may rely on: public names with their arguments, flags, registered parts and their options.

Before a release, `python tests/interface.py` adds what is new to fixtures/interface.txt. It never removes anything.
"""

import dataclasses
import importlib
import inspect
from types import FunctionType, MethodType

from helpers import FIXTURES
from zoo_core import registry
from zoo_core.cli.parser import new_parser
from zoo_core.schedules import SCHEDULES
from zoo_core.settings import ExportOptions, TrainOptions

PACKAGES = ("zoo_core", "zoo_models", "zoo_datasets", "zoo_arrays", "zoo_elmo")
MADE_BY_ZOO = ("CheckReport", "Result", "Row", "Rows", "Setup", "Splits", "TrainState", "TrainedModel", "Weights")
RELEASED = FIXTURES / "interface.txt"


def released():
    return {name: set(facts) for name, *facts in map(str.split, RELEASED.read_text().splitlines())}


def current():
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            found |= _described(f"{package.__name__}.{name}", getattr(package, name))
    for name, command in new_parser()[1].items():
        found[f"command:{name}"] = {flag for action in command._actions for flag in action.option_strings}
    sections = {f"schedule:{name}": kind for name, kind in SCHEDULES.items()}
    for name, kind in (sections | {"section:train": TrainOptions, "section:export": ExportOptions}).items():
        found[name] = _fields(kind)
    for entry in registry.entries():
        if entry.package == registry.OUR_PACKAGE:
            presets = {f"preset:{name}" for name in getattr(entry.load(), "presets", ())}
            found[f"{entry.kind}:{entry.name}"] = _fields(entry.load()) | presets
    return found


def _fields(kind):
    return {field.name for field in dataclasses.fields(kind)}


def _described(name, value):
    if inspect.ismodule(value):
        return {f"{name}.{own}": _arguments(getattr(value, own)) for own in value.__all__}
    if not inspect.isclass(value):
        return {name: _arguments(value)}
    ours = [base for base in value.__mro__ if base.__module__.startswith("zoo_")]
    members = {own for base in ours for own in (*vars(base), *inspect.get_annotations(base)) if own[0] != "_"}
    methods = {own for own in members if isinstance(getattr(value, own, None), FunctionType | MethodType)}
    builds = value.__name__ not in MADE_BY_ZOO and any({"__init__", "_fields"} & vars(base).keys() for base in ours)
    found = {
        name: {f".{own}" for own in members - methods}
        | (_arguments(vars(value).get("__init__", value)) if builds else set())
    }
    return found | {f"{name}.{own}": _arguments(getattr(value, own)) for own in methods}


def _arguments(function):
    """A further optional argument only adds to these. One that is moved, renamed or newly required changes one."""
    own = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [e.name for e in own if e.default is e.empty and e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD)]
    places = {f"{'' if each.kind is each.KEYWORD_ONLY else place}={each.name}" for place, each in enumerate(own)}
    return places | {f"needs({','.join(required)})"}


if __name__ == "__main__":
    old, new = released(), current()
    lines = (" ".join([name, *sorted(old.get(name, set()) | new.get(name, set()))]) for name in sorted(old | new))
    RELEASED.write_text("".join(f"{line}\n" for line in lines))
