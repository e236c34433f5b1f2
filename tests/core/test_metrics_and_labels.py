import csv
import math
from pathlib import Path

import numpy as np
import pytest

from zoo_core import Labels, UserError, metrics
from zoo_core.cli.answers import save_answers


def test_classification_by_hand():
    guesses, truth = np.array([1, 1, 1, 0, 0, 0, 0, 1]), np.array([1, 1, 0, 0, 0, 1, 1, 1])  # TP 3, FP 1, TN 2, FN 2
    found = metrics.classification(np.eye(2)[guesses] * math.log(3), truth, ["accuracy", "f1", "matthews", "loss"])
    loss = -(5 * math.log(0.75) + 3 * math.log(0.25)) / 8
    assert found == pytest.approx(
        {"accuracy": 5 / 8, "f1": 6 / 9, "matthews": 4 / math.sqrt(4 * 5 * 3 * 4), "loss": loss}
    )


def test_f1_over_many_classes_keeps_them_apart():
    assert metrics.classification(np.eye(3)[[0, 2, 1]], np.array([0, 1, 2]), ["f1"]) == pytest.approx({"f1": 1 / 3})


def test_spearman_averages_tied_ranks_and_a_constant_has_no_correlation():
    found = metrics.regression(np.array([1, 2, 2, 10]), np.array([1, 2, 3, 4]))
    assert found["spearman"] == pytest.approx(np.corrcoef([1, 2.5, 2.5, 4], [1, 2, 3, 4])[0, 1])
    assert math.isnan(metrics.regression(np.ones(3), np.arange(3))["pearson"])


def test_labels_do_not_depend_on_the_order_of_rows_or_on_spelling():
    seen = ["10", " 9", "1.0", "1", "b", "a "]
    assert Labels.learn(seen, "x").values == Labels.learn(seen[::-1], "x").values == ["1", "9", "10", "a", "b"]
    assert Labels.learn(seen, "x").index(10.0, "here") == 2


def test_an_unknown_label_is_named():
    with pytest.raises(UserError, match=r"line 4: the model does not know the label 'spot'. Did you mean 'sport'"):
        Labels(["sport", "money"]).index("spot", "line 4")


def test_a_table_of_predictions_holds_no_formula():
    answers = [{"prediction": "=1+1", "probabilities": {"=1+1": 0.75}}, {"prediction": "-1", "truncated": True}]
    save_answers(answers, Path("out.csv"))
    with Path("out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["prediction", "probability_=1+1", "truncated"],
            ["'=1+1", "0.75", ""],
            ["-1", "", "true"],
        ]
