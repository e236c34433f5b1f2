"""ViT, DINOv2 and ResNet against transformers and timm, whose answers fixtures/make_image_answers.py recorded."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import zoo_core
from helpers import assert_same_run
from image_models import ANSWERS, real_photos, write_model, write_photos
from seeded import seeded_images
from zoo_core.runtime.compiled import eager
from zoo_core.weights import sources
from zoo_vision.adapters.resnet import PyTorchResNet
from zoo_vision.samples import write_shapes

CASES = json.loads(ANSWERS.read_text())
SMALL, REAL = ([name for name in CASES if ("/" in name) == is_real] for is_real in (False, True))
FAMILIES = ["vit", "dinov2", "resnet"]
RECIPE = "image-classifier"


def imported(source, out, **options):
    return zoo_core.load(zoo_core.import_model(RECIPE, source, out=out, options=options).run)


def small(name):
    return write_model(CASES[name], Path(name))


def numbers(answers):
    return np.array(
        [list(each["probabilities"].values()) if "probabilities" in each else each["prediction"] for each in answers]
    )


def assert_same_answers(source, case, photos):
    """From tensors at the model's own size and at another, and from files."""
    for number, (side, theirs) in enumerate(case["tensors"].items()):
        model = imported(source, f"run-{side}", **({"data.size": side} if number else {}))
        if not number:
            found = np.take_along_axis(numbers(model.predict(photos)), np.array(case["places"]), 1)
            np.testing.assert_allclose(found, case["photos"], atol=2e-4)
        with eager():
            outputs = zoo_core.Compiled(model.network)(seeded_images(int(side)))
        np.testing.assert_allclose(outputs[:, :: outputs.shape[1] // 40 + 1], theirs, atol=1e-4)
    return f"run-{next(iter(case['tensors']))}"


def assert_same_tensors(folder, source):
    ours, theirs = (load_file(each / "model.safetensors") for each in (folder, source))
    unused = ("pooler", "mask_token", "num_batches_tracked")
    names = [{name for name in each if not any(part in name for part in unused)} for each in (ours, theirs)]
    assert names[0] == names[1] and all(np.array_equal(ours[name], theirs[name]) for name in names[0])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "dinov2" else pytest.mark.end_to_end) for n in SMALL]
)
def test_it_answers_as_transformers_does_and_exports_what_it_imported(name):
    run = assert_same_answers(small(name), CASES[name], write_photos(Path("photos")))
    zoo_core.load(run).export("huggingface", "exported")
    assert_same_tensors(Path("exported"), Path(name))
    for file, tried_in_transformers in CASES[name]["exported"].items():
        written = json.loads(Path("exported", file).read_text(), parse_float=lambda text: float(f"{float(text):.7g}"))
        assert written == tried_in_transformers


@pytest.mark.pretrained
@pytest.mark.real_data
@pytest.mark.parametrize("name", REAL)
def test_a_published_model_answers_as_it_does_in_its_library(name, data):
    photos = write_photos(Path("photos")) + real_photos(data)
    model = zoo_core.load(assert_same_answers(name, CASES[name], photos))
    photos = photos[-2:]
    exact = numbers(model.predict(photos))
    rounded = numbers(zoo_core.load(model._run.stored.path, precision="int8").predict(photos))
    assert 0 < np.abs(rounded - exact).max() < 0.1 * np.abs(exact).max() or "resnet18" in name
    model.export("huggingface", "exported")
    assert_same_tensors(Path("exported"), sources.Weights(name, Path(name)).files[0].parent)
    np.testing.assert_allclose(numbers(imported("exported", "again").predict(photos)), exact, atol=1e-5)


@pytest.mark.end_to_end
@pytest.mark.parametrize("name", [*FAMILIES, pytest.param("dinov2-backbone", marks=pytest.mark.slow)])
def test_its_onnx_file_takes_any_batch(name):
    import onnxruntime

    side, theirs = next(iter(CASES[name]["tensors"].items()))
    imported(small(name), "run").export("onnx", "model.onnx")
    images = seeded_images(int(side))[[0, 1, 0]]
    (outputs,) = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images})
    np.testing.assert_allclose(outputs, np.array(theirs)[[0, 1, 0]], atol=1e-4)


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("name", "lora"),
    [
        ("dinov2-backbone", 0),
        ("resnet", 4),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("vit", 0), ("vit", 4), ("dinov2-backbone", 4), ("resnet", 0)]
        ),
    ],
)
def test_it_fine_tunes_at_another_size_resumes_exactly_and_exports(name, lora):
    write_shapes(Path("shapes"))
    options = {"data.size": 42, "train.lora": lora, "recipe.fit_head": False, "data.flip": True}
    given = {"data": "shapes", "init_from": small(name), "steps": 40, "batch_size": 16, "lr": 5e-3, "options": options}
    result = zoo_core.train(RECIPE, out="whole", **given)
    assert result.metrics["accuracy"] > 0.9
    zoo_core.train(RECIPE, out="broken", stop_after=3, **given)
    zoo_core.train(RECIPE, out="broken", resume=True)
    assert_same_run("whole", "broken")
    (model := zoo_core.load("whole")).export("huggingface", "exported")
    photos = write_photos(Path("photos"))
    np.testing.assert_allclose(
        *(numbers(each.predict(photos)) for each in (model, imported("exported", "again"))), atol=1e-5
    )


def test_the_resnets_of_torchvision_need_no_config():
    Path("weights").mkdir()
    PyTorchResNet().write_sample(Path("weights"))
    config = imported("weights/model.safetensors", "run")._run.config
    assert (config.names["model"], config.model.widths, config.data.interpolation) == ("resnet", (4, 8), "bilinear")


@pytest.mark.parametrize(
    ("config", "word"),
    [
        ({"model_type": "swin"}, "swin"),
        ({"architecture": "efficientnet_b0", "pretrained_cfg": {}}, "efficientnet_b0"),
        ({"architecture": "resnet50d", "pretrained_cfg": {}}, "resnet50d"),
    ],
)
@pytest.mark.parametrize("command", [["import", RECIPE], ["train", "mobilenetv2-cifar10", "--init-from"]])
def test_an_unknown_model_is_refused_before_its_weights_are_read(config, word, command, zoo):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    Path("model/model.safetensors").write_text("reading this would be another error")
    assert zoo(*command, "model", "--out", "run").refused(word, "dinov2", "vit", "resnet50", "mobilenetv2_100")


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("config.json", {"num_channels": 1}, "num_channels"),
        ("config.json", {"hidden_act": "mish"}, "mish"),
        ("config.json", {"image_size": [32, 48]}, "not square"),
        ("preprocessor_config.json", {"size": {"height": 32, "width": 48}}, "not square"),
        ("preprocessor_config.json", {"size": {"shortest_edge": 32}}, "not square"),
        ("preprocessor_config.json", {"resample": 1}, "filter 1"),
        ("preprocessor_config.json", {"image_processor_type": "DonutImageProcessor"}, "Donut"),
    ],
)
def test_what_zoo_cannot_follow_is_refused_before_the_weights_are_read(file, change, words, zoo):
    (small("vit") / file).write_text(json.dumps(CASES["vit"]["files"][file] | change))
    Path("vit/model.safetensors").write_text("reading this would be another error")
    assert zoo("import", RECIPE, "vit", "--out", "run").refused(words)


def test_weights_of_a_relative_and_a_backbone_without_a_head_are_told_apart(zoo):
    assert zoo("import", RECIPE, small("vit"), "--set", "model.name=dinov2", "--out", "run").refused("model.name=vit")
    write_shapes(Path("shapes"))
    assert zoo("import", RECIPE, small("vit-backbone"), "--data", "shapes", "--out", "run").refused("no trained head")
    imported("vit-backbone", "run")
    assert zoo("eval", "run", "--data", "shapes").refused("no head", "--init-from")
