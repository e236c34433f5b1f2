"""`--format zoo`, and the model card."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import zoo_core
from planted import QUICK, write_csv, write_points


def card_in(file):
    return zipfile.ZipFile(file).read("README.md").decode()


@pytest.mark.end_to_end
def test_every_command_that_reads_a_run_takes_the_file(zoo, planted):
    result = zoo_core.train("line", data=write_points(), options=QUICK, out="run")
    expected = zoo("predict", "run", "0 1 0", "--explain", "--json").json
    assert zoo("export", "run", "--format", "zoo", "--out", "out/model.zoo").status == 0
    assert [path.name for path in Path("out").iterdir()] == ["model.zoo"]
    assert not [name for name in zipfile.ZipFile("out/model.zoo").namelist() if "state" in name]
    shutil.rmtree("run")
    file = "out/model.zoo"
    assert zoo("predict", file, "0 1 0", "--explain", "--json").json == expected
    assert zoo("eval", file, "--json").json["metrics"] == pytest.approx(result.metrics)
    assert zoo("show", file, "--json").json["metrics"] == zoo("runs", "--json").json[0]["metrics"] == result.metrics
    assert zoo("report", file, "--json").json["results"][0]["metrics"] == result.metrics
    assert len(zoo("audit", file, "--json").json) == 200
    assert zoo("export", file, "--format", "ckpt", "--out", "model.ckpt").status == 0
    assert zoo_core.train("line", data="points.csv", init_from=file, options=QUICK | {"train.lr": 1e-9}).metrics == (
        pytest.approx(result.metrics, 1e-4)
    )

    card = card_in(file)
    low, high = result.intervals["accuracy"]
    assert f"| accuracy | {result.metrics['accuracy']:.4f} | {low:.4f} to {high:.4f} |" in card
    assert "180 rows of points.csv" in card and "zoo-planted 1.0" in card and "from whoever gave you" in card
    assert "pip" not in card and str(Path.cwd()) not in card


def test_the_file_notices_changed_code_and_a_missing_plugin_is_not_sought_on_an_index(zoo, planted, monkeypatch):
    zoo_core.load(zoo_core.train("line", options=QUICK).run).export("zoo", "model.zoo")
    monkeypatch.setattr(
        "zoo_arrays.task.ArrayTask.infer", lambda self, rows, batch: batch.arrays["inputs"][: len(batch.rows), :2]
    )
    assert zoo("predict", "model.zoo", "0 1 0").refused("no longer the model")
    installed = [each for each in zoo_core.config.registry._distributions() if each[0] != "zoo-planted"]
    monkeypatch.setattr("zoo_core.config.registry._distributions", lambda: installed)
    done = zoo("predict", "model.zoo", "0 1 0")
    assert done.refused("zoo-planted is not installed", "a stranger's") and "pip" not in done.err
    assert "zoo-planted 1.0" in zoo("show", "model.zoo").out


def test_the_file_holds_no_training_rows_and_no_scores_of_other_weights(toy):
    zoo_core.train("toy", save_every=10, options={"train.mode": "pynative"}, out="run")
    assert json.loads(Path("run/checkpoints/step-10/probes.json").read_text())["answers"]
    zoo_core.load("run/checkpoints/step-10").export("zoo", "early.zoo")
    assert "probes.json" not in zipfile.ZipFile("early.zoo").namelist() and "## Scores" not in card_in("early.zoo")


def test_a_label_stays_text_in_the_card(planted):
    rows = [(n % 2 + n / 1000, ["<img src=x>", "[a](b)"][n % 2]) for n in range(40)]
    options = QUICK | {"train.steps": 1, "data.task": "classify", "data.columns": ["x"]}
    zoo_core.load(zoo_core.train("line", data=write_csv("rows.csv", ["x", "label"], rows), options=options).run).export(
        "zoo", "m.zoo"
    )
    assert r"\<img src=x\>, \[a\](b)" in card_in("m.zoo")


@pytest.mark.end_to_end
def test_a_hugging_face_folder_gets_the_card_unless_its_readme_is_the_users(zoo, tiny_run):
    from huggingface_hub import ModelCard

    export = ("export", tiny_run("bert-glue").run, "--format", "huggingface", "--out", "model")
    assert zoo(*export).status == zoo(*export).status == 0
    card = ModelCard.load("model/README.md")
    assert card.data.tags == ["mindspore"] and "a generated sample" in card.text and "| accuracy |" in card.text
    Path("model/README.md").write_text("Mine.")
    assert zoo(*export).status == 0 and Path("model/README.md").read_text() == "Mine."
