"""The manual says what zoo does: its commands run, and its options and links exist."""

import re
from pathlib import Path

import pytest
from importlib_metadata import version

import reference
from helpers import ROOT, code_blocks, commands_in, write_reviews_table
from zoo_core.cli.parser import parse
from zoo_core.cli.showing import describe
from zoo_core.config import registry
from zoo_core.runs.resolve import resolve

PAGES = ["README.md", "README.zh.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
QUICKLY = ["--preset", "tiny", "--steps", "2", "--set", "train.mode=pynative"]


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("page", "written"),
    [
        ("README.md", ["predictions.csv", "report.html", "reviews-model/model.safetensors"]),
        ("docs/training.md", ["reviews.html", "reviews/tensorboard"]),
        ("docs/choosing.md", ["doubts.xlsx", "reviews/out-of-fold.jsonl"]),
        ("docs/predicting.md", ["predictions.xlsx"]),
        ("docs/export.md", ["reviews/export/model.ckpt", "model.onnx"]),
    ],
)
def test_the_commands_on_a_spreadsheet_run(page, written, zoo):
    write_reviews_table()
    for words in (words for words in commands_in(page) if "reviews" in words and words[0] != "serve"):
        done = zoo(*words, *(QUICKLY if words[0] == "train" else []))
        assert done.status == 0, done.err
    assert [name for name in written if not Path(name).exists()] == []


def test_the_predictions_of_a_demo_say_that_it_is_one(zoo, tiny_run):
    assert "This run is a demo" in zoo("predict", tiny_run("bert-glue").run, "The plot was dull.").err


def test_predictions_are_not_written_under_the_name_of_another_format(zoo, tiny_run):
    assert zoo("predict", tiny_run("bert-glue").run, "x", "--out", "answers.ods").refused(".ods", ".csv")


@pytest.mark.end_to_end
def test_the_python_example_runs(quick_training):
    write_reviews_table()
    names = {}
    exec(code_blocks("docs/predicting.md", "python")[0], names)
    assert names["result"].n == 4 and Path("model.mindir").is_file()


def test_every_command_parses_and_its_options_resolve():
    installed, resolved = {entry.name for entry in registry.entries("recipe")}, 0
    models = {None, *(entry.name for entry in registry.entries("model"))}  # the how-to pages' own are tested elsewhere
    for args in (parse(words) for page in PAGES for words in commands_in(page)):
        if args.command == "train" and args.recipe in installed and dict(args.options).get("model.name") in models:
            config = resolve(args.recipe, [{"preset": args.preset or ""}, dict(args.options)], assume_data=True)
            assert dict(args.options).keys() <= config.flat().keys()
            resolved += 1
    assert resolved >= len(installed)


def test_the_options_flags_and_presets_beside_modelzoos_exist(zoo, capsys):
    shown = [describe(entry.name, None, {}) for entry in registry.entries("recipe")]
    known = {key for each in shown for key in each["options"]} | {"optimizer.name"}
    known |= {f"wrap_cells.{entry.name}" for entry in registry.entries("wrap-cell")}
    with pytest.raises(SystemExit):
        zoo("train", "--help")
    known |= set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    text = (ROOT / "docs/moving.md").read_text("utf-8")
    ours = "\n".join(line.split("|")[2] if line.startswith("|") else line for line in text.splitlines())
    named = set(re.findall(r"`(--[a-z_-]+|[a-z_]+\.[a-z_-]+)[`= ]", ours))
    assert len(named) > 40 and named - known == set()
    assert set(re.findall(r"--preset ([\w-]+)", ours)) <= {name for each in shown for name in each["presets"]}


def test_the_reference_is_current():
    written, stored = reference.pages(), {*ROOT.glob("docs/api/*.md")}
    stale = [
        path.name
        for path in stored | written.keys()
        if not path.exists() or path.read_text("utf-8") != written.get(path)
    ]
    assert stale == [], "Run: python scripts/reference.py"


def test_the_chinese_readme_has_the_same_code_figures_and_links():
    def facts(page):
        text = (ROOT / page).read_text("utf-8")
        blocks = re.findall(r"```.*?```", text, re.DOTALL)
        prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        inline = re.findall(r"`((?:zoo|pip) [^`]+)`", prose)
        return blocks, inline, set(re.findall(r"\d+\.\d+", prose)), set(re.findall(r"\((docs/[^)]+)\)", prose))

    assert all(facts("README.md")) and facts("README.zh.md") == facts("README.md")


@pytest.mark.parametrize("page", PAGES)
def test_its_links_lead_somewhere(page):
    source, dead = ROOT / page, []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", source.read_text("utf-8")):
        target = source.parent / name if name else source
        headings = (
            re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor and target.is_file() else []
        )
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        if not target.exists() or anchor not in ("", *anchors):
            dead.append(f"{name}#{anchor}")
    assert dead == []


def test_the_version_names_zoos_and_mindspores(zoo, capsys):
    import mindspore

    with pytest.raises(SystemExit, match="0"):
        zoo("--version")
    assert capsys.readouterr().out == f"zoo {version('mindzoo')}, MindSpore {mindspore.__version__}\n"
