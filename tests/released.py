"""Compares what the released manual shows with the working tree.

Each comparison yields a `Break` for something that the manual shows and that no longer works. `unexcused` keeps those
that CHANGELOG.md has no upgrade step for.
"""

import ast
import dataclasses
import importlib
import re
import tomllib
from functools import cache
from typing import NamedTuple
from unittest.mock import MagicMock

import griffe

from helpers import ROOT
from zoo_core.api.callback import options_of
from zoo_core.cli.parser import new_parser
from zoo_core.cli.showing import describe
from zoo_core.config import registry

COMMIT = "7f57873"
"""The last release."""

KINDS_BY_HEADING = {
    "Models": "model",
    "Data sets": "dataset",
    "Optimizers": "optimizer",
    "Schedules": "schedule",
    "Wrap-cells": "wrap-cell",
    "Callbacks": "callback",
    "Metrics": "metric",
    "Adapters": "adapter",
}


class Break(NamedTuple):
    name: str
    """What an upgrade step must put in backticks."""
    reason: str


def unexcused(breaks, changelog):
    """One line for each break that the changelog does not name. A Python name may have its package before it."""
    prose = re.sub(r"```.*?```", "", changelog, flags=re.DOTALL)
    spans = {" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)}
    named = spans | {re.sub(r"^zoo_\w+\.|\(.*\)$", "", span) for span in spans}
    return sorted({f"`{name}`: {reason}" for name, reason in breaks if name not in named})


def pages(release):
    """The text of each page for users, but for the listings in docs/api."""
    paths = [release / "README.md", *release.glob("docs/*.md"), *release.glob("docs/tutorials/*.md")]
    return {
        path.relative_to(release).as_posix(): path.read_text("utf-8")
        for path in sorted(paths)
        if path.name != "contributing.md"
    }


def python_names(release, tree=ROOT):
    """The names and members that docs/api lists, with their arguments."""
    old_packages, new_packages = _packages(release), _packages(tree)
    for page in sorted(release.glob("docs/api/*.md")):
        for name, text in _sections(page.read_text("utf-8")):
            module = name.rpartition(".")[0]
            if module and _exported(new_packages, page.stem, module) is None:
                continue  # the module's own section reports it
            old, new = (_exported(packages, page.stem, name) for packages in (old_packages, new_packages))
            if new is None:
                yield Break(name, f"{page.stem} no longer exports it")
            elif old.is_class and new.is_class:
                yield from _class_breaks(name, text, old, new)
            elif not (old.is_module and new.is_module):
                yield from _signature_breaks(name, old, new)


def _packages(tree):
    loader = griffe.GriffeLoader(search_paths=[tree, tree / "plugins"], allow_inspection=False)
    for file in [*tree.glob("zoo_*/__init__.py"), *tree.glob("plugins/zoo_*/__init__.py")]:
        loader.load(file.parent.name, try_relative_path=False)
    return loader.modules_collection


def _exported(packages, package, name):
    """What `package.name` stands for, or None unless each step of the way is in an `__all__`."""
    found = packages.members.get(package)
    for step in name.split("."):
        if found is None or step not in map(str, found.exports or ()):
            return None
        found = _target(found.members.get(step, griffe.Attribute(step)))  # griffe does not see `A, B = 1, 2`
    return found


def _target(member):
    return member.final_target if member.is_alias else member


def _class_breaks(name, text, old, new):
    stub = ast.parse(re.search(r"```py\n(.*?)```", text, re.DOTALL)[1]).body[0]
    if {base.id for base in stub.bases} - _ancestors(new):
        yield Break(name, f"it no longer derives from {stub.bases[0].id}")
    if "__init__" in old.all_members and "the constructor is private" not in text:
        if "__init__" in new.all_members:
            yield from _signature_breaks(name, old.all_members["__init__"], new.all_members["__init__"])
        else:
            yield Break(name, "its constructor is gone")
    yield from _member_breaks(name, stub, old, new)
    # The type of an attribute may have no public name, and is then listed under the attribute.
    for attribute, code in re.findall(r"`\w+\.(\w+)` has these members:\n\n```py\n(.*?)```", text, re.DOTALL):
        if attribute in new.all_members:
            stub = ast.parse(code).body[0]
            yield from _member_breaks(f"{name}.{attribute}", stub, _type_of(old, attribute), _type_of(new, attribute))


def _ancestors(kind):
    """The names of its bases, among them those of other libraries, which griffe has not loaded."""
    return {str(base).rpartition(".")[2] for each in (kind, *kind.mro()) for base in each.bases}


def _type_of(kind, attribute):
    return _target(kind.modules_collection[kind.all_members[attribute].annotation.canonical_path])


def _member_breaks(name, stub, old, new):
    for node in stub.body:
        match node:
            case ast.FunctionDef(name="__init__"):
                pass
            case ast.FunctionDef(name=member) | ast.AnnAssign(ast.Name(member)) | ast.Expr(ast.Name(member)):
                if member in new.all_members:
                    yield from _signature_breaks(f"{name}.{member}", old.all_members[member], new.all_members[member])
                else:
                    yield Break(f"{name}.{member}", "it is gone")


def _signature_breaks(name, old, new):
    """griffe compares modules, so each side becomes the only member of one."""
    before, after = griffe.Module("before"), griffe.Module("after")
    for module, member in ((before, old), (after, new)):
        module.members["shown"] = griffe.Alias("shown", _target(member), parent=module)
        module.members["shown"].public = True
    for breakage in griffe.find_breaking_changes(before, after):
        values = [value for value in (breakage.old_value, breakage.new_value) if value is not None]
        arguments = [value for value in values if isinstance(value, griffe.Parameter)]
        is_default = breakage.kind is griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT
        if is_default and any(isinstance(argument.default, griffe.ExprName) for argument in arguments):
            continue  # a private constant may be renamed
        yield Break(name, breakage.kind.value.lower() + (f" ({arguments[0].name})" if arguments else ""))


def python_examples(release):
    """The names that the examples import from zoo's packages, or reach through what they import."""
    for page, text in pages(release).items():
        for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            for path in _paths_used(ast.parse(code)):
                package, *steps = path.split(".")
                found = importlib.import_module(package)
                for count, step in enumerate(steps, 1):
                    if not hasattr(found, step):
                        yield Break(".".join(steps[:count]), f"an example in {page} uses it")
                        break
                    found = getattr(found, step)


def _paths_used(example):
    imported = {"zoo_core": "zoo_core"}
    for node in ast.walk(example):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("zoo_"):
            imported |= {alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    yield from imported.values()
    for node in ast.walk(example):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", ast.unparse(node)):
            first, _, rest = ast.unparse(node).partition(".")
            if first in imported:
                yield f"{imported[first]}.{rest}"


def commands(release):
    """The commands, their flags, and the choices of each argument."""
    parsers = {f"zoo {name}": parser for name, parser in new_parser()[1].items()}
    for command, text in _sections(pages(release)["docs/commands.md"]):
        if command not in parsers:
            yield Break(command, "the command is gone")
            continue
        actions = parsers[command]._actions
        flags = {flag: action for action in actions for flag in action.option_strings}
        positional = next((action for action in actions if not action.option_strings), None)
        for argument in [*_first_column(text), "--json", "--debug"]:
            flag, value = re.fullmatch(r"(--\S+)? ?(.*)", argument).groups()
            action = flags.get(flag) if flag else positional
            name = f"{command} {flag}" if flag else command
            if action is None:
                yield Break(name, "it is gone" if flag else f"it no longer takes {value}")
            elif action.choices and r"\|" in value:
                for choice in set(value.split(r"\|")) - set(action.choices):
                    yield Break(f"{name} {choice}", "the choice is gone")


def options(release):
    """The keys that `--set` takes, for each part that had them."""
    for heading, text in _sections(pages(release)["docs/options.md"]):
        if heading in KINDS_BY_HEADING:
            fields = {entry.name: _fields(entry) for entry in _built_in(KINDS_BY_HEADING[heading])}
        else:
            section = "recipe." if heading == "Recipes" else f"{heading}."
            fields = {
                name: {key.removeprefix(section) for key in keys if key.startswith(section)}
                for name, keys in _keys_by_recipe().items()
            }
        for users, table in re.findall(r"(?:^For (.*):\n\n)?^\| Key .*\n((?:\|.*\n?)+)", text, re.MULTILINE):
            parts = re.findall(r"`(.+?)`", users) or [name for name in _first_column(text) if "." not in name]
            for key in _first_column(table):
                # A part that is gone is reported with the registered names.
                lacking = [part for part in parts or fields if part in fields and _last(key) not in fields[part]]
                if lacking:
                    yield Break(key, f"it is no longer an option of {', '.join(lacking)}")


@cache
def _keys_by_recipe():
    return {entry.name: set(describe(entry.name, None, {})["options"]) for entry in _built_in("recipe")}


def _built_in(kind):
    return [entry for entry in registry.entries(kind) if entry.package == registry.OUR_PACKAGE]


def _fields(entry):
    kind = options_of(entry.load()) if entry.kind == "callback" else entry.load()
    return {field.name for field in dataclasses.fields(kind)}


def _last(key):
    return key.rpartition(".")[2]


def registered_names(release, tree=ROOT):
    """The entry-point groups, the names in them that the manual mentions, and the recipes' presets."""
    manual = pages(release)
    mentioned = set(re.findall(r"`([\w.-]+)`", "\n".join(manual.values())))
    groups = {f"zoo_core.v{registry.API}.{group}" for group, _ in registry.KINDS.values()}
    old, new = (
        tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["entry-points"]
        for root in (release, tree)
    )
    for group, names in old.items():
        if group not in groups:
            yield Break(group, "zoo no longer reads this group")
        for name in (mentioned & names.keys()) - new.get(group, {}).keys():
            yield Break(name, f"it is no longer among the {_last(group)}")
    presets = {entry.name: entry.load().presets for entry in _built_in("recipe")}
    for recipe, text in _sections(manual["docs/recipes.md"]):
        if recipe in presets:
            for preset in set(re.findall(r"`(.+?)`", re.search(r"\| Presets .*", text)[0])) - presets[recipe].keys():
                yield Break(f"{recipe} --preset {preset}", "the preset is gone")


def routes(release):
    from zoo_core.serving.access import Access
    from zoo_core.serving.app import new_app

    app = new_app(MagicMock(), Access())
    served = {f"{method.upper()} {path}" for path, methods in app.openapi()["paths"].items() for method in methods}
    served.add(f"GET {app.openapi_url}")
    for route in re.findall(r"`((?:GET|POST) /\S*)`", pages(release)["docs/serving.md"]):
        if route not in served:
            yield Break(route, "the route is gone")


def _sections(page):
    """The heading and the text of each section of the second level."""
    _, *pieces = re.split(r"^## (.*)\n", page, flags=re.MULTILINE)
    return zip(pieces[::2], pieces[1::2], strict=True)


def _first_column(text):
    return re.findall(r"^\| `([^`]+)` \|", text, re.MULTILINE)
