import gc
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from functools import cache
from pathlib import Path

import pytest
from backports import tarfile  # before Python 3.11.4, the standard one has no `filter`
from filelock import FileLock
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from helpers import EXTERNAL, FIXTURES, ROOT, Outcome, code_blocks, write_distribution, write_project
from zoo_core.base.cache import cache_folder
from zoo_core.base.console import forget_what_was_said, stderr
from zoo_core.base.environment import quiet_engine
from zoo_core.ops.building import built_library
from zoo_core.runtime.subnormals import restoring_float_mode

# MindSpore's threads wait by spinning, so test processes that shared cores would slow each other badly.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    cores, number = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER"][2:])
    os.sched_setaffinity(0, cores[number % len(cores) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])])
# A shell's background job ignores SIGINT, and so would the processes that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)
quiet_engine()  # before a test module imports MindSpore
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules have been imported, which depends on the order of tests.
providers._get_local_constants = lambda: providers._local_constants

TIERS = ("quick", "rest", "slow")
TESTS = Path(__file__).parent
DATA = Path(os.environ.get("ZOO_TEST_DATA") or TESTS.parent.parent / "shared" / "data")


def pytest_xdist_auto_num_workers(config):
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        action="append",
        choices=TIERS,
        help="which tests to run; may be repeated (default: quick, and also rest if a path or -k chooses the tests)",
    )


def pytest_configure(config):
    scratch = Path(tempfile.mkdtemp(prefix="zoo-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(scratch))
    register_outside_packages(scratch / "site")
    if not hasattr(config, "workerinput"):
        # The workers and the processes that they start inherit this cache, so each graph is compiled once.
        os.environ["ZOO_CACHE"] = str(scratch / "cache")
        if config.option.numprocesses:
            built_library()  # on all cores, since a worker has only its share of them


def register_outside_packages(site):
    """They are then found as if they were installed. tests/test_pip.py really installs one."""
    for folder in EXTERNAL:
        write_project(site, folder)
    paths = list(map(str, [site, *EXTERNAL]))
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing the libraries makes millions of objects and little garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    tiers = chosen_tiers(config)
    config.hook.pytest_deselected(items=[item for item in items if tier_of(item) not in tiers])
    items[:] = [item for item in items if tier_of(item) in tiers]


def chosen_tiers(config):
    if config.option.tier:
        return config.option.tier
    if "slow" in config.option.markexpr:
        return TIERS
    if config.option.file_or_dir or config.option.keyword or config.option.markexpr:
        return ["quick", "rest"]
    return ["quick"]


def tier_of(item):
    markers = {marker.name for marker in item.iter_markers()}
    if "slow" in markers:
        return "slow"
    return "rest" if markers & {"end_to_end", "real_data", "pretrained"} else "quick"


def pytest_runtest_setup(item):
    """MindSpore collects garbage before each compile, and would walk all that earlier tests have imported or kept."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    """An empty cache for a test that inspects or damages it. Only the compiled kernels are still shared."""
    folder = tmp_path / "cache"
    folder.mkdir()
    (folder / "kernels").symlink_to(cache_folder("kernels"))
    monkeypatch.setenv("ZOO_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session", autouse=True)
def engine_as_zoo_sets_it():
    """This must precede any test's first operator, because eager queues that have started go on spinning."""
    from zoo_core.runtime.device import use_device

    use_device("cpu")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forget_what_was_said()


@pytest.fixture(autouse=True)
def float_mode_restored():
    """MindSpore's LpNorm can leave the calling thread flushing subnormal floats, which Hypothesis then refuses."""
    with restoring_float_mode():
        yield


@pytest.fixture
def data(request):
    """The folder of public data sets."""
    assert request.node.get_closest_marker("real_data"), "mark this test with real_data"
    if not DATA.is_dir():
        pytest.skip(f"there is no folder of public data sets at {DATA}; ZOO_TEST_DATA names another")
    return DATA


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """Small generated, model-labelled files, each in a shape that users bring."""
    folder = tmp_path_factory.mktemp("inputs")
    with tarfile.open(FIXTURES / "inputs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The manual and the sources of the last release, taken from git."""
    from released import COMMIT

    paths = ["README.md", "docs", "examples", "plugins", "pyproject.toml", "zoo_core", "zoo_models"]
    try:
        archive = subprocess.run(["git", "archive", COMMIT, *paths], cwd=ROOT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        reason = f"git has no history here with the release, {COMMIT}; a shallow clone needs `git fetch --unshallow`"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture
def quick_training(monkeypatch):
    """Makes `zoo_core.train` use the preset `tiny`, so that an example of the manual runs in seconds."""
    import zoo_core

    train = zoo_core.train

    def quickly(recipe, options=(), **given):
        return train(recipe, **given | {"preset": "tiny", "options": dict(options) | {"train.mode": "pynative"}})

    monkeypatch.setattr(zoo_core, "train", quickly)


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
def hub(monkeypatch):
    """Serves the folder `model` under any name, and notes which of its files are fetched."""
    fetched = []

    class Hub:
        revision = "c" * 40

        def __init__(self, name):
            pass

        def is_known(self, name):
            return True

        def file(self, name):
            if Path("model", name).is_file():
                fetched.append(name)
                return Path("model", name)
            return None

    monkeypatch.setattr("zoo_core.weights.sources.HuggingFaceModel", Hub)
    return fetched


@pytest.fixture
def toy(install):
    from toy_plugin import ENTRY_POINTS

    install("zoo-toy", ENTRY_POINTS)


@pytest.fixture
def planted(install):
    from planted import ENTRY_POINTS

    install("zoo-planted", ENTRY_POINTS)


@pytest.fixture
def terminal(monkeypatch):
    """Makes the `zoo` fixture's streams a terminal of so many columns, without colours."""

    def of_width(columns):
        for name, value in {"COLUMNS": columns, "TTY_COMPATIBLE": 1, "TTY_INTERACTIVE": 0, "TERM": "dumb"}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("LINES", "24")
        monkeypatch.setattr(type(sys.stdout), "isatty", lambda self: True, raising=False)
        stderr.cache_clear()

    yield of_width
    stderr.cache_clear()


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The result of a recipe's `tiny` preset, trained once for all tests and processes. Do not change its folder."""
    import zoo_core

    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared

    @cache
    def train(recipe):
        run = shared / f"tiny-{recipe}"
        with FileLock(f"{run}.lock"):
            if not run.exists():
                # So few steps end sooner than a graph compiles.
                zoo_core.train(recipe, preset="tiny", out=run, options={"train.mode": "pynative"})
        return zoo_core.Result(**json.loads((run / "run.json").read_text())["result"])

    return train


@pytest.fixture
def install_page(install):
    """Installs the package that a page of the manual shows, with its pyproject.toml and its modules."""

    def install_from(name, page):
        groups = tomllib.loads(code_blocks(page, "toml")["pyproject.toml"])["project"]["entry-points"]
        install(name, {group.rpartition(".")[2]: parts for group, parts in groups.items()}, code_blocks(page, "python"))

    return install_from
