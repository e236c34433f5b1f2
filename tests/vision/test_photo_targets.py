"""Photos with several labels or a number, and what `image-classifier` decides from the training images."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score

import zoo_core
from image_models import ANSWERS, write_model
from zoo_vision.features import survives_mirroring

RECIPE, COLOURS = "image-classifier", ("red", "green", "blue")
CASES = json.loads(ANSWERS.read_text())


def write_table(header, row_of, counts=(("train", 160), ("dev", 40))):
    """`row_of` gives the pixels and the cells of a row, from a generator."""
    Path("photos/images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for split, count in counts:
        lines = [f"file,{header}"]
        for number in range(count):
            pixels, cells = row_of(rng)
            noisy = pixels + rng.integers(0, 40, (32, 32, 3))
            Image.fromarray(noisy.astype(np.uint8)).save(f"photos/images/{split}{number}.png")
            lines.append(f"{split}{number}.png,{cells}")
        Path(f"photos/{split}.csv").write_text("\n".join(lines) + "\n")


def some_colours(rng):
    flags = np.unpackbits(np.uint8(rng.integers(1, 8)))[-3:].astype(int)
    return 200 * flags, "|".join(name for name, flag in zip(COLOURS, flags, strict=True) if flag)


def priced_by_shade(rng):
    shade = rng.uniform(0, 200)
    return np.full(3, shade), f"{50_000 + 1000 * shade:.1f}"


def trained(start, **options):
    source = write_model(CASES[start], Path(start))
    arguments = {"data": "photos", "init_from": source, "steps": 3, "lr": 1e-6, "out": "run"}
    return zoo_core.train(RECIPE, **arguments, options={"train.mode": "pynative"} | options)


def dev_truth():
    return [line.split(",")[1] for line in Path("photos/dev.csv").read_text().splitlines()[1:]]


def predictions(run):
    return [answer["prediction"] for answer in zoo_core.load(run).predict(data="photos/dev.csv")]


def exported_and_imported():
    zoo_core.load("run").export("huggingface", "exported")
    return zoo_core.import_model(RECIPE, "exported", out="again").run


@pytest.mark.end_to_end
def test_a_photo_has_several_labels(zoo):
    write_table("tags", some_colours)
    result, predicted = trained("resnet", **{"recipe.mixup": 0.2}), predictions("run")
    truth, guessed = (
        [[name in row for name in COLOURS] for row in rows]
        for rows in ([cell.split("|") for cell in dev_truth()], predicted)
    )
    assert (
        result.metrics["f1"] == pytest.approx(f1_score(truth, guessed, average="micro")) and result.metrics["f1"] > 0.85
    )
    assert predictions(exported_and_imported()) == predicted
    assert zoo("report", "run", "--out", "report.html").status == 0
    assert zoo("export", "run", "--format", "onnx", "--out", "model.onnx").status == 0


def test_a_fault_in_the_given_table_is_named_although_several_folders_lie_beside_it():
    write_table("price", priced_by_shade, [("train", 30)])
    Path("photos/masks").mkdir()
    with Path("photos/train.csv").open("a") as table:
        table.write("train0.png,1,2\n")
    with pytest.raises(zoo_core.UserError, match=r"train\.csv, line 32"):
        zoo_core.train(RECIPE, preset="tiny", data="photos/train.csv", dry_run=True)


@pytest.mark.end_to_end
def test_a_photo_has_a_number_in_the_units_of_the_data(zoo):
    write_table("price", priced_by_shade)
    result, predicted = trained("vit"), predictions("run")
    errors = np.array(predicted) - np.array(dev_truth(), float)
    assert result.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-4)
    assert result.metrics["rmse"] < 20_000  # the prices deviate by 58,000
    for run in (exported_and_imported(), zoo_core.import_model(RECIPE, "run", out="copy").run):
        assert predictions(run) == pytest.approx(predicted, 1e-4)
    assert zoo("report", "run", "--out", "report.html").status == 0
    assert zoo("export", "run", "--format", "onnx", "--out", "model.onnx").status == 0


@pytest.mark.end_to_end
@pytest.mark.parametrize(("header", "row_of", "metric", "least"), [
    ("tags", some_colours, "f1", 0.9), ("price", priced_by_shade, "pearson", 0.9)
])  # fmt: skip
def test_gradients_alone_learn_them_too(header, row_of, metric, least):
    write_table(header, row_of)
    assert zoo_core.train(RECIPE, preset="tiny", data="photos", steps=100).metrics[metric] > least


def test_mirroring_is_safe_only_if_mirror_images_are_predicted_as_well_and_well():
    rng = np.random.default_rng(0)
    targets = np.eye(3)[np.arange(90) % 3]
    good, other_good = (targets + rng.normal(0, 0.1, targets.shape) for _ in range(2))
    assert survives_mirroring(targets, good, other_good)
    assert not survives_mirroring(targets, good, other_good[:, [1, 0, 2]])  # left becomes right
    assert not survives_mirroring(targets, good, targets + rng.normal(0, 0.2, targets.shape))  # as text looks strange
    blind = np.c_[np.tile(good[:, :2].mean(1, keepdims=True), 2), good[:, 2]]  # left and right look alike
    assert not survives_mirroring(targets, blind, blind)


def by_side(rng):
    pixels, side = np.zeros((32, 32, 3)), rng.integers(2)
    pixels[:, 16 * side : 16 * side + 16] = 200
    return pixels, ("left", "right")[side]


def by_colour(rng):
    return 200 * np.eye(3)[colour := rng.integers(3)], COLOURS[colour]


@pytest.mark.end_to_end
@pytest.mark.parametrize(("row_of", "flips"), [(by_side, False), (by_colour, True)])
def test_the_training_images_decide_whether_they_are_mirrored(row_of, flips):
    write_table("label", row_of)
    assert trained("resnet").metrics["accuracy"] > 0.8
    assert tomllib.loads(Path("run/config.toml").read_text())["data"]["flip"] is flips


@pytest.mark.end_to_end
def test_features_that_are_good_enough_leave_the_backbone_as_it_is():
    write_table("label", by_colour)
    result = zoo_core.train(RECIPE, data="photos", init_from=write_model(CASES["dinov2-backbone"], Path("start")))
    assert (result.step, result.metrics["accuracy"], result.warnings) == (1, 1.0, [])
    before = zoo_core.import_model(RECIPE, "start", out="imported").run
    vectors = [zoo_core.load(run).predict(data="photos/dev.csv", embed=True) for run in (before, result.run)]
    np.testing.assert_allclose(*([answer["prediction"] for answer in each] for each in vectors), atol=1e-6)


@pytest.mark.pretrained
@pytest.mark.real_data
def test_the_default_run_knows_the_flowers(data):
    result = zoo_core.train(RECIPE, data=data / "flowers-750/flowers-750.tar.gz")
    assert result.n == 250 and result.metrics["accuracy"] >= 0.96
