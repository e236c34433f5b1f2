"""Reads a docstring from source, so that listing plugins imports none of them."""

import ast
import importlib.util
from functools import lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path

_MAX_REEXPORTS = 5


def summary_of(module: str, attribute: str) -> str:
    """The first line of the docstring of `module:attribute`, or nothing if the source does not show it."""
    for _ in range(_MAX_REEXPORTS):
        source = _source_file(module)
        if source is None:
            break
        try:
            body = _parsed(source.read_bytes())
        except (OSError, SyntaxError, ValueError):
            break
        for node in body:
            if isinstance(node, ast.ClassDef) and node.name == attribute:
                return (ast.get_docstring(node) or "").partition("\n")[0]
        package = module if source.name == "__init__.py" else module.rpartition(".")[0]
        origin = _imported_from(body, attribute, package)
        if origin is None:
            break
        module, attribute = origin
    return ""


@lru_cache(maxsize=8)
def _parsed(source: bytes) -> list[ast.stmt]:
    """Many entries share a module."""
    return ast.parse(source).body


def _imported_from(body: list[ast.stmt], name: str, package: str) -> tuple[str, str] | None:
    for node in body:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    try:
                        return importlib.util.resolve_name("." * node.level + (node.module or ""), package), alias.name
                    except ImportError:
                        return None
    return None


def _source_file(module: str) -> Path | None:
    # find_spec imports the parents of a dotted name, so it is asked for the top package only.
    top, *inner = module.split(".")
    try:
        spec: ModuleSpec | None = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if not inner:
        return Path(spec.origin) if spec.origin else None
    for folder in spec.submodule_search_locations or ():
        base = Path(folder, *inner)
        for candidate in (base.with_suffix(".py"), base / "__init__.py"):
            if candidate.is_file():
                return candidate
    return None
