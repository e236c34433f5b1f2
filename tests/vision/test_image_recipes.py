import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import zoo_core
from helpers import last_tensors
from seeded import seeded_images
from zoo_core.inference.engine import Engine
from zoo_core.runtime.compiled import eager
from zoo_mindcv import MindCv
from zoo_models import MobileNetV2, Vgg16
from zoo_vision.samples import write_shapes

RECIPE = "mobilenetv2-cifar10"


@pytest.fixture
def run(tiny_run):
    write_shapes(Path("shapes"))
    return tiny_run(RECIPE).run


@pytest.mark.parametrize("emptied", [False, True])
def test_classes_keep_their_meaning_when_the_first_is_absent_from_the_scored_data(run, emptied):
    model = zoo_core.load(run)
    shutil.rmtree("shapes/val/blue-cross")
    if emptied:
        Path("shapes/val/blue-cross").mkdir()
    right = [answer["prediction"] == Path(answer["input"]).parent.name for answer in model.predict(["shapes/val"])]
    scored = model.evaluate("shapes/val")
    assert (scored.n, scored.metrics["accuracy"]) == (40, np.mean(right))
    assert np.mean(right) > 0.6


def test_a_class_that_the_model_does_not_know_is_named(run, zoo):
    Path("shapes/val/red-disc").rename("shapes/val/yellow-star")
    assert zoo("eval", run, "--data", "shapes/val").refused("yellow-star", "does not know")


def test_predict_takes_files_and_folders_and_names_each_input(run, zoo):
    answers = zoo("predict", run, "shapes/val/red-disc/3.png", "shapes/val/green-square", "--json").json
    assert len(answers) == 21 and answers[0]["input"] == "shapes/val/red-disc/3.png"
    assert list(answers[0]["probabilities"]) == ["blue-cross", "green-square", "red-disc"]
    assert sum(answers[0]["probabilities"].values()) == pytest.approx(1)
    assert zoo("predict", run, "absent.jpg").refused("absent.jpg")


@pytest.mark.end_to_end
def test_fine_tuning_on_other_classes_renews_the_head_and_can_freeze_the_rest(run, zoo):
    for split in ("train", "val"):
        shutil.rmtree(f"shapes/{split}/red-disc")
    flags = ["--data", "shapes", "--init-from", run, "--steps", 2, "--batch-size", 4, "--no-eval", "--out", "tuned"]
    done = zoo("train", RECIPE, *flags, "--set", "recipe.freeze_backbone=true")
    assert done.status == 0 and "The head is new" in done.err
    before, after = last_tensors(run), load_file("tuned/checkpoints/step-2/weights.safetensors")
    assert {name for name in after if not np.array_equal(before[name], after[name])} == {
        "classifier.weight",
        "classifier.bias",
    }
    assert after["classifier.bias"].shape == (2,) and after["classifier.bias"].any()


def test_weights_of_another_network_and_a_frozen_random_backbone_are_refused(run, zoo):
    assert zoo("train", "vgg16-cifar10", "--data", "shapes", "--init-from", run).refused(RECIPE, "vgg16")
    wider = zoo("train", RECIPE, "--data", "shapes", "--init-from", run, "--set", "model.width=2")
    assert wider.refused("model.width", "--init-from scratch, which allows any size")
    assert zoo("train", RECIPE, "--data", "shapes", "--set", "recipe.freeze_backbone=true").refused("--init-from")


@pytest.mark.real_data
def test_a_lenet_checkpoint_matches_nothing(data, zoo):
    lenet = next((data / "lenet-ckpt").glob("*.ckpt"))
    assert zoo("import", RECIPE, lenet, "--out", "run").refused("None of the")


@pytest.mark.parametrize("model", [MobileNetV2(max_blocks=3), Vgg16(width=0.1, hidden=8, conv_bias=True), MindCv()])
def test_a_loaded_network_runs_as_a_program_and_a_single_image_gets_what_it_gets_in_a_batch(model):
    zoo_core.kernels.convert(network := model.build(classes=3, size=32).set_train(False))
    with eager():
        expected = zoo_core.Compiled(network)(images := seeded_images(32))
    engine = Engine(network, "float32", {})
    with engine.active():
        together, alone = (zoo_core.Compiled(network)(batch) for batch in (images, images[:1]))
    assert engine.executor.obstacles == []
    np.testing.assert_allclose(together, expected, atol=1e-6 * np.abs(expected).max())  # the mean has a kernel there
    np.testing.assert_allclose(alone, expected[:1], atol=1e-5 * np.abs(expected).max())
