"""Plugins through real pip, in a scratch environment that borrows this one's packages."""

import json
import os
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from helpers import ROOT

pytestmark = pytest.mark.end_to_end


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "PYTEST"))}

    def run(*arguments):
        done = subprocess.run(
            [tmp_path / "env/bin/python", "-m", *arguments], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def install(python, *arguments):
    python("pip", "install", "--no-index", "--no-deps", "--no-build-isolation", *arguments)


def recipes(python, package):
    listed = json.loads(python("zoo_core", "list", "recipes", "--json"))
    return {each["name"]: each["summary"] for each in listed if each["package"] == package}


def test_recipes_come_with_pip_install_and_go_with_uninstall(python):
    # Under another name, since this environment may have the package itself.
    project = shutil.copytree(ROOT / "plugins/external/zoo-plato", Path("copy")) / "pyproject.toml"
    project.write_text(project.read_text().replace('name = "zoo-plato"', 'name = "plato-copy"'))
    assert recipes(python, "plato-copy") == {}
    install(python, "./copy")
    assert recipes(python, "plato-copy").keys() == {"plato-dialog", "plato-nsp"}
    python("pip", "uninstall", "--yes", "plato-copy")
    assert recipes(python, "plato-copy") == {}


def test_a_new_package_installs_passes_its_own_test_and_follows_edits(python, zoo):
    assert zoo("new", "freshnet").status == 0
    assert zoo("new", "freshnet").refused("exists already") and zoo("new", "random").refused("module")
    install(python, "-e", "./freshnet")
    assert "FreshnetRecipe" in python("pydoc", "freshnet")  # not the folder of that name, which stands here
    assert "1 passed" in python("pytest", "freshnet")
    source = Path("freshnet/freshnet.py")
    source.write_text(source.read_text().replace("Train a small", "Train an edited"))
    assert recipes(python, "freshnet")["freshnet"].startswith("Train an edited")
    python("pip", "uninstall", "--yes", "freshnet")
    assert recipes(python, "freshnet") == {}
