"""The code of docs/add-encoder.md."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

import zoo_core
from helpers import FIXTURES, assert_close

PAGE = "docs/add-encoder.md"


@pytest.fixture(autouse=True)
def package(install_page):
    install_page("zoo-mine", PAGE)


@pytest.mark.end_to_end
def test_the_head_learns_on_the_encoder():
    result = zoo_core.train("focal", preset="tiny", options={"train.mode": "pynative", "model.name": "pre-norm"})
    assert result.metrics["accuracy"] > 0.75  # chance is 0.5
    assert zoo_core.load(result.run).network.classifier.weight.shape == (2, 32)  # the preset's width


def test_the_adapter_imports_and_exports(zoo):
    assert zoo_core.check("ernie", kind="adapter").failures == {}
    folder = shutil.copytree(FIXTURES / "bert_classifier", Path("ernie"))
    tensors = {
        name.replace("bert.", "ernie."): tensor for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "ernie", "architectures": ["ErnieForSequenceClassification"]}
    (folder / "config.json").write_text(json.dumps(config))
    ernie, bert = (
        zoo_core.load(zoo_core.import_model("bert-glue", source, out=f"run-{source.name}").run)
        for source in (folder, FIXTURES / "bert_classifier")
    )
    assert_close(ernie.predict(["the film was bad"]), bert.predict(["the film was bad"]), 0)
    ernie.export("huggingface", "exported")
    assert load_file("exported/model.safetensors").keys() == tensors.keys()
    (folder / "config.json").write_text(json.dumps(config | {"use_task_id": True}))
    assert zoo("import", "bert-glue", folder, "--out", "refused").refused("use_task_id")
