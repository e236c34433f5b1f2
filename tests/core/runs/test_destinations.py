"""What a command may replace."""

import shutil
from pathlib import Path

import pytest

import zoo_core
from bert_helpers import CLASSIFIER, write_texts


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def run():
    zoo_core.import_model("bert-glue", CLASSIFIER, out="run")
    return "run"


def test_an_export_never_replaces_the_training_data(zoo):
    write_texts("reviews.json", ["good", "bad"])
    options = {"train.mode": "pynative"}
    zoo_core.train("bert-glue", data="reviews.json", preset="tiny", steps=1, out="run", options=options)
    before = snapshot()
    for force in ([], ["--force"]):
        assert zoo("export", "run", "--format", "huggingface", "--out", "reviews", *force).refused("reviews.json")
    assert zoo("predict", "run", "good", "--out", "reviews.json").refused("its own input")
    assert zoo("report", "run", "--out", "reviews.json").refused("its own input")
    assert snapshot() == before


@pytest.mark.parametrize("theirs", ["model.ckpt.json", "model.ckpt.assets/labels.json"])
def test_a_side_file_of_the_users_needs_force(theirs, run, zoo, monkeypatch):
    Path(theirs).parent.mkdir(exist_ok=True)
    Path(theirs).write_text('{"mine": 1}')
    before, command = snapshot(), ["export", run, "--format", "ckpt", "--out", "model.ckpt"]
    with monkeypatch.context() as patch:
        patch.setattr("zoo_core.export.exporting._write_weights", lambda *_: pytest.fail("the work began"))
        assert zoo(*command).refused(theirs, "--force")
    assert snapshot() == before
    assert zoo(*command, "--force").status == 0 and "mine" not in Path(theirs).read_text()
    assert zoo(*command).status == 0


def test_a_second_export_keeps_what_the_user_added_and_changed(run, zoo):
    command = ["export", run, "--format", "huggingface", "--out", "new/model"]
    assert zoo(*command).status == 0
    Path("new/model/.git").mkdir()
    for name in ("new/model/.git/HEAD", "new/model/README.md", "new/model.assets/notes.txt"):
        Path(name).write_text("mine")
    first, done = snapshot(), zoo(*command)
    before = snapshot()
    assert done.status == 0 and before.keys() == first.keys()
    # The description no longer lists the model card, which is now the user's.
    assert [file.name for file in before if before[file] != first[file]] == ["model.json"]
    Path("new/model/config.json").write_text("{}")
    assert zoo(*command).refused("config.json", "changed") and Path("new/model/config.json").read_text() == "{}"
    assert zoo(*command, "--force").status == 0 and snapshot() == before


def test_what_an_earlier_export_wrote_and_this_one_does_not_is_removed(run, tiny_run, zoo):
    assert zoo("export", run, "--format", "ckpt", "--out", "model").status == 0
    assert zoo("export", tiny_run("deepfm-criteo").run, "--format", "ckpt", "--out", "model").status == 0
    assert [path.name for path in Path("model.assets").iterdir()] == ["features.json"]


@pytest.mark.parametrize("out", ["run", "config.toml", "assets/labels.json", "checkpoints/step-0/weights.safetensors"])
def test_no_file_of_any_run_is_replaced(out, run, zoo):
    shutil.copytree(run, "other")
    Path("link").symlink_to("other")
    before = snapshot()
    for folder in (run, "link"):
        command = ["export", run, "--format", "ckpt", "--out", f"{folder}/{out}", "--force"]
        assert zoo(*command).refused("belongs to the run")
    assert zoo("predict", run, "good", "--out", "run/metrics.jsonl").refused("belongs to the run")
    assert zoo("train", "bert-glue", "--out", "run/assets/inner").refused("files of the run")
    assert snapshot() == before


def test_predictions_never_replace_their_input(run, tiny_run, zoo):
    Path("data").mkdir()
    for name in ("train.jsonl", "test.jsonl", "old.jsonl"):
        write_texts(f"data/{name}", ["good", "bad"])
    shutil.copytree("data", "copy")
    for name in ("train.jsonl", "test.jsonl"):
        assert zoo("predict", run, "--data", "data", "--out", f"data/{name}", "--force").refused("its own input")
        assert Path("data", name).read_bytes() == Path("copy", name).read_bytes()
    assert zoo("predict", run, "--data", "data", "--out", "data/old.jsonl").status == 0
    assert "prediction" in Path("data/old.jsonl").read_text()


@pytest.mark.end_to_end
def test_nor_an_image(tiny_run, zoo):
    from PIL import Image

    Path("photos").mkdir()
    Image.new("RGB", (8, 8)).save("photos/p.png")
    before, run = snapshot(), tiny_run("mobilenetv2-cifar10").run
    for given in (["photos/p.png"], ["photos"], ["--data", "photos"]):
        assert zoo("predict", run, *given, "--out", "photos/p.png").refused("its own input")
    assert snapshot() == before
    assert [zoo("predict", run, "photos", "--out", "photos/answers.csv").status for _ in range(2)] == [0, 0]


def test_a_run_that_exports_does_not_take_a_folder_with_other_exports(toy, zoo):
    Path("out/export").mkdir(parents=True)
    Path("out/export/model.ckpt").write_text("mine")
    assert zoo("train", "toy", "--out", "out", "--set", "export.format=ckpt").refused("would replace its export")
