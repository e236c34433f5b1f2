"""`image-classifier`, and the weights of timm."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import zoo_core
from helpers import FIXTURES, code_blocks, last_tensors
from seeded import seeded_images, seeded_photo, seeded_weights
from zoo_vision.samples import write_shapes

TWINS = json.loads((FIXTURES / "twins.json").read_text())
QUICK = {"train.mode": "pynative", "train.steps": 1, "train.batch_size": 8}
SOURCE = '''
from mindspore import nn
from zoo_models import ImageClassifier

class Plain(ImageClassifier):
    """No part of it has a usual name, and its first layer is as wide as there are classes."""

    def build(self, classes, size):
        stem = nn.Conv2d(3, 3, 3, 2), nn.BatchNorm2d(3), nn.ReLU(), nn.Conv2d(3, 32, 3, 2), nn.ReLU()
        return nn.SequentialCell(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dense(32, classes))
'''


@pytest.fixture
def renamed_shapes():
    write_shapes(Path("shapes"))
    for folder in list(Path("shapes").glob("*/*")):
        folder.rename(folder.with_name(folder.name.partition("-")[2]))


@pytest.mark.end_to_end
def test_a_new_head_is_fitted_before_the_first_update(tiny_run, renamed_shapes):
    given = {"data": "shapes", "init_from": tiny_run("mobilenetv2-cifar10").run, "lr": 1e-9}
    fitted = zoo_core.train("image-classifier", options=QUICK, **given)
    random = zoo_core.train("image-classifier", options=QUICK | {"recipe.fit_head": False}, **given)
    assert fitted.metrics["accuracy"] > 0.9 and fitted.metrics["loss"] < 0.2 < random.metrics["loss"]


@pytest.mark.end_to_end
def test_the_head_of_any_model_is_found_by_its_shape(install, renamed_shapes, zoo):
    install("zoo-plain", {"models": {"plain": "zoo_plain:Plain"}}, {"zoo_plain.py": SOURCE})
    options = QUICK | {"preset": "tiny", "model.name": "plain"}
    zoo_core.train("image-classifier", options=options, out="first")
    options = QUICK | {"recipe.freeze_backbone": True}
    tuned = zoo_core.train("image-classifier", data="shapes", init_from="first", options=options, out="tuned")
    before, after = last_tensors("first"), last_tensors("tuned")
    changed = {name for name in before.keys() & after.keys() if not np.array_equal(before[name], after[name])}
    assert {name for name in changed if "/" not in name} == {"7.weight", "7.bias"}
    assert tuned.metrics["accuracy"] > 0.8


def test_a_model_with_no_known_weights_says_that_it_starts_from_random_ones(renamed_shapes, zoo):
    flags = (
        "--data",
        "shapes",
        "--set=model.name=mobilenetv2",
        "--set=model.width=0.25",
        "--set=data.size=32",
        "--dry-run",
    )
    assert "starts from random ones" in zoo("train", "image-classifier", *flags).err


def write_timm_vgg(config):
    tensors = seeded_weights(TWINS["vgg16_bn"]["shapes"])
    for ours, theirs in (("0", "pre_logits.fc1"), ("3", "pre_logits.fc2"), ("6", "head.fc")):
        weight, tensors[f"{theirs}.bias"] = (tensors.pop(f"classifier.{ours}.{leaf}") for leaf in ("weight", "bias"))
        window = {"0": (2, 2), "3": (1, 1), "6": ()}[ours]
        tensors[f"{theirs}.weight"] = weight.reshape(len(weight), -1, *window)
    Path("timm").mkdir()
    save_file(tensors, "timm/model.safetensors")
    Path("timm/config.json").write_text(json.dumps(config))


@pytest.mark.end_to_end
def test_a_vgg_of_timm_gives_the_outputs_of_pytorch_and_brings_its_settings():
    stated = {"input_size": [3, 64, 64], "crop_pct": 0.8, "interpolation": "bilinear", "mean": [0.5, 0.5, 0.5]}
    by_number = {str(number): name for number, name in reversed(list(enumerate("vwxyz")))}
    write_timm_vgg({"pretrained_cfg": stated, "label_names": by_number, "model_args": {"drop_rate": 0.1}})
    zoo_core.import_model("vgg16-cifar10", "timm", out="run")
    assert re.search(r"crop = 0\.8\n.*mean = \[\s*0\.5,", Path("run/config.toml").read_text(), re.DOTALL)
    model = zoo_core.load("run")
    assert list(model.predict([seeded_photo()])[0]["probabilities"]) == list("vwxyz")
    outputs = zoo_core.Compiled(model.network).tensors(seeded_images(64)).asnumpy()
    np.testing.assert_allclose(outputs, TWINS["vgg16_bn"]["outputs"], atol=1e-4)


def test_the_first_layout_of_timms_config_is_followed_too():
    write_timm_vgg({"input_size": [3, 64, 64], "crop_pct": 0.8, "labels": list("vwxyz")})
    zoo_core.import_model("vgg16-cifar10", "timm", out="run")
    assert "crop = 0.8\n" in Path("run/config.toml").read_text()
    assert json.loads(Path("run/assets/labels.json").read_text()) == list("vwxyz")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_args": {"act_layer": "silu"}}, "act_layer='silu'"),
        ({"global_pool": "max"}, "global_pool='max'"),
        ({"label_names": {"cat": "a cat"}}, "recipe.labels"),
    ],
)
def test_what_timms_config_says_and_zoo_cannot_follow_is_refused(config, words, zoo):
    write_timm_vgg(config)
    assert zoo("import", "vgg16-cifar10", "timm", "--out", "run").refused(words)


def test_unnamed_outputs_do_not_get_the_labels_of_the_data(zoo):
    write_timm_vgg({})
    for name in "abcde":
        Path("photos", name).mkdir(parents=True)
        Image.fromarray(seeded_photo()).save(f"photos/{name}/1.png")
    command = ["import", "vgg16-cifar10", "timm", "--data", "photos", "--out", "run"]
    assert zoo(*command).refused("does not name its 5 outputs", "recipe.labels")
    assert zoo(*command, "--set", "recipe.labels=e,d,c,b,a").status == 0


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("recipe", "name"), [("image-classifier", "resnet18.a1_in1k"), ("mobilenetv2-cifar10", "mobilenetv2_100.ra_in1k")]
)
def test_weights_from_the_hub_answer_for_a_photo_as_they_do_in_timm(recipe, name, monkeypatch):
    theirs, seen = json.loads((FIXTURES / "timm_logits.json").read_text())[name], []
    zoo_core.import_model(recipe, f"timm/{name}", out="run")
    model = zoo_core.load("run")
    predict = model._task.predict
    monkeypatch.setattr(model._task, "predict", lambda example, logits: seen.append(logits) or predict(example, logits))
    [answer] = model.predict([seeded_photo()])
    np.testing.assert_allclose(seen[-1][::10], theirs, atol=1e-4)
    assert list(answer["probabilities"])[985].startswith("daisy")


@pytest.mark.end_to_end
def test_the_network_of_the_manual_learns_and_a_pipeline_of_the_manual_feeds_it(install):
    sources = {"zoo_convnet.py": code_blocks("docs/images.md", "python")["zoo_convnet.py"]}
    sources["zoo_pets.py"] = code_blocks("docs/plugins.md", "python")["zoo_pets.py"]
    install("zoo-pets", {"models": {"convnet": "zoo_convnet:ConvNet"}, "datasets": {"pets": "zoo_pets:Pets"}}, sources)
    write_shapes(Path("photos"))
    Path("photos/val").rename("photos/dev")
    options = {"preset": "tiny", "model.name": "convnet", "train.mode": "pynative", "data.size": 32}
    result = zoo_core.train("image-classifier", data="pets", options=options)
    assert result.n == 60 and result.metrics["accuracy"] > 0.9
