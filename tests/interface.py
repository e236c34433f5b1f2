"""What programs may rely on: public names with their arguments, flags, routes, and registered parts with their options.

Before a release, `PYTHONPATH=scripts python tests/interface.py` adds what is new to fixtures/interface.txt. It never
removes anything.
"""

import ast
import dataclasses
import importlib
import inspect
import textwrap
from types import FunctionType, MethodType
from unittest.mock import MagicMock

from helpers import FIXTURES
from reference_api import HANDED, MADE_BY_ZOO, packages
from zoo_core.api.callback import options_of
from zoo_core.cli.parser import new_parser
from zoo_core.config import registry
from zoo_core.config.settings import ExportOptions, TrainOptions
from zoo_core.serving.access import Access
from zoo_core.serving.app import new_app

PACKAGES = [package.__name__ for package in packages()]
RELEASED = FIXTURES / "interface.txt"


def released():
    """A name has a further line for each release that added to it."""
    found = {}
    for name, *facts in map(str.split, RELEASED.read_text().splitlines()):
        found.setdefault(name, set()).update(facts)
    return found


def current():
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            found |= _described(f"{package.__name__}.{name}", getattr(package, name))
    for name, (kind, documented) in HANDED.items():
        found[f"handed:{name}"] = {f".{own}" for own in documented & _members(kind)}
    for name, command in new_parser()[1].items():
        found[f"command:{name}"] = {flag for action in command._actions for flag in action.option_strings}
    for name, kind in {"section:train": TrainOptions, "section:export": ExportOptions}.items():
        found[name] = _fields(kind)
    found["groups"] = {f"zoo_core.v1.{group}" for group, _ in registry.KINDS.values()}
    for path, methods in new_app(MagicMock(), Access()).openapi()["paths"].items():
        found[f"route:{path}"] = set(methods)
    for entry in registry.entries():
        if entry.package == registry.OUR_PACKAGE:
            presets = {f"preset:{name}" for name in getattr(entry.load(), "presets", ())}
            options = options_of(entry.load()) if entry.kind == "callback" else entry.load()
            found[f"{entry.kind}:{entry.name}"] = _fields(options) | presets
    return found


def _fields(kind):
    return {field.name for field in dataclasses.fields(kind)}


def _described(name, value):
    if inspect.ismodule(value):
        return {k: v for own in value.__all__ for k, v in _described(f"{name}.{own}", getattr(value, own)).items()}
    if not inspect.isclass(value):
        return {name: _arguments(value)}
    ours = [base for base in value.__mro__ if base.__module__.startswith("zoo_")]
    members = _members(value)
    methods = {own for own in members if isinstance(getattr(value, own, None), FunctionType | MethodType)}
    builds = value.__name__ not in MADE_BY_ZOO and any({"__init__", "_fields"} & vars(base).keys() for base in ours)
    found = {
        name: {f".{own}" for own in members - methods}
        | (_arguments(vars(value).get("__init__", value)) if builds else set())
    }
    return found | {f"{name}.{own}": _arguments(getattr(value, own)) for own in methods}


def _members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("zoo_")]
    names = {own for base in ours for own in (*vars(base), *inspect.get_annotations(base), *_assigned(base))}
    return {name for name in names if name[0] != "_"}


def _assigned(kind):
    """The attributes that its methods give an instance. Those of a cell are its workings, unless it documents them."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    stored = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    names = {node.attr for node in stored if getattr(node.value, "id", "") == "self"}
    if hasattr(kind, "construct"):
        return {name for name in names if name in ("weight", "bias", "width") or f"`{name}`" in (kind.__doc__ or "")}
    return names


def _arguments(function):
    """A further optional argument only adds to these. One that is moved, renamed or newly required changes one."""
    if not callable(function):
        return set()
    own = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [e.name for e in own if e.default is e.empty and e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD)]
    places = {f"{'' if each.kind is each.KEYWORD_ONLY else place}={each.name}" for place, each in enumerate(own)}
    return places | {f"needs({','.join(required)})"}


if __name__ == "__main__":
    old = released()
    added = {name: facts - old.get(name, set()) for name, facts in sorted(current().items())}
    with RELEASED.open("a") as file:
        file.writelines(f"{' '.join([name, *sorted(new)])}\n" for name, new in added.items() if new or name not in old)
