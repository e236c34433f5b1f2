import csv
from pathlib import Path

from zoo_core.cli.answers import save_answers


def test_a_table_of_predictions_holds_no_formula():
    answers = [{"prediction": "=1+1", "probabilities": {"=1+1": 0.75}}, {"prediction": "-1", "truncated": True}]
    save_answers(answers, Path("out.csv"))
    with Path("out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["prediction", "probability_=1+1", "truncated"],
            ["'=1+1", "0.75", ""],
            ["-1", "", "true"],
        ]
