import json
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor

import zoo_core
from helpers import assert_close, criteo_line, losses
from seeded import seeded_clicks
from zoo_core import metrics
from zoo_models.deepfm.model import DeepFm
from zoo_tables.deepfm import PenalisedLoss
from zoo_tables.targets import LogLoss


def test_auc_counts_a_tie_as_half_and_is_undefined_for_one_class():
    scores = metrics.binary(np.array([0.0, 0.0, 1.0, -1.0]), np.array([1, 0, 1, 0]))
    assert scores["auc"] == pytest.approx(3.5 / 4)
    assert scores["average_precision"] == pytest.approx(0.5 * 1 + 0.5 * 2 / 3)
    assert scores["loss"] == pytest.approx((np.log(2) + np.log(1 + np.exp(-1))) / 2)
    assert np.isnan(metrics.binary(np.zeros(2), np.ones(2))["auc"])


def test_the_penalty_covers_both_whole_tables():
    network = DeepFm(vocab_size=500, embedding=8, tower=(4,)).build(fields=6)
    ids, values = seeded_clicks()
    terms = PenalisedLoss(network, LogLoss(), 0.3)(
        {"ids": Tensor(ids), "values": Tensor(values), "targets": Tensor(values[:, 0])}
    )
    squares = sum(np.square(table.weight.asnumpy()).sum() for table in (network.linear, network.embeddings))
    assert float(terms["l2"]) == pytest.approx(0.3 * squares / 2, rel=1e-4)


@pytest.mark.end_to_end
def test_raw_rows_from_training_to_prediction(zoo):
    numbers = ["-1", "-3", "-1000", "", str(2**31), "7"]
    Path("train.txt").write_text("".join(criteo_line(n % 2, numbers[n % 6], f"{n % 4:08x}") + "\n" for n in range(60)))
    Path("dev.txt").write_text("".join(criteo_line(n % 2, str(2**40), "deadbeef") + "\n" for n in range(4)))
    zoo_core.train("deepfm-criteo", data=".", preset="tiny", steps=3, batch_size=16, out="run")
    assert np.isfinite(losses("run")).all()
    features = json.loads(Path("run/assets/features.json").read_text())
    assert "deadbeef" not in features["categories"][0] and max(features["scales"]) == 2**31

    rows = [criteo_line(None, "", "00000001"), criteo_line(None, "5", "deadbeef")]
    Path("unlabelled.tsv").write_text("\n".join(rows))
    answers = zoo("predict", "run", "--data", "unlabelled.tsv", "--json").json
    assert [list(answer["probabilities"]) for answer in answers] == [["0", "1"]] * 2
    assert [answer.pop("row") for answer in answers] == [1, 2]
    assert_close(zoo("predict", "run", rows[1], "--json").json, answers[1:], 1e-6)
    assert zoo("eval", "run", "--data", "unlabelled.tsv").refused("labels are missing")


@pytest.mark.end_to_end
def test_training_on_from_a_run_keeps_its_ids(tiny_run):
    start = tiny_run("deepfm-criteo").run
    Path("more.csv").write_text("click,price,visits,device,product\n" + "1,9,2,watch,books\n0,99,,phone,hats\n" * 10)
    zoo_core.train("deepfm-criteo", data="more.csv", init_from=start, steps=1, batch_size=4, out="run")
    assert Path("run/assets/features.json").read_text() == Path(start, "assets/features.json").read_text()


def test_a_tower_that_trains_in_float16_is_scored_and_exported_in_float32():
    def logits(half, training):
        np.random.seed(0)
        network = DeepFm(vocab_size=500, embedding=8, tower=(4,), half_tower=half).build(fields=6)
        return network.set_train(training)(*map(Tensor, seeded_clicks())).asnumpy()

    np.testing.assert_array_equal(logits(half=True, training=False), logits(half=False, training=False))
    assert 0 < np.abs(logits(half=True, training=True) - logits(half=False, training=True)).max() < 1e-3
