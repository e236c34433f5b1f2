"""Prediction reads a table as training did, and says which values it has never seen."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas
import polars
import pytest

import zoo_core
from serving_helpers import served
from zoo_core import UserError

pytestmark = pytest.mark.end_to_end


def customers():
    """The label is the vote of three columns, so each of them must be matched."""
    rng = np.random.default_rng(0)
    autopay, city, code = rng.integers(2, size=(3, 400))
    return polars.DataFrame(
        {
            "Autopay": np.array(["FALSE", "TRUE"])[autopay],
            "City": np.array(["lyon", "porto"])[city],
            "zip": np.array(["02163", "02142"])[code],
            "garage": rng.choice(["NA", "attached"], 400),
            "ticket": [f"t{n if n % 2 else 0}" for n in range(400)],
            "price": rng.uniform(5, 500, 400).round(2),
            "label": np.where(autopay + city + code > 1, "yes", "no"),
        }
    )


@pytest.fixture(scope="module", params=["tabular", "deepfm-criteo"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    customers().write_csv(folder / "train.csv")
    options = {"train.mode": "pynative", "data.categorical": "zip,ticket", "data.label": "label"}
    given = {"preset": "tiny", "steps": 120, "lr": 0.03, "evaluate": False, "options": options}
    return Path(zoo_core.train(request.param, data=folder / "train.csv", out=folder / "run", **given).run)


def changed(**columns):
    return customers().with_columns(**columns)


def test_other_spellings_get_the_same_answers(run):
    model = zoo_core.load(run)
    expected = model.predict(customers())
    assert [answer["prediction"] for answer in expected] == customers()["label"].to_list()
    assert not any("unknown" in answer for answer in expected)
    assert model.predict(pandas.read_csv(run.parent / "train.csv")) == expected
    is_true = polars.col("Autopay") == "TRUE"
    for autopay in (is_true, is_true.cast(int)):
        rows = changed(Autopay=autopay, City=polars.col("City").str.to_titlecase(), zip=polars.col("zip").cast(float))
        rows.write_csv("new.csv")
        rows.select(rows.columns[::-1]).write_ndjson("new.jsonl")
        for data in ("new.csv", "new.jsonl"):
            assert [answer["probabilities"] for answer in model.predict(data=data)] == [
                answer["probabilities"] for answer in expected
            ]


def test_unknown_values_are_listed_and_counted(run, zoo, capsys):
    cities = polars.Series(["Atlantis"] * 3 + ["lyon"] * 397)
    changed(City=cities, price=polars.Series([1e6] + [9.0] * 399), unknown=polars.lit("x")).write_csv("new.csv")
    model, counts = zoo_core.load(run), "in 400 rows: city 3, price 1."
    answers = model.predict(data="new.csv", keep="unknown")
    assert [answer.get("unknown") for answer in answers[:4]] == [["price", "City"], ["City"], ["City"], None]
    assert {answer["data_unknown"] for answer in answers} == {"x"} and counts in capsys.readouterr().err
    assert counts in zoo_core.load(run).evaluate("new.csv").warnings[-1]
    for out in ("out.csv", "out.parquet"):
        zoo("predict", run, "--data", "new.csv", "--out", out)
    cells = [row["unknown"] for row in csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())]
    assert cells[2:4] == ['["City"]', ""] and polars.read_parquet("out.parquet")["unknown"][2:4].to_list() == [
        ["City"],
        None,
    ]


@pytest.mark.parametrize(
    ("name", "cells", "cause"),
    [
        ("City", polars.lit("Oslo"), "No value of 'city' is known; the run knows 'lyon', 'porto'"),
        ("City", polars.lit(None, str), "No value of 'city'"),
        ("price", polars.col("price") * 100, "values of 'price' are missing or far outside 5"),
    ],
    ids=["new", "empty", "cents"],
)
def test_a_column_with_nothing_known_is_refused_until_it_is_allowed(run, name, cells, cause):
    (rows := changed(**{name: cells})).write_csv("new.csv")
    model = zoo_core.load(run)
    for call in (lambda: model.predict(rows), lambda: model.predict(data="new.csv"), lambda: model.evaluate(rows)):
        with pytest.raises(UserError, match=rf"{cause}.*--set recipe\.allow_unknown={name.lower()} "):
            call()
    assert len(model.predict(rows[:5])) == 5
    allowing = zoo_core.load(run, options={"recipe.allow_unknown": name.lower()})
    assert allowing.predict(data="new.csv")[0]["unknown"] == [name]


def test_new_values_are_normal_in_a_column_that_training_mostly_had_once(run):
    answers = zoo_core.load(run).predict(changed(ticket=polars.col("ticket") + "x"))
    assert {tuple(answer["unknown"]) for answer in answers} == {("ticket",)}


def test_the_server_reports_the_same_and_judges_a_request_as_a_whole(run):
    rows = changed(Autopay=polars.col("Autopay") == "TRUE").drop("label").to_dicts()
    mostly_new = [row | {"City": "Oslo"} for row in rows[:399]] + rows[399:]  # more than one batch of the server's
    expected = zoo_core.load(run).predict(mostly_new)
    with served(f"m={run}") as server:
        reply = server.predict("m", *(dict(reversed(row.items())) for row in mostly_new))
        assert [(a["prediction"], a.get("unknown")) for a in reply.json] == [
            (a["prediction"], a.get("unknown")) for a in expected
        ]
        assert json.loads(reply.headers["zoo-notices"])[-1].endswith("in 400 rows: city 399.")
        assert "zoo-notices" not in server.predict("m", *rows).headers
        assert server.predict("m", *mostly_new[:399]).refused(422, "399 rows", "recipe.allow_unknown=city")
        assert server.predict("m", {name: cell for name, cell in rows[0].items() if name != "zip"}).refused(
            422, "'zip'"
        )

        def infer(row):
            tensors = [{"name": name, "shape": [1], "datatype": "BYTES", "data": [str(row[name])]} for name in row]
            return server.call("/v2/models/m/infer", {"inputs": tensors, "outputs": [{"name": "answer"}]})

        reply = infer(mostly_new[0])
        assert json.loads(reply.json["outputs"][0]["data"][0])["unknown"] == ["City"] and reply.headers["zoo-notices"]
        assert infer({"price": 9}).refused(422, "'autopay'")
