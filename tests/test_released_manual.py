"""The first promise: what the released manual shows either works, or has an upgrade step in CHANGELOG.md."""

import importlib
import runpy
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor

import released
import zoo_core
from helpers import ROOT, code_blocks, commands_in, write_reviews_table
from zoo_core.cli.parser import parse
from zoo_core.ops.library import GROUPS
from zoo_vision.samples import write_shapes

COMPARISONS = [
    released.python_names,
    released.python_examples,
    released.commands,
    released.options,
    released.registered_names,
    released.routes,
]


@pytest.mark.parametrize("compare", COMPARISONS)
def test_what_it_shows_works_or_has_an_upgrade_step(compare, release):
    lacking = released.unexcused(compare(release), (ROOT / "CHANGELOG.md").read_text("utf-8"))
    if lacking:
        advice = "Restore these, or give each an upgrade step in CHANGELOG.md that names it in backticks:"
        pytest.fail("\n".join([advice, *lacking]), pytrace=False)


def test_its_command_lines_parse(release):
    lines = [words for page in released.pages(release) for words in commands_in(release / page)]
    assert len(lines) > 100
    for words in lines:
        parse(words)


@pytest.mark.parametrize(
    ("compare", "page", "shown", "instead", "name"),
    [
        (released.commands, "docs/commands.md", "## zoo show", "## zoo display", "zoo display"),
        (released.commands, "docs/commands.md", "`--dry-run`", "`--wet-run`", "zoo train --wet-run"),
        (released.commands, "docs/commands.md", r"`recipes\|", r"`menus\|", "zoo list menus"),
        (released.options, "docs/options.md", "`train.seed` |", "`train.luck` |", "train.luck"),
        (released.options, "docs/options.md", "`model.hidden` |", "`model.seen` |", "model.seen"),
        (released.options, "docs/options.md", "`data.path` |", "`data.road` |", "data.road"),
        (released.registered_names, "pyproject.toml", "\nlamb = ", "\ncosine = ", "cosine"),
        (released.registered_names, "pyproject.toml", "v1.schedules", "v1.timetables", "zoo_core.v1.timetables"),
        (released.registered_names, "docs/recipes.md", "`tinyms`", "`huge`", "bert-clue --preset huge"),
        (released.routes, "docs/serving.md", "GET /health", "POST /health", "POST /health"),
        (released.python_examples, "docs/plugins.md", "Labels.learn", "Labels.guess", "Labels.guess"),
        (released.python_examples, "README.md", "import ArrayRecipe", "import ListRecipe", "ListRecipe"),
    ],
)
def test_what_the_tree_lacks_is_found(compare, page, shown, instead, name, release):
    copy = shutil.copytree(release, Path("copy"), ignore=shutil.ignore_patterns("zoo_*"))
    (copy / page).write_text((release / page).read_text("utf-8").replace(shown, instead), "utf-8")
    assert name in {each.name for each in compare(copy)} - {each.name for each in compare(release)}


SOURCE = """
class Base: ...
class Net(Base):
    width: int = 1
    unlisted: int = 2
    def __init__(self, size): ...
    def run(self, rows, fast=True): ...
def load(path): ...
"""
LISTING = """
## load

## Net

```py
class Net(Base):
    width: int = 1
    def run(self, rows, fast=True): ...
```
"""


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("unlisted", "renamed", []),
        ("path", "path, mode=None", []),
        ("_first", "_moved", []),
        ("'load', ", "", ["load"]),
        ("path", "path, mode", ["load"]),
        ("width", "breadth", ["Net.width"]),
        ("rows", "lines", ["Net.run"]),
        ("fast=True", "fast=False", ["Net.run"]),
        ("size", "count", ["Net"]),
        ("(Base)", "", ["Net"]),
    ],
)
def test_a_change_breaks_a_python_name_only_where_the_manual_lists_it(old, new, broken):
    files = {
        "zoo_x/__init__.py": "from zoo_x._first import Net, load\n__all__ = ['load', 'Net']",
        "zoo_x/_first.py": SOURCE,
        "docs/api/zoo_x.md": LISTING,
    }
    changed = {name.replace(old, new): text.replace(old, new) for name, text in files.items()}
    for tree, texts in {"before": files, "after": changed}.items():
        for name, text in texts.items():
            Path(tree, name).parent.mkdir(parents=True, exist_ok=True)
            Path(tree, name).write_text(text)
    breaks = released.python_names(Path("before").absolute(), Path("after").absolute())
    assert sorted({each.name for each in breaks}) == broken


def test_only_its_whole_name_in_backticks_excuses_a_break():
    breaks = [released.Break(name, "gone") for name in ("Net.run", "load", "zoo train --fast", "Net", "train.seed")]
    changelog = "Replace `zoo_x.Net.run`, `load(path)` and `zoo train\n  --fast`. Net takes `--set train.seed=1`."
    assert released.unexcused(breaks, changelog) == ["`Net`: gone", "`train.seed`: gone"]


# The examples, run as they were released. tests/test_tutorials.py follows the released tutorials.


@pytest.fixture
def install_page(release, install):
    """Installs the files of a released page, with its entry points and further ones by group."""

    def install_page(page, **further):
        sources = {name: code for name, code in code_blocks(release / page, "python").items() if isinstance(name, str)}
        points = {}
        for code in code_blocks(release / page, "toml").values():
            groups = tomllib.loads(code)["project"]["entry-points"]
            points |= {group.rpartition(".")[2]: names for group, names in groups.items()}
        for group, names in further.items():
            points[group] = points.get(group, {}) | names
        install(f"zoo-{Path(page).stem.lower()}", points, sources)

    return install_page


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("page", "name", "kind"),
    [
        ("README.md", "rings", "recipe"),
        ("docs/plugins.md", "names", "recipe"),
        ("docs/add-format.md", "trec", "format"),
        ("docs/add-encoder.md", "ernie", "adapter"),
    ],
)
def test_its_plugins_keep_the_contract(page, name, kind, install_page):
    install_page(page)
    assert zoo_core.check(name, kind=kind, compiled=False).failures == {}


@pytest.mark.end_to_end
def test_its_gan_keeps_the_contract(install_page):
    install_page("docs/plugins.md", recipes={"gan": "zoo_gan:GanRecipe"})
    assert zoo_core.check("gan", compiled=False).failures == {}


@pytest.mark.end_to_end
def test_its_small_parts_work(release, install):
    blocks = code_blocks(release / "docs/plugins.md", "python")
    source = "\n".join([blocks["zoo_names.py"], *(code for name, code in blocks.items() if isinstance(name, int))])
    classes = {"schedules": "Halving", "callbacks": "Bell", "metrics": "Worst", "adapters": "Keras"}
    points = {group: {name.lower(): f"zoo_guide:{name}"} for group, name in classes.items()}
    install("zoo-guide", points, {"zoo_guide.py": source})
    assert [zoo_core.check(name).failures for name in ("halving", "bell", "worst")] == [{}] * 3


@pytest.mark.end_to_end
def test_its_head_learns_on_its_encoder(install_page):
    install_page("docs/add-encoder.md")
    result = zoo_core.train("focal", preset="tiny", options={"train.mode": "pynative", "model.name": "pre-norm"})
    assert result.metrics["accuracy"] > 0.75  # chance is 0.5


@pytest.mark.end_to_end
def test_its_image_network_learns_from_its_pipeline(install_page):
    install_page("docs/images.md", models={"convnet": "zoo_convnet:ConvNet"})
    install_page("docs/plugins.md", datasets={"pets": "zoo_pets:Pets"})
    write_shapes(Path("photos"))
    Path("photos/val").rename("photos/dev")
    options = {"preset": "tiny", "model.name": "convnet", "train.mode": "pynative", "data.size": 32}
    assert zoo_core.train("image-classifier", data="pets", options=options).metrics["accuracy"] > 0.9


@pytest.mark.end_to_end
def test_its_kernel_gives_the_formula(release, install, request):
    page = release / "docs/kernels.md"
    (module,), (source,) = code_blocks(page, "python").values(), code_blocks(page, "c").values()
    install("zoo-swish", {"kernels": {"swish": "zoo_swish:SwishKernels"}}, {"zoo_swish.py": module, "swish.c": source})
    request.addfinalizer(lambda: GROUPS.pop("swish", None))
    swish, x = importlib.import_module("zoo_swish").Swish(), np.linspace(-3, 3, 12, dtype=np.float32).reshape(3, 4)
    assert zoo_core.kernels.fused("swish")
    np.testing.assert_allclose(swish(Tensor(x)).asnumpy(), x / (1 + np.exp(-x)), atol=1e-5)


@pytest.mark.end_to_end
def test_its_programs_run(release, tiny_run, quick_training):
    def run(page):
        Path("example.py").write_text(code_blocks(release / page, "python")[0], "utf-8")
        return runpy.run_path("example.py")

    write_reviews_table()
    assert run("docs/predicting.md")["result"].n == 4 and Path("model.mindir").is_file()
    assert {answer["prediction"] for answer in run("docs/data.md")["answers"]} <= {"left", "stayed"}
    shutil.copytree(tiny_run("elmo-lm").run, "RUN")
    names = run("docs/families.md")
    assert names["vectors"].shape == (2, 4, names["elmo"].width)
