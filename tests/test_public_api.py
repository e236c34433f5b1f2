"""The names that plugins may use. tests/test_released_manual.py compares them with the last release's."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

from helpers import EXTERNAL
from reference_api import names_of, packages

PACKAGES = [package.__name__ for package in packages()]


def unannotated(tree):
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        arguments = [node for node in ast.walk(function.args) if isinstance(node, ast.arg)]
        if not function.returns or any(not each.annotation and each.arg not in ("self", "cls") for each in arguments):
            yield function.name


def test_a_missing_annotation_is_found():
    source = "def a(x: int) -> int: ...\ndef b(x) -> int: ...\nclass C:\n    def d(self): ..."
    assert list(unannotated(ast.parse(source))) == ["b", "d"]


@pytest.mark.parametrize("package", PACKAGES)
def test_each_public_name_is_typed_and_documented(package):
    module = importlib.import_module(package)
    assert Path(module.__file__).with_name("py.typed").exists()
    named = [(name, value) for name, value in names_of(module) if callable(value)]
    trees = {name: ast.parse(inspect.getsource(value)).body[0] for name, value in named}
    assert [name for name, node in trees.items() if not ast.get_docstring(node)] == []
    assert [f"{name}: {gap}" for name, node in trees.items() for gap in unannotated(node)] == []


@pytest.mark.parametrize("folder", EXTERNAL, ids=lambda folder: folder.name)
def test_the_outside_packages_import_only_public_names(folder):
    package = folder.name.replace("-", "_")
    used = {
        (node.module, alias.name) if isinstance(node, ast.ImportFrom) else (alias.name, "")
        for file in (folder / package).glob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom | ast.Import)
        for alias in node.names
    }
    ours = {(module, name) for module, name in used if module.startswith("zoo_") and not module.startswith(package)}
    public = {f"{module.__name__}.{name}" for module in packages() for name in module.__all__}
    assert ours and {f"{module}.{name}" for module, name in ours} <= public
