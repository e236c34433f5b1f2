"""`--explain`, `--top-k`, and how a terminal shows them."""

import csv
from itertools import compress, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import logit

import zoo_core
from planted import FILLERS, QUICK, write_csv, write_points, write_sentences

pytestmark = pytest.mark.usefixtures("planted")
EAGER = {"train.mode": "pynative"}


def parts(answer):
    return [each["part"] for each in answer["explanation"]]


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("line", QUICK),
        pytest.param("tabular", EAGER | {"preset": "tiny"}, marks=pytest.mark.end_to_end),
        pytest.param("tabular", EAGER | {"model.name": "deepfm", "train.steps": 150}, marks=pytest.mark.end_to_end),
    ],
)
def test_the_planted_column_comes_first_and_noise_comes_last(recipe, options):
    zoo_core.train(recipe, data=write_points(count=1500, noise=0.1), options=options, out="run")
    rows = [{"Noise": 1.0, "Signal": 1.2 * side, "Hint": 1.2 * side} for side in (1, -1)]
    for answer in zoo_core.load("run").predict(rows, explain=True):
        assert parts(answer) == ["Signal", "Hint", "Noise"] and answer["explanation"][1]["weight"] > 0


@pytest.mark.end_to_end
def test_a_planted_category_moves_a_number_by_its_own_units():
    rng = np.random.default_rng(0)
    colours, shops = rng.choice(["red", "blue"], 600), rng.choice(["a", "b", "c"], 600)
    prices = (100 + 40 * (colours == "red") + rng.normal(size=600)).round(2)
    rows = zip(shops, colours, (f"2024-03-{day}" for day in rng.integers(13, 29, 600)), prices, strict=True)
    data = write_csv("prices.csv", ["Shop", "Colour", "Day", "label"], rows)
    zoo_core.train("tabular", data=data, preset="tiny", steps=150, options=EAGER, out="run")
    (answer,) = zoo_core.load("run").predict([{"Shop": "a", "Colour": "red", "Day": "2024-03-20"}], explain=True)
    first, *others = answer["explanation"]
    assert first == {"part": "Colour", "weight": pytest.approx(20, abs=2)}
    assert len(others) == 2 and all(abs(each["weight"]) < 2 for each in others)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("bag", QUICK | {"train.lr": 0.05}),
        pytest.param("bert-glue", EAGER | {"preset": "tiny"}, marks=pytest.mark.end_to_end),
    ],
)
def test_the_planted_word_comes_first_and_a_weight_is_the_mean_gain_in_log_odds_over_all_subsets(recipe, options):
    zoo_core.train(recipe, data=write_sentences(), options=options, out="run")
    model = zoo_core.load("run")
    # A model may know only one of the two words, and give the other label to any text without it.
    (without,) = model.predict(["The film was, the plot"])
    word, label = ("Superb", "good") if without["prediction"] == "bad" else ("Awful", "bad")
    answer, empty, chinese = model.predict(
        [f"The film was {word}, the plot {word.lower()}", "", "好看 film"], explain=True
    )
    assert parts(answer)[0] == word and sorted(parts(answer)[1:]) == ["The", "film", "plot", "was"]
    assert parts(empty) == [] and sorted(parts(chinese)) == ["film", "好", "看"]
    subsets = [" ".join(compress(["the", "film", "plot"], mask)) for mask in product((0, 1), repeat=3)]
    (short,) = model.predict([f"the film plot {word}"], explain=True)
    with_it, lacking = (
        np.mean([logit(each["probabilities"][label]) for each in model.predict([text + end for text in subsets])])
        for end in (f" {word}", "")
    )
    assert short["explanation"][0] == {"part": word, "weight": pytest.approx(with_it - lacking, 1e-3)}
    (long,) = model.predict([" ".join([*FILLERS[:6], word, *FILLERS[6:]])], explain=True)
    assert parts(long)[0] == word and abs(long["explanation"][1]["weight"]) < long["explanation"][0]["weight"] / 3


@pytest.mark.end_to_end
def test_the_planted_region_of_a_photo_comes_first_and_the_report_shows_it(zoo):
    rng = np.random.default_rng(0)
    for number in range(140):
        picture, label = rng.integers(100, 156, (32, 48, 3), np.uint8), ("red", "green")[number % 2]
        picture[8:16, 24:32] = (255, 0, 0) if label == "red" else (0, 255, 0)
        folder = Path("photos", "train" if number < 120 else "val", "green" if number == 138 else label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")
    options = EAGER | {"data.min_area": 1.0, "data.flip": False}
    zoo_core.train("image-classifier", data="photos", preset="tiny", options=options, out="run")
    (answer,) = zoo_core.load("run").predict(["photos/val/red/120.png"], explain=True)
    assert len(answer["explanation"]) == 16
    assert parts(answer)[0] == "row 2, column 3" and answer["explanation"][0]["box"] == [0.5, 0.25, 0.6667, 0.5]
    assert zoo("report", "run").status == 0
    assert Path("report.html").read_text().count('alt="In the second picture') == 1


def test_a_larger_array_is_explained_by_stretches():
    inputs = np.random.default_rng(0).normal(size=(400, 2, 32))
    np.savez("train.npz", x=inputs, y=(inputs[:, :, 6:8].sum((1, 2)) > 0).astype(int))
    zoo_core.train("line", data="train.npz", options=QUICK, out="run")
    assert parts(zoo_core.load("run").predict([np.ones((2, 32))], explain=True)[0])[0] == "x[:, 6:8]"


def test_top_k_and_an_explanation_in_a_table_and_in_a_terminal(zoo, terminal):
    inputs = np.random.default_rng(0).normal(size=(200, 4))
    names = np.array(["=a", "b", "c", "d"])[inputs.argmax(1)]
    pd.DataFrame(inputs, columns=list("wxyz")).assign(label=names).to_csv("rows.csv", index=False)
    zoo_core.train("line", data="rows.csv", options=QUICK, out="run")
    every = zoo("predict", "run", "1 -1 0.5 3", "--json").json[0]["probabilities"]
    top = zoo("predict", "run", "1 -1 0.5 3", "--top-k", 2, "--json").json[0]["probabilities"]
    assert list(top.items()) == [(name, every[name]) for name in ("d", "=a")]
    assert zoo("predict", "run", "--data", "rows.csv", "--top-k", 2, "--explain", "--out", "out.csv").status == 0
    with Path("out.csv").open() as file:
        first = next(csv.DictReader(file))
    assert list(first) == ["prediction", "explanation", "label_1", "probability_1", "label_2", "probability_2", "row"]
    assert first["explanation"].count(";") == 3

    terminal(40)
    lines = zoo("predict", "run", "1 -1 0.5 3", "--top-k", 2, "--explain").out.splitlines()
    assert [line.split()[:2] for line in lines[:3]] == [["d"], ["d", f"{top['d']:.1%}"], ["=a", f"{top['=a']:.1%}"]]
    assert lines[-5].split()[0] == "z" and max(map(len, lines)) <= 40


def test_a_model_that_they_do_not_suit_refuses(zoo, toy, tiny_run):
    Path("rows.txt").write_text("1 2 3\n")
    run = zoo_core.train("toy", options=EAGER).run
    assert zoo("predict", run, "--data", "rows.txt", "--explain").refused("without_parts")
    assert zoo("predict", run, "--data", "rows.txt", "--top-k", 2).refused("probabilities of labels")
    assert zoo("predict", run, "--data", "rows.txt", "--explain", "--embed").refused("Leave --top-k and --explain out")
    assert zoo("audit", run).refused("a class, labels or a number")
