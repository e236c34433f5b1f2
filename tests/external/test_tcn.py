import random
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor

import zoo_core
from helpers import assert_close, job_of, logged, parameter_count
from zoo_tcn.data import Series
from zoo_tcn.network import Tcn
from zoo_tcn.recipe import TcnBinary
from zoo_tcn.task import StepFeatures

RECIPE = "tcn-binary"


@pytest.mark.parametrize(("weight_norm", "count"), [(False, 11_041), (True, 11_169)])
def test_the_worked_parameter_count(weight_norm, count):
    assert parameter_count(Tcn(blocks=(32, 32), weight_norm=weight_norm).build(numeric=8)) == count


def test_a_step_changes_no_earlier_output_and_none_beyond_the_reach():
    network = Tcn(blocks=(32, 32)).build(numeric=2, categories=[3], static=[1])
    features = np.ones((1, 30, 3), np.float32)
    changed = features.copy()
    changed[0, 10] = 9, -4, 2
    moved = np.flatnonzero(network(Tensor(features)).asnumpy() != network(Tensor(changed)).asnumpy())
    assert (moved.min(), moved.max()) == (10, 10 + 2 * 2 * 3)


def test_padding_does_not_reach_the_statistics_of_the_head():
    network = Tcn(blocks=(8,), dropout=0, head_dropout=0).build(numeric=2).set_train()
    features = np.random.default_rng(0).normal(size=(2, 9, 2)).astype(np.float32)
    alone = network(Tensor(features[:, :5]), Tensor(np.ones((2, 5), np.float32))).asnumpy()
    padded = network(Tensor(features), Tensor(np.float32(np.tile(np.arange(9) < 5, (2, 1))))).asnumpy()
    np.testing.assert_allclose(padded[:, :5], alone, atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_statistics_leave_missing_numbers_out_and_need_no_numeric_column():
    numbers = np.array([[1, 7, np.nan], [5, 7, np.nan], [np.nan, 7, np.nan]])
    assert StepFeatures.learn([Series([], numbers, [["b"], ["a"], ["b"]])]) == StepFeatures(
        means=[3, 7, 0], deviations=[2, 1, 1], categories=[["a", "b"]]
    )
    assert StepFeatures.learn([Series([], np.empty((1, 0)), [["a"]])]) == StepFeatures([], [], [["a"]])


@pytest.mark.end_to_end
def test_running_metrics_come_in_mid_epoch_and_at_its_end(tiny_run):
    lines = [line for line in logged(tiny_run(RECIPE).run) if "running" in line]
    assert [line["step"] for line in lines] == [10, 15, 19, 29, 30, 38, 40]
    assert lines[-1]["running"]["auc"] > lines[0]["running"]["auc"] > 0.5 and lines[0]["running"]["average_precision"]


@pytest.mark.end_to_end
def test_rows_are_grouped_and_sorted_and_every_step_can_be_predicted(tiny_run, zoo):
    TcnBinary().write_sample(Path())
    header, *rows = Path("valid.csv").read_text().splitlines()
    random.Random(0).shuffle(rows)
    Path("shuffled.csv").write_text("\n".join([header, *rows]))
    model = zoo_core.load(tiny_run(RECIPE).run, options={"recipe.all_steps": True})
    ordered, shuffled = (
        {a["entity"]: a | {"row": 0} for a in model.predict(data=name)} for name in ("valid.csv", "shuffled.csv")
    )
    assert_close(shuffled, ordered, 1e-5)
    assert [step["time"] for step in ordered["valid-0"]["steps"]][:8] == list("01234567")
    entity_rows = [
        dict(zip(header.split(","), row.split(","), strict=True)) for row in rows if row.startswith("valid-0,")
    ]
    assert_close(model.predict([entity_rows])[0]["steps"], ordered["valid-0"]["steps"], 1e-5)
    Path("bad.csv").write_text(f"{header}\nm,0,1,1,fan,0\nm,1,hot,1,fan,0\n")
    assert zoo("eval", tiny_run(RECIPE).run, "--data", "bad.csv").refused("bad.csv, line 3", "heat", "hot")


@pytest.mark.real_data
def test_ecg200(data):
    result = zoo_core.train(RECIPE, data=data / "ucr/ECG200", preset="cpu", epochs=80, out="run")
    assert result.n == 100 and result.metrics["auc"] >= 0.88
    assert zoo_core.load("run").predict(["0.5, 1, 2"])[0]["probabilities"].keys() == {"-1", "1"}


def test_balanced_class_weights_give_both_classes_the_same_total(tmp_path):
    job = job_of(RECIPE, {"preset": "tiny", "train.class_weights": "balanced"}, tmp_path / "job")
    every = np.arange(len(job.rows))
    [batch] = job.task.batcher(job.rows, [every], training=True)(every, 0)
    weights, positive = batch.arrays["counted"], batch.arrays["targets"] == 1
    assert np.ptp(job.task.class_weights) > 0.1
    assert weights[positive].sum() == pytest.approx(weights[~positive].sum(), 1e-4)
