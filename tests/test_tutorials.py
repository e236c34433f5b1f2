"""Each tutorial is followed from top to bottom: its files are written and its commands run.

A tutorial that has changed since the last release is also followed as it stood then.
"""

import contextlib
import csv
import io
import json
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import openpyxl
import pytest

import zoo_core
from helpers import ROOT, ZOO
from zoo_text import samples

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
BLOCK = re.compile(r"(?:^`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHOWN_ADDRESS = "http://127.0.0.1:8000"
pytestmark = pytest.mark.end_to_end


def blocks_of(root, page):
    """The file name, the language and the code of each block that a reader writes or runs."""
    blocks = BLOCK.findall((root / "docs/tutorials" / page).read_text("utf-8"))
    return [(name, language, code) for name, language, code in blocks if name or language == "sh"]


class Reader:
    """Follows the tutorials of the checkout or the release in `root`."""

    def __init__(self, root, zoo, install):
        self.root, self._zoo, self._install, self._server = root, zoo, install, None
        self.outcomes = {}

    def follow(self, page, shorten=lambda words: words):
        if not (self.root / "docs/tutorials" / page).exists():
            pytest.skip("the release did not have this tutorial")
        if self.root != ROOT and blocks_of(self.root, page) == blocks_of(ROOT, page):
            pytest.skip("the tutorial has the same files and commands as it had in the release")
        for name, language, code in blocks_of(self.root, page):
            if name:
                Path(name).parent.mkdir(exist_ok=True)
                Path(name).write_text(code, encoding="utf-8")
            if language == "sh":
                for line in code.splitlines():
                    program, *words = shlex.split(line)
                    self.outcomes[line] = getattr(self, program)(*shorten(words))

    def said(self, start):
        return next(outcome for line, outcome in self.outcomes.items() if line.startswith(start))

    def zoo(self, *words):
        if words[0] == "serve":
            self._server = subprocess.Popen([*ZOO, *words, "--port", "0", "--json"], stdout=subprocess.PIPE, text=True)
            self._address = re.search(r"http://[\d.:]+", self._server.stdout.readline())[0]
            return None
        done = self._zoo(*words)
        assert done.status == 0, done.err
        return done.out + done.err

    def curl(self, *words):
        words = [word.replace(SHOWN_ADDRESS, self._address) for word in words]
        return json.loads(subprocess.check_output(["curl", "--noproxy", "*", *words]))

    def pip(self, *words):
        if extras := re.fullmatch(r"\.\[([\w,]+)\]", words[1]):
            assert set(extras[1].split(",")) <= EXTRAS.keys()
            return
        folder = Path(words[-1])
        project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
        points = {group.rpartition(".")[2]: names for group, names in project["project"]["entry-points"].items()}
        files = [f"{module}.py" for module in project["tool"]["setuptools"]["py-modules"]]
        self._install(folder.name, points, {name: (folder / name).read_text("utf-8") for name in files})

    def python(self, script):
        if self._server:
            Path(script).write_text(Path(script).read_text("utf-8").replace(SHOWN_ADDRESS, self._address), "utf-8")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(script)
        return printed.getvalue()

    def close(self):
        if self._server:
            self._server.terminate()
            self._server.communicate(timeout=60)


@pytest.fixture(params=["current", "released"])
def reader(request, zoo, install):
    reader = Reader(ROOT if request.param == "current" else request.getfixturevalue("release"), zoo, install)
    yield reader
    reader.close()


def metrics_of(run):
    return json.loads(Path(run, "run.json").read_text())["result"]["metrics"]


@pytest.mark.pretrained
def test_from_a_spreadsheet_to_a_served_classifier(reader):
    shutil.copytree(reader.root / "examples", "examples")
    reader.follow("spreadsheet.md")
    header, *rows = openpyxl.load_workbook("routed.xlsx").active.values
    routed = {row[header.index("received")] + str(row[header.index("id")]): row[0] for row in rows}
    assert routed == {"Monday101": "delivery", "Monday102": "account", "Tuesday103": "returns", "Tuesday104": "billing"}
    assert reader.said("curl")[0]["prediction"] == "account" and Path("report.html").is_file()


@pytest.mark.pretrained
@pytest.mark.real_data
def test_your_own_photos(reader, data):
    Path("new").mkdir()
    for kind in ("daisy", "roses", "sunflowers"):
        first, *others = sorted((data / "flowers/flower_photos" / kind).iterdir())
        shutil.copy(first, f"new/{kind}.jpg")
        Path("photos", kind).mkdir(parents=True)
        for photo in others[:12]:
            shutil.copy(photo, Path("photos", kind))
    briefly = ["--steps", "2", "--batch-size", "4", "--set", "train.mode=pynative"]
    reader.follow("photos.md", lambda words: words + briefly if words[0] == "train" else words)
    with Path("labels.csv").open(encoding="utf-8-sig") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["daisy", "roses", "sunflowers"]
    assert json.loads(Path("classifier.onnx.json").read_text())["labels"] == ["daisy", "roses", "sunflowers"]


def test_a_chat_model_behind_openais_client(reader, tiny_run, monkeypatch):
    """A tiny model stands in for SmolLM2, so its answers are compared with its own and not with the page's."""

    def shorten(words):
        if words[0] == "import":
            return [*words[:2], tiny_run("chat").run, *words[3:]]
        briefly = ["--preset", "tiny", "--steps", "4", "--set", "train.mode=pynative", "--set", "recipe.max_tokens=8"]
        return words + briefly if words[0] == "train" else words

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    shutil.copytree(reader.root / "examples", "examples")
    reader.follow("chat.md", shorten)
    orders = ["3 little mochas, and we'll drink them here", "A large chai to go."]
    answers = [answer["prediction"] for answer in zoo_core.load("cafe", precision="int8").predict(orders)]
    assert all(answers) and reader.said("python order.py") == "".join(f"{answer}\n" for answer in answers)
    assert Path("cafe.gguf").is_file()


def test_choose_and_check_a_model(reader):
    def shorten(words):
        words = ["2" if word == "5" else word for word in words]  # the folds
        briefly = ["--steps", "30", "--set", "train.mode=pynative"]
        if "model.name=deepfm" not in words:
            briefly += ["--preset", "tiny"]
        return words + {"train": briefly, "tune": [*briefly, "--trials", "2"]}.get(words[0], [])

    reader.follow("choose-and-check.md", shorten)
    with Path("doubts.csv").open(encoding="utf-8-sig") as file:
        doubted = [int(row["row"]) for row in csv.DictReader(file)]
    assert sum(row % 50 == 0 for row in doubted[:20]) >= 8
    assert "The gain of ensemble over deepfm is" in reader.said("zoo report")
    assert "out of fold" in reader.said("zoo show")
    with Path("answers.csv").open(encoding="utf-8-sig") as file:
        assert {row["sure"] for row in csv.DictReader(file)} == {"true", "false"}


def test_make_a_model_small_and_fast(reader):
    def shorten(words):
        replaced = {"sst-2": "reviews", "sentence-transformers/all-MiniLM-L6-v2": "scratch"}
        briefly = ["--preset", "tiny", "--steps", "4", "--set", "train.mode=pynative"]
        words = [replaced.get(word, word) for word in words]
        return words + briefly if words[0] == "train" else words

    Path("reviews").mkdir()
    samples.write_reviews(Path("reviews"))
    reader.follow("small-and-fast.md", shorten)
    assert "int8 against float32" in reader.said("zoo eval teacher")
    assert Path("model.ternary").stat().st_size < next(Path("teacher").rglob("weights.safetensors")).stat().st_size / 3
    assert Path("student.onnx").is_file()


def test_port_a_mindspore_network(reader):
    reader.follow("port-a-network.md")
    shown = re.search(r"^Converted .*", (ROOT / "docs/tutorials/port-a-network.md").read_text("utf-8"), re.MULTILINE)
    assert shown[0] in " ".join(reader.said("zoo train digits").split())
    assert metrics_of("digits")["accuracy"] > 0.95 and metrics_of("tuned")["accuracy"] > 0.95
    assert Path("digits.onnx").is_file()
