"""Random resized crops, TrivialAugment, mixup and CutMix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import log_softmax

import zoo_core
from helpers import assert_same_run, gradients_of, job_of
from zoo_datasets.images.augmentation import random_box, trivial_augment
from zoo_vision.task import mixed

EVERY_KIND = {"preset": "tiny", "data.trivial_augment": True, "recipe.mixup": 1.0, "recipe.cutmix": 1.0}


@given(st.integers(40, 80), st.integers(40, 80), st.floats(0.1, 0.4), st.integers(0, 99))
def test_a_crop_lies_inside_and_has_the_area_and_shape_asked_for(width, height, min_area, seed):
    left, top, right, bottom = random_box(width, height, min_area, np.random.default_rng(seed))
    across, down = right - left, bottom - top
    assert 0 <= left < right <= width and 0 <= top < bottom <= height
    assert (across + 1) * (down + 1) >= min_area * width * height and 0.68 < across / down < 1.47


def test_trivial_augment_keeps_the_size_and_seldom_repeats_itself():
    image = Image.fromarray(np.random.default_rng(0).integers(40, 200, (32, 32, 3), np.uint8))
    changed = [trivial_augment(image, np.random.default_rng(seed)) for seed in range(100)]
    assert {(picture.size, picture.mode) for picture in changed} == {((32, 32), "RGB")}
    assert len({picture.tobytes() for picture in changed}) > 55


@pytest.mark.parametrize(("mixup", "cutmix"), [(1, 0), (0, 1)])
def test_the_share_of_a_label_is_that_of_its_pixels(mixup, cutmix):
    images = np.stack([np.ones((3, 20, 20), np.float32), np.zeros((3, 20, 20), np.float32)])
    for seed in range(20):
        blends, share = mixed(images, mixup, cutmix, np.random.default_rng(seed))
        assert blends.mean((1, 2, 3)) == pytest.approx([share, 1 - share], abs=1e-5)
        assert set(np.unique(blends)) <= {0, 1} if cutmix else np.ptp(blends[0]) == 0


def test_the_loss_of_a_blend_weighs_both_labels_and_their_classes(tmp_path):
    job = job_of("image-classifier", EVERY_KIND | {"train.class_weights": "blue-cross=3"}, tmp_path / "job")
    [batch] = job.loader.batches(0)
    [[loss, *_]] = gradients_of(job, [batch])
    losses = -log_softmax(zoo_core.Compiled(job.task.network.set_train()).tensors(batch.arrays["images"]).asnumpy(), 1)
    targets = batch.arrays["targets"]
    share = batch.arrays["weights"][0] / (3 if targets[0] == 0 else 1)
    wanted = (share * np.eye(3)[targets] + (1 - share) * np.eye(3)[np.roll(targets, 1)]) * [3, 1, 1]
    assert 0 < share < 1 and loss == pytest.approx((wanted * losses).sum() / wanted.sum(), 1e-4)


@pytest.mark.end_to_end
def test_a_run_with_every_kind_resumes_exactly():
    options = EVERY_KIND | {"train.steps": 4, "train.mode": "pynative", "train.evaluate": False}
    zoo_core.train("image-classifier", options=options, out="whole")
    zoo_core.train("image-classifier", options=options, out="broken", stop_after=2)
    zoo_core.train("image-classifier", out="broken", resume=True)
    assert_same_run("whole", "broken")
