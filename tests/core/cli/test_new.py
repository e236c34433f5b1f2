"""Each kind of package that `zoo new` writes. tests/test_pip.py installs one with pip."""

import runpy
import tomllib
from pathlib import Path

import pytest

import zoo_core


def write_and_install(kind, zoo, install):
    assert zoo("new", "my-net", "--kind", kind).status == 0
    groups = tomllib.loads(Path("my-net/pyproject.toml").read_text())["project"]["entry-points"]
    points = {group.rpartition(".")[2]: names for group, names in groups.items()}
    install("my-net", points, {"my_net.py": Path("my-net/my_net.py").read_text()})


@pytest.mark.end_to_end
@pytest.mark.parametrize("kind", ["text", "image"])
def test_it_keeps_the_contract(kind, zoo, install):
    write_and_install(kind, zoo, install)
    assert zoo_core.check("my-net", compiled=False).failures == {}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["text", "image", "table"])
def test_it_passes_its_own_test_and_learns_its_demo(kind, zoo, install):
    write_and_install(kind, zoo, install)
    runpy.run_path("my-net/test_my_net.py")["test_the_recipe_keeps_the_contract"]()
    assert zoo("train", "my-net", "--json").json["metrics"]["accuracy"] > 0.9
