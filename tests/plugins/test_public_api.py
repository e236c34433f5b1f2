"""The names that plugins may use. tests/test_promises.py holds that none of them goes."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import interface
from helpers import EXTERNAL, ROOT


@pytest.mark.parametrize("package", interface.PACKAGES)
def test_each_public_name_is_typed_and_documented(package):
    module, manual = importlib.import_module(package), (ROOT / "docs/api.md").read_text("utf-8")
    assert Path(module.__file__).with_name("py.typed").exists()
    assert [name for name in module.__all__ if f"`{name}" not in manual] == []
    sources = {name: ast.parse(inspect.getsource(getattr(module, name))) for name in module.__all__}
    own = {name: tree if inspect.ismodule(getattr(module, name)) else tree.body[0] for name, tree in sources.items()}
    assert [name for name, node in own.items() if not ast.get_docstring(node)] == []


@pytest.mark.parametrize("folder", EXTERNAL, ids=lambda folder: folder.name)
def test_the_outside_packages_import_only_public_names(folder):
    own = folder.name.replace("-", "_")
    used = {
        (node.module, alias.name) if isinstance(node, ast.ImportFrom) else (alias.name, "")
        for file in (folder / own).glob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom | ast.Import)
        for alias in node.names
    }
    ours = {(module, name) for module, name in used if module.startswith("zoo_") and not module.startswith(own)}
    public = {f"{own}.{name}" for own in interface.PACKAGES for name in importlib.import_module(own).__all__}
    assert ours and {f"{module}.{name}" for module, name in ours} <= public
