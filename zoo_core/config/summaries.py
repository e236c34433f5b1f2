"""Reads a docstring from source, so that listing plugins imports none of them."""

import ast
import importlib.util
import inspect
import io
import re
import tokenize
from importlib.machinery import ModuleSpec
from itertools import dropwhile
from pathlib import Path

_MAX_REEXPORTS = 5
_LAYOUT = (tokenize.NEWLINE, tokenize.NL, tokenize.INDENT, tokenize.COMMENT)


def summary_of(module: str, attribute: str) -> str:
    """The first line of the docstring of `module:attribute`, or nothing if the source does not show it."""
    for _ in range(_MAX_REEXPORTS):
        source = _source_file(module)
        if source is None:
            break
        try:
            text = importlib.util.decode_source(source.read_bytes())
            if definition := re.search(rf"^class {re.escape(attribute)}\b", text, re.MULTILINE):
                return _docstring(text[definition.start() :]).partition("\n")[0]
            body = ast.parse(text).body
        except (OSError, SyntaxError, ValueError, tokenize.TokenError):
            break
        package = module if source.name == "__init__.py" else module.rpartition(".")[0]
        origin = _imported_from(body, attribute, package)
        if origin is None:
            break
        module, attribute = origin
    return ""


def _docstring(definition: str) -> str:
    """Reads only the start of a class, since parsing whole files would take a third of `zoo list`'s time."""
    tokens = tokenize.generate_tokens(io.StringIO(definition).readline)
    body = dropwhile(lambda token: token.type != tokenize.NEWLINE, tokens)
    first = next((token for token in body if token.type not in _LAYOUT), None)
    return inspect.cleandoc(str(ast.literal_eval(first.string))) if first and first.type == tokenize.STRING else ""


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
