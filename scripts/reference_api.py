"""The pages of the API reference, from the packages' `__all__`, signatures and docstrings."""

import ast
import importlib
import inspect
import textwrap
import tomllib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from zoo_core.api.config import Config
from zoo_core.data.splits import Split

ROOT = Path(__file__).resolve().parents[1]
INDEX = """# Python API

These names are the whole public interface, and the modules inside the packages are private. Each name links to its
signature and its docstring. [Predicting](predicting.md#from-python) shows how to use zoo from Python, and
[Plugins](plugins.md) shows how to extend it."""
MADE_BY_ZOO = ("CheckReport", "Result", "Row", "Rows", "Setup", "Splits", "TrainState", "TrainedModel", "Weights")
# These types have no public name, but a plugin gets them from zoo and may use these members.
HANDED = {
    "Setup.config": (Config, {"name", "preset", "value", "recipe", "train", "data", "model", "optimizer", "schedule"}),
    "Splits.train": (Split, {"name", "files", "origin", "chunks", "among"}),
}
_SPECIAL = ("__init__", "__call__", "__iter__", "__len__", "__getitem__", "__contains__")
_SHOWN_DECORATORS = ("property", "cached_property", "classmethod", "staticmethod", "abstractmethod", "contextmanager")


def packages() -> list[ModuleType]:
    names = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["root_packages"]
    return [package for package in map(importlib.import_module, names) if getattr(package, "__all__", ())]


def pages() -> dict[str, str]:
    public = {id(value) for package in packages() for _, value in names_of(package)}
    index, found = [INDEX], {}
    for package in packages():
        page, names = f"api/{package.__name__}.md", list(names_of(package))
        rows = [f"| [`{name}`]({page}#{name.lower().replace('.', '')}) | {_summary(own)} |" for name, own in names]
        index += [f"## {package.__name__}", "\n".join(["| Name | Summary |", "| --- | --- |", *rows])]
        sections = [f"# {package.__name__}", inspect.getdoc(package) or ""]
        for name, value in names:
            sections += [f"## {name}", *_section(value, public)]
            for handed, (kind, members) in HANDED.items():
                if handed.startswith(f"{name}."):
                    lines = (text for own, text in _members(kind, public).items() if own in members)
                    sections += [f"`{handed}` has these members:", _code(_stub(f"class {kind.__name__}:", lines))]
        found[page] = "\n\n".join(sections)
    return {"api.md": "\n\n".join(index)} | found


def names_of(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        yield name, inspect.unwrap(getattr(value, "fn", value))  # `fn` is the function behind an ops.constexpr
        if inspect.ismodule(value):
            yield from ((f"{name}.{own}", inner) for own, inner in names_of(value))


def _summary(value: Any) -> str:
    if not (inspect.ismodule(value) or callable(value)):
        return f"`{value!r}`"
    first = " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())
    return first.partition(". ")[0].removesuffix(".").replace("|", r"\|")


def _section(value: Any, public: set[int]) -> list[str]:
    if inspect.ismodule(value) or not callable(value):
        return [inspect.getdoc(value) or "" if inspect.ismodule(value) else f"The constant {_summary(value)}."]
    source, node = _parsed(value)
    if not inspect.isclass(value):
        return [_code(_signature(source, node).removesuffix(":")), ast.get_docstring(node) or ""]
    bases = [base for base in value.__mro__[1:] if id(base) in public or base.__name__ in ("Cell", "Exception")][:1]
    members = _members(value, public)
    if value.__name__ in MADE_BY_ZOO:
        members.pop("__init__", None)
    header = f"class {value.__name__}{f'({bases[0].__name__})' if bases else ''}:"
    note = ["zoo makes these for you, so the constructor is private."] if value.__name__ in MADE_BY_ZOO else []
    return [ast.get_docstring(node) or "", *note, _code(_stub(header, iter(members.values())))]


def _members(kind: type, public: set[int]) -> dict[str, str]:
    """Its own, and those of private bases. What a public base declares is shown only there."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("zoo_")]
    inherited = {parent for base in ours[1:] if id(base) in public for parent in base.__mro__}
    shown = {name for base in inherited for name in (*vars(base), *inspect.get_annotations(base))} - {"__init__"}
    found: dict[str, str] = {}
    for base in reversed([base for base in ours if base not in inherited]):
        source, node = _parsed(base)
        for name, text, doc in _declarations(source, node.body):
            if (name in _SPECIAL or name[0] != "_") and (doc or name not in shown):
                found[name] = text + doc
    return found


def _declarations(source: str, body: list[ast.stmt]) -> Iterator[tuple[str, str, str]]:
    """The name, the text and the docstring of each field, documented attribute and method."""
    for node, below in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.FunctionDef():
                doc = _docstring(node.body[0], "    ")
                yield node.name, _signature(source, node) + ("" if doc else " ..."), doc
                if node.name == "__init__":
                    yield from (each for each in _declarations(source, node.body) if each[2])
            case ast.AnnAssign(target=ast.Name(id=name) | ast.Attribute(attr=name)):
                default = ast.unparse(node.value) if node.value and isinstance(node.target, ast.Name) else ""
                default = f" = {default if len(default) < 50 else '...'}" if default else ""
                yield name, f"{name}: {ast.unparse(node.annotation)}{default}", _docstring(below, "")
            case ast.Assign(targets=[ast.Attribute(attr=name)]):
                yield name, name, _docstring(below, "")


def _docstring(node: ast.stmt | None, indent: str) -> str:
    match node:
        case ast.Expr(value=ast.Constant(value=str(doc))):
            doc = inspect.cleandoc(doc)
            return "\n" + textwrap.indent('"""' + doc + ('\n"""' if "\n" in doc else '"""'), indent)
    return ""


def _parsed(value: Any) -> tuple[str, Any]:
    source = textwrap.dedent(inspect.getsource(value))
    return source, ast.parse(source).body[0]


def _signature(source: str, node: ast.FunctionDef) -> str:
    decorators = [f"@{name}\n" for name in map(ast.unparse, node.decorator_list) if name in _SHOWN_DECORATORS]
    lines = source.splitlines()[node.lineno - 1 : node.body[0].lineno - 1]
    code = [line.partition("  # ")[0] for line in lines if not line.lstrip().startswith("#")]
    return "".join(decorators).replace("cached_", "") + textwrap.dedent("\n".join(code)).rstrip()


def _stub(header: str, members: Iterator[str]) -> str:
    body = "\n".join(members)
    return f"{header}\n{textwrap.indent(body, '    ')}" if body else f"{header} ..."


def _code(text: str) -> str:
    return f"```py\n{text}\n```"
