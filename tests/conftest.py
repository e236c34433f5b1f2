import os
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from helpers import Outcome, write_distribution
from zoo_core.console import forget_what_was_said
from zoo_core.quiet import quiet_engine

quiet_engine()  # before a test module imports MindSpore
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
DATA = Path(os.environ.get("ZOO_TEST_DATA") or TESTS.parent.parent / "shared" / "data")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forget_what_was_said()


@pytest.fixture
def data(request):
    """The folder of public data sets."""
    assert request.node.get_closest_marker("real_data"), "mark this test with real_data"
    if not DATA.is_dir():
        pytest.skip(f"there is no folder of public data sets at {DATA}; ZOO_TEST_DATA names another")
    return DATA


@pytest.fixture
def zoo(capsys):
    """Runs the command in this process, which saves importing MindSpore each time."""
    from zoo_core.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Installs a distribution for this test and for the processes that it starts."""
    modules = set()

    def install(name, entry_points, sources=None):
        site = tmp_path_factory.mktemp("site")
        write_distribution(site, name, entry_points, sources)
        modules.update(source.removesuffix(".py").partition("/")[0] for source in sources or ())
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{TESTS}", prepend=os.pathsep)

    yield install
    for name in [name for name in sys.modules if name.partition(".")[0] in modules]:
        del sys.modules[name]


@pytest.fixture
def toy(install):
    from toy_plugin import ENTRY_POINTS

    install("zoo-toy", ENTRY_POINTS)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The result of a recipe's `tiny` preset, trained once for all tests. Do not change its folder."""
    import zoo_core

    @cache
    def train(recipe):
        return zoo_core.train(recipe, preset="tiny", out=tmp_path_factory.mktemp(recipe) / "run")

    return train
