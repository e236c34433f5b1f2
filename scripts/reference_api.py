"""Builds the pages of the API reference from the packages' `__all__`, signatures and docstrings."""

import ast
import importlib
import inspect
import re
import textwrap
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from zoo_core.api.config import Config
from zoo_core.data.splits import Split

ROOT = Path(__file__).resolve().parents[1]
# docs/api.md begins with this file, in which each `{package.name}` becomes a link to that name's section.
NAMES_BY_TASK = Path(__file__).with_name("reference_api.md")
MADE_BY_ZOO = (
    "CheckReport",
    "Result",
    "Row",
    "Rows",
    "Setup",
    "Splits",
    "TextStream",
    "TrainState",
    "TrainedModel",
    "Weights",
)
# Other modules of the class's own package use these members, so they have no underscore. They are not for plugins.
INTERNAL = {
    "ClassData": {"positive_last", "task_names"},
    "Columns": {
        "flag_columns",
        "label_among_features",
        "label_beside_texts",
        "of_table",
        "text_candidates",
        "usual_texts",
    },
    "Clicks": {"target_options"},
    "Dataset": {"may_vary"},
    "GenerativeAdapter": {"is_transposed", "their_name"},
    "Images": {"enlarges_first", "flag_names", "recognise_labels", "target_in", "white_for"},
    "LabelledData": {"amount_in"},
    "LabelledText": {"flag_names", "recognise_labels", "target_in"},
    "LongTexts": {"first_window"},
    "Outcomes": {"mean_loss"},
    "ParallelText": {"directed"},
    "Pretrained": {"has_sigmoid"},
    "RelativeBias": {"looking_back"},
    "Row": {"notation"},
    "Table": {"has_several_values", "separator_of", "target_options"},
    "TableData": {"notation"},
    "TextTask": {"remedy_for_unknown", "token_ids"},
    "TokenIds": {"of_record"},
    "Tokenizer": {"has_berts_words", "has_capitals", "with_case", "words_in"},
    "TwoClasses": {"as_columns", "for_training"},
}
# These types have no public name, but a plugin gets them from zoo and may use these members.
HANDED = {
    "Setup.config": (Config, {"name", "preset", "value", "recipe", "train", "data", "model", "optimizer", "schedule"}),
    "Splits.train": (Split, {"name", "files", "origin", "chunks", "among"}),
}
_SHOWN_SPECIAL_METHODS = ("__init__", "__call__", "__iter__", "__len__", "__getitem__", "__contains__")
_SHOWN_DECORATORS = ("property", "cached_property", "classmethod", "staticmethod", "abstractmethod", "contextmanager")


class Declaration(NamedTuple):
    """A field, an attribute or a method of a class, as the reference shows it."""

    name: str
    code: str
    docstring: str


def packages() -> list[ModuleType]:
    """Import the packages that have public names."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    modules = map(importlib.import_module, project["tool"]["importlinter"]["root_packages"])
    return [module for module in modules if getattr(module, "__all__", ())]


def pages() -> dict[str, str]:
    """Return the text of each page, by its path under docs/."""
    exports = {package: dict(names_of(package)) for package in packages()}
    public_ids = {id(value) for values in exports.values() for value in values.values()}
    texts = {"api.md": _index(exports)}
    for package, values in exports.items():
        texts[_page_of(package)] = _package_page(package, values, public_ids)
    return texts


def table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    """Format a Markdown table."""
    lines = (header, ("---",) * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def names_of(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yield the module's public names with their values, and those of the modules that it exports."""
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        yield name, inspect.unwrap(getattr(value, "fn", value))  # `fn` is the function behind an ops.constexpr
        if inspect.ismodule(value):
            for inner_name, inner_value in names_of(value):
                yield f"{name}.{inner_name}", inner_value


def _page_of(package: ModuleType) -> str:
    return f"api/{package.__name__}.md"


def _anchor(name: str) -> str:
    return "#" + name.lower().replace(".", "")


def _index(exports: Mapping[ModuleType, Mapping[str, Any]]) -> str:
    targets = {
        f"{package.__name__}.{name}": _page_of(package) + _anchor(name)
        for package, values in exports.items()
        for name in values
    }

    def link(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name not in targets:
            raise LookupError(f"{NAMES_BY_TASK} lists {name}, which is not a public name. Correct or remove it.")
        return f"[`{name}`]({targets[name]})"

    by_task = re.sub(r"\{(.*?)\}", link, NAMES_BY_TASK.read_text("utf-8"))
    rows = [(f"[`{package.__name__}`]({_page_of(package)})", _summary(package)) for package in exports]
    return by_task + "\n" + table(("Package", "Summary"), rows)


def _package_page(package: ModuleType, values: Mapping[str, Any], public_ids: set[int]) -> str:
    rows = [(f"[`{name}`]({_anchor(name)})", _summary(value)) for name, value in values.items()]
    blocks = [f"# {package.__name__}", inspect.getdoc(package) or "", table(("Name", "Summary"), rows)]
    for name, value in values.items():
        blocks += [f"## {name}", *_section(value, public_ids), *_private_types(name, public_ids)]
    return "\n\n".join(blocks)


def _summary(value: Any) -> str:
    """Return the first sentence of the docstring, or the value of a constant."""
    if not (inspect.ismodule(value) or callable(value)):
        return f"`{value!r}`"
    paragraph = (inspect.getdoc(value) or "").partition("\n\n")[0]
    return " ".join(paragraph.split()).partition(". ")[0].removesuffix(".")


def _section(value: Any, public_ids: set[int]) -> list[str]:
    if inspect.ismodule(value):
        return [inspect.getdoc(value) or ""]
    if inspect.isclass(value):
        return _class_section(value, public_ids)
    if callable(value):
        source, node = _parse(value)
        return [_code_block(_signature(source, node).removesuffix(":")), ast.get_docstring(node) or ""]
    return [f"This is the constant `{value!r}`."]


def _class_section(cls: type, public_ids: set[int]) -> list[str]:
    _, node = _parse(cls)
    blocks = [ast.get_docstring(node) or ""]
    members = _members(cls, public_ids)
    for name in INTERNAL.get(cls.__name__, ()):
        del members[name]
    if cls.__name__ in MADE_BY_ZOO:
        members.pop("__init__", None)
        blocks.append("zoo makes these for you, so the constructor is private.")
    bases = [base for base in cls.__mro__[1:] if id(base) in public_ids or base.__name__ in ("Cell", "Exception")]
    header = f"{cls.__name__}({bases[0].__name__})" if bases else cls.__name__
    return [*blocks, _class_stub(header, members.values())]


def _private_types(class_name: str, public_ids: set[int]) -> Iterator[str]:
    """Describe the attributes of a class whose types have no public name."""
    for attribute, (cls, usable) in HANDED.items():
        if attribute.startswith(f"{class_name}."):
            members = [code for name, code in _members(cls, public_ids).items() if name in usable]
            yield f"`{attribute}` has these members:"
            yield _class_stub(cls.__name__, members)


def _members(cls: type, public_ids: set[int]) -> dict[str, str]:
    """Return the code of each public member that the class or one of its private bases declares.

    What a public base declares is shown in the section of that base, unless this class documents it again.
    """
    zoo_classes = [base for base in cls.__mro__ if base.__module__.startswith("zoo_")]
    public_bases = [base for base in zoo_classes[1:] if id(base) in public_ids]
    classes_shown_elsewhere = {parent for base in public_bases for parent in base.__mro__}
    names_shown_elsewhere = set()
    for base in classes_shown_elsewhere:
        names_shown_elsewhere |= {*vars(base), *inspect.get_annotations(base)} - {"__init__"}

    members = {}
    for base in reversed(zoo_classes):
        if base in classes_shown_elsewhere:
            continue
        source, node = _parse(base)
        for name, code, docstring in _declarations(source, node.body):
            is_public = name in _SHOWN_SPECIAL_METHODS or not name.startswith("_")
            if is_public and (docstring or name not in names_shown_elsewhere):
                members[name] = code + docstring
    return members


def _declarations(source: str, body: list[ast.stmt]) -> Iterator[Declaration]:
    """Yield the fields and methods of a class body, and the attributes that its constructor documents."""
    for node, next_node in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.FunctionDef():
                docstring = _docstring(node.body[0], indent="    ")
                signature = _signature(source, node)
                yield Declaration(node.name, signature if docstring else f"{signature} ...", docstring)
                if node.name == "__init__":
                    yield from (attribute for attribute in _declarations(source, node.body) if attribute.docstring)
            case ast.AnnAssign(target=ast.Name(id=name) | ast.Attribute(attr=name)):
                code = f"{name}: {ast.unparse(node.annotation)}"
                if node.value and isinstance(node.target, ast.Name):
                    default = ast.unparse(node.value)
                    code += f" = {default}" if len(default) < 50 else " = ..."
                yield Declaration(name, code, _docstring(next_node))
            case ast.Assign(targets=[ast.Attribute(attr=name)]):
                yield Declaration(name, name, _docstring(next_node))


def _docstring(node: ast.stmt | None, indent: str = "") -> str:
    """Return a statement that is a docstring as code that begins on a new line, and any other as an empty string."""
    match node:
        case ast.Expr(value=ast.Constant(value=str(text))):
            text = inspect.cleandoc(text)
            if "\n" in text:
                text += "\n"
            return "\n" + textwrap.indent(f'"""{text}"""', indent)
    return ""


def _parse(value: Any) -> tuple[str, Any]:
    source = textwrap.dedent(inspect.getsource(value))
    return source, ast.parse(source).body[0]


def _signature(source: str, node: ast.FunctionDef) -> str:
    """Return the lines of a function up to its body, without comments."""
    decorators = [f"@{name}\n" for name in map(ast.unparse, node.decorator_list) if name in _SHOWN_DECORATORS]
    lines = source.splitlines()[node.lineno - 1 : node.body[0].lineno - 1]
    code = [line.partition("  # ")[0] for line in lines if not line.lstrip().startswith("#")]
    return "".join(decorators).replace("cached_", "") + textwrap.dedent("\n".join(code)).rstrip()


def _class_stub(header: str, members: Iterable[str]) -> str:
    body = textwrap.indent("\n".join(members), "    ")
    return _code_block(f"class {header}:\n{body}" if body else f"class {header}: ...")


def _code_block(code: str) -> str:
    return f"```py\n{code}\n```"
