"""The ensemble's network, its stopping, its calibration and the importance of its columns."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars
import pytest
from mindspore import Tensor
from scipy.special import expit, softmax
from sklearn.metrics import mean_tweedie_deviance, roc_auc_score

import zoo_core
from helpers import assert_same_run, last_tensors, logged
from zoo_core import UserError
from zoo_models import MlpEnsemble
from zoo_tables.calibration import blend_amounts, blend_logits, log_loss
from zoo_tables.ensemble import EnsembleTask
from zoo_tables.losses import deviance, held_out_loss
from zoo_tables.targets import BoundedAmount

SMALL = {"model.designs": "wide,noisy", "model.members": 2, "model.width": 16}
EAGER = SMALL | {"train.mode": "pynative"}


def train(columns, out="run", options=EAGER, **given):
    polars.DataFrame(columns).write_csv("rows.csv")
    return zoo_core.train("tabular", data="rows.csv", out=out, options=options, **{"steps": 150} | given)


def test_the_network_is_a_weighted_mean_of_perceptrons_on_piecewise_linear_embeddings():
    model = MlpEnsemble(designs=("shallow",), members=2, width=5, embedding=3)
    network = model.build(ranks=2, values=1, outputs=1, bounds=(-1.5, 9.0), variation=0.5).set_train(False)
    rng = np.random.default_rng(0)
    w = {name: rng.normal(0, 0.02, p.shape).astype(np.float32) for name, p in network.parameters_and_names()}
    w["blend"], w["designs.0.scales"] = np.float32([0.9]), w["designs.0.scales"] / 2
    zoo_core.load_weights(network, w, "weights")
    features, found = rng.random((6, 3), np.float32), []
    for member in range(2):
        edges = np.pad(1.6 * w["designs.0.steps"][member].cumsum(1), ((0, 0), (1, 0), (0, 0)))
        edges -= edges.mean(1, keepdims=True)
        curves = [np.interp(features[:, n], np.linspace(0, 1, 33), edges[n, :, e]) for n in range(2) for e in range(3)]
        x = np.column_stack([features[:, 2], *curves]) * 240 * w["designs.0.scales"][member]
        for layer in ("designs.0.layers.0", "designs.0.layers.1"):
            x = x @ w[f"{layer}.weight"][member] * 16 / np.sqrt(x.shape[1])
            x += 1.6 * w[f"{layer}.bias"].reshape(2, -1)[member]
            x = np.where((x > 0) | (x.shape[1] == 1), x, np.expm1(x))
        found.append(np.expm1(0.5 * x[:, 0]) / 0.5)
    expected = 0.9 * np.mean(found, 0) + w["shift"]
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(network(Tensor(features)).asnumpy(), expected, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_calibration_undoes_overconfidence_and_a_shift_and_drops_a_useless_design(classes):
    rng, outputs = np.random.default_rng(0), classes if classes > 2 else 1
    logits = rng.normal(-1, 1.5, (20_000, outputs))
    chances = softmax(logits, 1) if outputs > 1 else np.c_[expit(-logits), expit(logits)]
    truth = (chances.cumsum(1) < rng.random((20_000, 1))).sum(1)
    designs = np.stack([3 * logits + np.arange(1, outputs + 1), rng.normal(size=logits.shape)])
    blend = blend_logits(designs, log_loss(truth, np.ones(20_000), outputs))
    assert blend.weights == pytest.approx([1 / 3, 0], abs=0.03)
    apart = np.einsum("k,krc->rc", blend.weights, designs) + blend.shift - logits
    assert np.abs(apart - (apart.mean(1, keepdims=True) if outputs > 1 else 0)).mean() < 0.06


@pytest.mark.parametrize("logarithms", ["some", "all"])
def test_the_better_design_weighs_more_only_on_many_rows(logarithms):
    rng = np.random.default_rng(0)
    truth = rng.gamma(9, 1, 20_000)
    target = BoundedAmount(9.0, 3.0, None, 0.0, 40.0, logarithms)
    designs = target.for_training(truth * np.exp(rng.normal(0, [[0.05], [0.3]], (2, 20_000))))[..., None]
    many, few = (blend_amounts(designs[:, :n], held_out_loss(target, truth[:n])).weights for n in (20_000, 30))
    assert many[0] > 0.93 and 0.5 < few[0] < 0.7 and many.sum() == pytest.approx(1)


def test_the_deviance_is_scikit_learns():
    truth, predicted = np.random.default_rng(0).gamma(2, size=(2, 50))
    expected = mean_tweedie_deviance(truth, predicted, power=1.7)
    assert deviance(np.log(predicted), truth, 1.7, np.exp).mean() == pytest.approx(expected)


@pytest.mark.end_to_end
def test_a_member_learns_nothing_from_the_labels_that_it_holds_out(monkeypatch):
    rng, collate = np.random.default_rng(0), EnsembleTask.collate
    columns = {"x": rng.normal(size=200), "label": rng.normal(size=200)}
    options = EAGER | {"model.designs": "noisy"}
    plain = last_tensors(train(columns, "plain", options, steps=20, stop_after=9).run)

    def with_other_labels(self, rows, chosen, key):
        changed = {name: rows[name] for name in rows}
        changed |= {} if key is None else {"target": np.where(rows["fold"] == 1, 9.0, rows["target"])}
        return collate(self, zoo_core.Rows.of([changed]), chosen, key)

    monkeypatch.setattr(EnsembleTask, "collate", with_other_labels)
    other = last_tensors(train(columns, "other", options, steps=20, stop_after=9).run)
    name = "designs.0.layers.1.weight"
    assert (plain[name][1] == other[name][1]).all() and (plain[name][0] != other[name][0]).any()


@pytest.mark.end_to_end
def test_it_stops_before_it_learns_the_noise_and_resumes_exactly_across_the_stop(capsys):
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.normal(size=300).round(3) for n in range(12)}
    columns["label"] = columns["x0"] + rng.normal(size=300)
    result = train(columns, options=SMALL | {"train.save_every": 1000}, steps=1000)
    assert result.step < 700 and "Stopping early" in capsys.readouterr().err
    losses = [line["held_out_losses"]["designs.0"] for line in logged("run") if "held_out_losses" in line]
    new = polars.DataFrame({f"x{n}": rng.normal(size=300) for n in range(12)})
    predicted = [answer["prediction"] for answer in zoo_core.load("run").predict(new)]
    assert losses[-1] > 1.1 * min(losses) and np.std(predicted - new["x0"].to_numpy()) < 0.4

    train(columns, "paused", SMALL | {"train.save_every": 1000}, steps=1000, stop_after=result.step - 30)
    for _ in range(2):  # the second time, there is nothing left to do
        resumed = zoo_core.train("tabular", out="paused", resume=True)
        assert (resumed.step, resumed.metrics, resumed.importance) == (result.step, result.metrics, result.importance)
    assert_same_run("paused", "run")


@pytest.mark.end_to_end
def test_dates_words_and_gaps_decide_the_label_and_are_the_columns_that_matter(zoo):
    rng, count = np.random.default_rng(0), 900
    days = [date(2022, 1, 1) + timedelta(int(n)) for n in rng.integers(700, size=count)]
    waits, is_angry, has_gap = rng.integers(20, size=count), rng.random(count) < 0.5, rng.random(count) < 0.5
    fillers = rng.choice(["the", "parcel", "came", "today", "again", "box", "was", "a", "it", "for"], (count, 6))
    columns = {
        "Ordered": list(map(str, days)),
        "sent": [str(day + timedelta(int(wait))) for day, wait in zip(days, waits, strict=True)],
        "<b>note</b>": [" ".join([*words, "awful" * bool(a)]) for words, a in zip(fillers, is_angry, strict=True)],
        "age": polars.Series(np.where(has_gap, np.nan, rng.normal(size=count)), nan_to_null=True),
        "noise": rng.normal(size=count).round(3),
        "label": np.where(np.sum([waits >= 10, is_angry, has_gap], 0) > 1, "left", "stayed"),
    }
    result = train(columns, steps=300)
    *used, last = result.importance
    assert result.metrics["auc"] > 0.99 and last == "noise" and "Ordered" in used
    assert min(result.importance[name] for name in used) > 0.05 > abs(result.importance["noise"])
    assert zoo("eval", "run", "--json").json["importance"] == pytest.approx(result.importance, abs=1e-3)
    zoo("report", "run", "--out", "report.html")
    page = Path("report.html").read_text()
    assert "Which columns matter" in page and page.count("<rect") == 5 and "<b>note" not in page
    assert "2022-" not in next(Path("run/checkpoints").glob("*/probes.json")).read_text()


@pytest.mark.end_to_end
@pytest.mark.parametrize("model", ["mlp-ensemble", "deepfm"])
def test_importance_is_what_shuffling_the_raw_column_costs(model):
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=3000).round(3), rng.choice(["a", "b", "c"], 3000)
    rows = polars.DataFrame({"x": x, "kind": kind, "label": rng.random(3000) < expit(2 * x + 3 * (kind == "a") - 1)})
    options = (EAGER if model == "mlp-ensemble" else {"train.mode": "pynative"}) | {"model.name": model}
    zoo_core.train("tabular", data=rows[:1000], out="run", steps=80, options=options)
    loaded, scored = zoo_core.load("run"), rows[1000:]

    def auc(frame):
        return roc_auc_score(scored["label"], [list(a["probabilities"].values())[1] for a in loaded.predict(frame)])

    expected = {n: auc(scored) - auc(scored.with_columns(polars.col(n).shuffle(1))) for n in ("x", "kind")}
    assert loaded.evaluate(scored).importance == pytest.approx(expected, abs=0.025) and expected["kind"] > 0.08


@pytest.mark.end_to_end
def test_a_rare_class_gets_its_true_probabilities_with_no_option():
    rng = np.random.default_rng(0)
    x = rng.normal(size=12_000).round(3)
    chances = expit(2 * x - 6)
    rows = polars.DataFrame({"x": x, "other": rng.normal(size=12_000), "label": rng.random(12_000) < chances})
    zoo_core.train("tabular", data=rows, out="run", steps=200, evaluate=False, options=EAGER)
    found = np.array([list(answer["probabilities"].values())[1] for answer in zoo_core.load("run").predict(rows)])
    assert found.mean() == pytest.approx(chances.mean(), rel=0.2) and np.abs(found - chances).mean() < 0.005


@pytest.mark.end_to_end
def test_the_predictions_of_skewed_amounts_with_zeros_add_up_to_their_total():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000).round(3)
    mean = 100 * np.exp(x)
    claims = mean * rng.gamma(2, 0.5, 4000) * (rng.random(4000) < 0.5) * 2
    train({"x": x, "label": claims.round(2)}, steps=200, evaluate=False)
    found = np.array([answer["prediction"] for answer in zoo_core.load("run").predict(data="rows.csv")])
    assert found.min() >= 0 and found.sum() == pytest.approx(claims.sum(), rel=0.07)
    assert np.median(np.abs(np.log(found / mean))) < 0.15


@pytest.mark.end_to_end
def test_training_on_follows_the_earlier_model_and_deepfm_refuses_what_it_cannot_read():
    columns = {"x": np.arange(60) % 7 / 2, "day": [f"2024-01-{n % 28 + 1:02}" for n in range(60)], "label": [0, 1] * 30}
    deepfm = {"train.mode": "pynative", "model.name": "deepfm"}
    train(columns, "deepfm", deepfm, steps=2)
    train(columns, "further", {"train.mode": "pynative"}, steps=2, init_from="deepfm")
    assert 'name = "deepfm"' in Path("further/config.toml").read_text()
    train(columns, "ensemble", steps=2)
    train(columns, "again", {"train.mode": "pynative"}, steps=2, init_from="ensemble")
    assert len(zoo_core.load("again").predict([{"x": 1, "day": "2030-01-01"}])) == 1
    with pytest.raises(UserError, match="reads no dates"):
        train(columns, "dated", deepfm | {"data.dates": "day"})
    with pytest.raises(UserError, match=r"recipe\.l2 is an option of DeepFM"):
        train(columns, "penalised", EAGER | {"recipe.l2": 1})


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "label", "catboost"), [("concrete", "strength", 3.90), ("titanic", "survived", 0.143)]
)
def test_a_public_table_is_predicted_about_as_well_as_by_catboost(data, name, label, catboost):
    metrics = zoo_core.train("tabular", data=data / "tables" / name, options={"data.label": label}, out="run").metrics
    assert (metrics["rmse"] if "rmse" in metrics else 1 - metrics["auc"]) < 1.15 * catboost
