"""Existing data code as a data set, with its own randomness."""

import numpy as np
import pytest

import zoo_core
from helpers import assert_same_run, job_of

SOURCE = '''
import mindspore.dataset as ds
import numpy as np
from mindspore import nn
from zoo_arrays import ArrayRecipe
from zoo_datasets import ArrayPipeline, ImagePipeline

X, Y = np.arange(40, dtype=np.float32).reshape(-1, 1), np.arange(40) // 20

class Line(ArrayRecipe):
    """A line."""
    standardize: bool = False
    def network(self, shape, outputs):
        return nn.Dense(shape[0], outputs)

class Fixed(ArrayPipeline):
    def examples(self, split):
        return zip(X, Y)

class Noisy(ArrayPipeline):
    def examples(self, split):
        return ((x + np.random.uniform(0, 0.5), y) for x, y in zip(X, Y))

class Vouched(Noisy):
    may_be_random = False

class Wild(ArrayPipeline):
    def examples(self, split):
        return ((x + np.random.default_rng().uniform(0, 0.5), y) for x, y in zip(X, Y))

class Shuffled(ArrayPipeline):
    def examples(self, split):
        return ds.NumpySlicesDataset((X, Y), shuffle=True)

class Permuted(ArrayPipeline):
    def examples(self, split):
        return ((X[row], Y[row]) for row in np.random.permutation(40))

class Scrambled(ArrayPipeline):
    def examples(self, split):
        return ((X[row], Y[row]) for row in np.random.default_rng().permutation(40))

class Batched(ArrayPipeline):
    def examples(self, split):
        return ds.NumpySlicesDataset((X, Y)).batch(4)

class Crops(ImagePipeline):
    splits = ("train", "dev")
    def examples(self, split):
        images = np.random.default_rng(len(split)).integers(255, size=(16, 40, 40, 3), dtype=np.uint8)
        pipeline = ds.NumpySlicesDataset((images, np.arange(16) % 2), ["image", "label"], shuffle=False)
        return pipeline.map(ds.vision.RandomCrop(32), "image") if split == "train" else pipeline
'''
QUICK = {"train.mode": "pynative", "train.batch_size": 4, "train.shuffle": False}


@pytest.fixture(autouse=True)
def pipelines(install):
    classes = "Fixed", "Noisy", "Vouched", "Wild", "Shuffled", "Permuted", "Scrambled", "Batched", "Crops"
    names = {name.lower(): f"zoo_pipes:{name}" for name in classes}
    install("zoo-pipes", {"recipes": {"line": "zoo_pipes:Line"}, "datasets": names}, {"zoo_pipes.py": SOURCE})


def epochs_of(name, scratch):
    loader = job_of("line", QUICK | {"data.name": name}, scratch / name).loader
    assert loader.size == 36
    return np.concatenate([loader.batches(update)[0].arrays["inputs"] for update in range(27)]).reshape(3, 36)


def test_each_epoch_gets_a_fresh_draw_of_the_same_rows(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("zoo_core.training.random_data._COMPARED", 8)  # all of one class
    fixed = epochs_of("fixed", tmp_path)
    assert (fixed == fixed[0]).all() and "random" not in capsys.readouterr().err
    noisy = epochs_of("noisy", tmp_path)
    assert (np.floor(noisy) == fixed).all() and len(np.unique(noisy)) == noisy.size
    assert "afresh for each epoch" in (said := capsys.readouterr().err) and "Warning" not in said


def test_a_data_set_that_says_it_is_not_random_is_read_once(tmp_path):
    """Noisy is tested although it derives from Arrays, which says the same, since it does not say so itself."""
    vouched = epochs_of("vouched", tmp_path)
    assert (vouched == vouched[0]).all()


def test_a_draw_that_cannot_be_repeated_is_warned_of_and_still_resumes(zoo):
    assert "neither a second run nor a resumed one" in zoo("train", "line", "--data", "wild", "--dry-run").err
    zoo_core.train("line", data="wild", options=QUICK, steps=12, stop_after=5, out="run")
    assert zoo_core.train("line", out="run", resume=True).step == 12


def test_a_pipeline_that_shuffles_never_trains_on_the_held_out_rows(tmp_path, capsys):
    job = job_of("line", QUICK | {"data.name": "shuffled"}, tmp_path / "job")
    seen = {value.item() for update in range(27) for value in job.loader.batches(update)[0].arrays["inputs"]}
    held_out = {value.item() for value in job.scorer._splits["dev"].rows["inputs"]}
    assert (len(seen), len(seen | held_out)) == (36, 40) and "every epoch gets the same draw" in capsys.readouterr().err


@pytest.mark.end_to_end
@pytest.mark.parametrize("name", ["shuffled", "permuted"])
def test_later_commands_score_a_pipeline_that_shuffles_on_the_rows_that_were_held_out(name):
    trained = zoo_core.train("line", data=name, options=QUICK, steps=12, stop_after=10, seed=3, out="run")
    assert zoo_core.load("run").evaluate().metrics["loss"] == pytest.approx(trained.metrics["loss"], rel=1e-5)
    assert zoo_core.train("line", out="run", resume=True).step == 12


def test_no_rows_are_held_out_of_an_order_that_cannot_be_repeated(zoo):
    assert zoo("train", "line", "--data", "scrambled").refused("another order", "--no-eval")
    assert zoo("train", "line", "--data", "scrambled", "--no-eval", "--dry-run").status == 0


@pytest.mark.end_to_end
def test_a_mindspore_pipeline_with_random_crops_resumes_exactly(capsys):
    options = QUICK | {"preset": "tiny", "data.name": "crops", "train.steps": 10}
    zoo_core.train("image-classifier", options=options, out="whole")
    assert "afresh for each epoch" in capsys.readouterr().err
    zoo_core.train("image-classifier", options=options, out="broken", stop_after=6)
    zoo_core.train("image-classifier", out="broken", resume=True)
    assert_same_run("whole", "broken")
    assert zoo_core.load("whole").evaluate().n == 16


def test_batches_are_refused(zoo):
    assert zoo("train", "line", "--data", "batched").refused("train example 1", "`batch`")
