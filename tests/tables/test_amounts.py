"""The scale that a number is learned on."""

from pathlib import Path

import numpy as np
import polars
import pytest

import zoo_core
from zoo_core import UserError
from zoo_datasets import Block
from zoo_tables.targets import Amount

NORMAL = np.random.default_rng(0).normal(size=2000)


def blocks(labels):
    return [Block(np.empty((len(part), 0)), np.empty((len(part), 0), object), part) for part in np.split(labels, 2)]


@pytest.mark.parametrize(
    ("labels", "is_logarithmic"),
    [
        (np.exp(2 * NORMAL), True),
        (1e-6 * np.exp(2 * NORMAL) * (NORMAL > -2), True),
        (np.exp(2 * NORMAL) * (NORMAL > 0), False),
        (np.exp(2 * NORMAL) - 1, False),
        (np.exp(NORMAL / 3), False),
        (np.exp(0.7 * NORMAL), False),
        (1e9 + NORMAL, False),
    ],
    ids=["long tail", "a few zeros", "many zeros", "some negative", "short tail", "like fares", "narrow"],
)
def test_labels_are_standardised_and_come_back_in_their_units(labels, is_logarithmic):
    Amount.learn(blocks(labels), "rows").save(Path())
    amount = Amount.load(Path())
    learned = amount.for_training(labels).astype(float)
    assert (learned.mean(), learned.std()) == pytest.approx((0, 1), abs=1e-4)
    assert (np.corrcoef(learned, labels)[0, 1] < 0.999) == is_logarithmic
    answers = [amount.answer(output)["prediction"] for output in learned]
    np.testing.assert_allclose(answers, labels, atol=1e-5 * labels.std())
    lowest, highest = (amount.answer(output)["prediction"] for output in (-1e10, 1e10))
    assert (lowest >= 0) == (labels.min() >= 0) and np.isfinite(highest)


def test_further_training_on_negative_labels_lifts_the_floor_or_is_refused():
    assert Amount.learn(blocks(9 + NORMAL), "rows").widened_for(blocks(NORMAL), "more").answer(-20)["prediction"] < 0
    with pytest.raises(UserError, match="Leave --init-from out"):
        Amount.learn(blocks(np.exp(2 * NORMAL)), "rows").widened_for(blocks(NORMAL), "more")
    with pytest.raises(UserError, match=r"recipe\.log_target"):
        Amount.learn(blocks(NORMAL), "rows", logarithmic=True)


@pytest.mark.end_to_end
@pytest.mark.parametrize("name", ["mlp-ensemble", "deepfm"])
def test_claims_with_a_long_tail_are_predicted_nearly_as_well_as_by_their_formula(name):
    rng = np.random.default_rng(0)
    score = rng.normal(size=1000).round(2)
    exact = np.exp(4 + 1.8 * score)
    rows = polars.DataFrame({"score": score, "label": (exact * np.exp(rng.normal(0, 0.3, 1000))).round(2)})
    zoo_core.train(
        "tabular", data=rows[:800], out="run", steps=200, options={"train.mode": "pynative", "model.name": name}
    )
    model, truth = zoo_core.load("run"), rows["label"].to_numpy()[800:]
    predicted = np.array([answer["prediction"] for answer in model.predict(rows[800:])])
    error = np.abs(predicted - truth).mean()
    # The noise has a deviation of 0.3. The mean error in money hangs on the two or three largest claims.
    assert predicted.min() > 0 and np.sqrt(np.mean(np.log(predicted / truth) ** 2)) < 0.4
    assert model.evaluate(rows[800:]).metrics["mae"] == pytest.approx(error, rel=1e-3)
