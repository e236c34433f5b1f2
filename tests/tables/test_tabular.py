import tomllib
from pathlib import Path

import numpy as np
import polars
import pytest
from mindspore import Tensor

import zoo_core
from helpers import assert_close
from reading import recognised, splits_of
from zoo_core import UserError
from zoo_datasets import Table, TableFields
from zoo_models import DeepFm

EAGER = {"train.mode": "pynative"}
GENRES = ("Action", "Comedy", "Drama")
both_models = pytest.mark.parametrize("model", ["mlp-ensemble", "deepfm"])


def films(count=600):
    rng = np.random.default_rng(0)
    has, length = rng.random((count, 3)) < 0.5, rng.uniform(80, 180, count).round(1)
    genres = ["|".join(rng.permutation(np.compress(marks, GENRES))) for marks in has]
    return {"title": [f"film {n}" for n in range(count)], "length": length, "genres": genres}, has, length


def train(columns, out="run", options=EAGER, **given):
    polars.DataFrame(columns).write_csv("films.csv")
    return zoo_core.train("tabular", data="films.csv", out=out, options=options, **{"steps": 120} | given)


@pytest.mark.end_to_end
@both_models
def test_many_classes_come_from_a_number_and_a_cell_with_several_values(model, capsys):
    columns, has, length = films()
    result = train(
        columns | {"label": np.where(has[:, 1], "funny", np.where(length > 130, "long", "short"))},
        options={"model.name": model},
    )
    assert result.metrics["accuracy"] > 0.93
    said = capsys.readouterr().err
    assert "Left out: title" in " ".join(said.split()) and "click" not in said
    rows = [{"length": 170, "genres": cell} for cell in ("Drama|Comedy", ["Comedy", "Drama"], "Drama|Western")]
    answers = zoo_core.load("run").predict(rows)
    assert [answer["prediction"] for answer in answers] == ["funny", "funny", "long"]
    assert_close(answers[0], answers[1], 1e-6)


@pytest.mark.end_to_end
@both_models
def test_a_large_amount_is_predicted_and_scored_in_its_own_units(model):
    columns, has, length = films()
    takings = 5e6 + 2e4 * length + 1e6 * has[:, 0] + 0.5
    result = train(columns | {"label": takings}, options=EAGER | {"model.name": model})
    assert 100 < result.metrics["mae"] <= result.metrics["rmse"] < takings.std() / 5
    (answer,) = zoo_core.load("run").predict([{"length": 100, "genres": "Action"}])
    assert answer["prediction"] == pytest.approx(8e6, rel=0.03)
    with pytest.raises(UserError, match="no classes to weigh"):
        train(columns | {"label": takings}, "weighted", {"model.name": model, "train.class_weights": "balanced"})


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["tabular", "deepfm-criteo"])
def test_class_weights_move_the_odds_and_one_answer_for_all_is_warned_of(recipe, capsys):
    """The features say nothing, so the best odds are those of the weighted classes: 1 to 4 becomes 2 to 1."""
    Path("rows.csv").write_text("shop,label\n" + ("a,gone\n" + "a,stayed\n" * 4) * 40)
    options = EAGER | {"train.class_weights": "gone=8", "model.dropout": 0}
    zoo_core.train(recipe, data="rows.csv", preset="tiny", batch_size=180, lr=0.05, out="run", options=options)
    (answer,) = zoo_core.load("run").predict([{"shop": "a"}])
    assert list(answer["probabilities"]) == ["stayed", "gone"]
    assert answer["probabilities"]["gone"] == pytest.approx(2 / 3, abs=0.03)
    assert "gives all 20 scored rows the same answer" in capsys.readouterr().err


@pytest.mark.end_to_end
def test_labels_that_a_test_file_spells_otherwise_agree_with_the_known_ones(zoo):
    Path("train.csv").write_text("30, clerk, <=50K\n50, chief, >50K\n41, clerk, <=50K\n" * 8)
    Path("test.csv").write_text("30, clerk, <=50K.\n50, chief, >50K.\n")
    command = "train", "tabular", "--data", ".", "--set", "data.label=3", "--set", "train.mode=pynative", "--steps", 30
    assert zoo(*command, "--out", "run", "--json").json["metrics"]["accuracy"] == 1


@pytest.mark.end_to_end
def test_training_on_from_a_run_keeps_its_ids_and_labels(tiny_run):
    start = tiny_run("tabular").run
    Path("more.csv").write_text(
        "label,charge,months,services,contract,note\n" + "Yes,9.5,2,tv,new,a\nNo,8,70,,x,b\n" * 10
    )
    zoo_core.train("tabular", data="more.csv", init_from=start, steps=1, out="run", options=EAGER)
    stored = tomllib.loads(Path("run/config.toml").read_text())["data"]
    assert (stored["numeric"], stored["ignore"]) == (["months", "charge"], ["note"])
    for name in (TableFields.FILE, "labels.json"):
        assert Path("run/assets", name).read_text() == Path(start, "assets", name).read_text()


@pytest.mark.parametrize(
    ("labels", "task"),
    [(["a", "b", "c"], "classification"), ([1, 2, 5], "classification"), ([0.5, 2], "regression"),
     (range(1000, 1300, 10), "regression"), (range(30), "classification"),
     ([*range(30), *range(5, 25), *range(9, 21), *range(12, 18)], None)],
)  # fmt: skip
def test_the_labels_decide_the_task_or_it_asks(labels, task):
    Path("rows.csv").write_text("size,label\n" + "".join(f"7.5,{label}\n" for label in labels) * 3)
    if task is None:
        with pytest.raises(UserError, match=r"data\.task=classification or --set data\.task=regression"):
            recognised(Table, "rows.csv")
    else:
        assert recognised(Table, "rows.csv").task == task


def test_a_common_number_gets_a_bucket_of_its_own_and_outliers_are_clamped(tmp_path):
    gains = [0] * 900 + list(range(1, 100)) + [10**9]
    Path("rows.csv").write_text("gain,label\n" + "".join(f"{gain},{n % 2}\n" for n, gain in enumerate(gains)))
    split = splits_of(Table, "rows.csv").whole_train
    fields = TableFields.learn(split.chunks(), split.dataset, min_count=0, buckets=10, scratch=tmp_path)
    ids, values = fields.encode(next(split.chunks()), fields.vocab_size)
    assert len(set(ids[:900, 1])) == 1 and len(set(ids[900:, 1]) - {ids[0, 1]}) == 10 and values.max() == 5


def test_each_output_is_the_sum_of_its_three_terms():
    network = DeepFm(vocab_size=9, embedding=4, tower=(5,)).build(fields=3, outputs=3).set_train(False)
    rng = np.random.default_rng(0)
    w = {name: rng.normal(size=weight.shape).astype(np.float32) for name, weight in network.parameters_and_names()}
    zoo_core.load_weights(network, w, "weights")
    ids, values = rng.integers(9, size=(2, 3), dtype=np.int32), rng.random((2, 3), np.float32)
    vectors = w["embeddings.weight"][ids] * values[..., None]
    pairs = sum(vectors[:, one] * vectors[:, other] for one, other in ((0, 1), (0, 2), (1, 2)))
    hidden = np.maximum(vectors.reshape(2, -1) @ w["tower.1.weight"].T + w["tower.1.bias"], 0)
    expected = (w["linear.weight"][ids] * values[..., None]).sum(1) + pairs @ w["pairs.weight"].T
    expected += hidden @ w["tower.4.weight"].T + w["tower.4.bias"]
    np.testing.assert_allclose(network(Tensor(ids), Tensor(values)).asnumpy(), expected, atol=1e-4)


@pytest.mark.real_data
@both_models
def test_adult_is_ranked_better_than_by_logistic_regression(data, model):
    options = {"model.name": model, "data.label": "15", "data.rename_labels": "<=50K.-><=50K,>50K.->>50K"}
    epochs = None if model == "deepfm" else 6  # a tenth of the usual ones
    result = zoo_core.train("tabular", data=data / "adult", options=options, epochs=epochs, out="run")
    assert result.n == 16_281 and result.metrics["auc"] > 0.92


@pytest.mark.end_to_end
def test_the_command_that_began_a_run_resumes_it_although_zoo_ignores_a_further_column():
    columns, has, _ = films(200)
    columns |= {"id": range(200), "noise": np.resize([1.5, 2.5, 4.0], 200), "label": has[:, 0]}
    options = EAGER | {"data.ignore": "noise"}
    train(columns, options=options, steps=2)
    assert {"id", "noise"} <= set(tomllib.loads(Path("run/config.toml").read_text())["data"]["ignore"])
    assert train(columns, options=options, steps=4, resume=True).step == 4
    with pytest.raises(UserError, match=r"data\.ignore was"):
        train(columns, options=EAGER | {"data.ignore": "length"}, steps=6, resume=True)
