"""`zoo new`."""

import importlib.util
import keyword
import re
from importlib.resources import files
from pathlib import Path
from string import Template

from zoo_core.base.console import say
from zoo_core.base.errors import UserError
from zoo_core.base.files import whole_folder
from zoo_core.config import registry

_FILES = {
    "pyproject.toml": "pyproject.txt",
    "README.md": "$kind-readme.txt",
    "$module.py": "$kind-module.txt",
    "test_$module.py": "test.txt",
}


def write_plugin(name: str, kind: str) -> Path:
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9]*([-_][a-zA-Z0-9]+)*", name):
        raise UserError(f"'{name}' cannot name a package. Use letters, digits and hyphens, as in my-model.")
    module, folder = name.replace("-", "_").lower(), Path(name)
    if name in {entry.name for entry in registry.entries()}:
        raise UserError(f"'{name}' is registered already, as `zoo list` shows. Choose another name.")
    if folder.exists():
        raise UserError(f"{folder} exists already. Choose another name, or another place.")
    if keyword.iskeyword(module) or importlib.util.find_spec(module):
        raise UserError(f"Python has a word or a module called '{module}' already. Choose another name.")
    values = {"name": name, "kind": kind, "module": module, "title": module.title().replace("_", "")}

    def filled(text: str) -> str:
        return Template(text).substitute(values)

    with whole_folder(folder.absolute()) as partial:
        for path, template in _FILES.items():
            text = files("zoo_core.cli").joinpath("templates", filled(template)).read_text(encoding="utf-8")
            (partial / filled(path)).write_text(filled(text), "utf-8")
    say(f"Wrote the package {folder}. Next:\n  pip install -e ./{folder}\n  zoo train {name}\n  zoo check {name}")
    return folder
