"""Files in shapes that users bring, from fixtures/inputs.tar.xz."""

import numpy as np
import pytest

import zoo_core
from bert_helpers import PRETRAINER, encoded, opened
from zoo_text import Output


@pytest.mark.parametrize("name", ["initials.txt", "trailing-space.jsonl"])
def test_a_tagger_that_gives_each_word_its_target_scores_1(inputs, name):
    """The file's `J.` is one word, and a span does not include the space after it."""
    options = {"steps": 1, "evaluate": False, "options": {"train.mode": "pynative"}}
    file = inputs / "tagging" / name
    setup, task = opened(zoo_core.train("bert-glue", data=file, init_from=PRETRAINER, **options).run)
    examples = list(setup.config.data.read([file], labels=True))
    rows = encoded(task, examples)
    perfect = [9 * np.eye(len(task.labels))[rows["target"][row]] for row in range(len(rows))]
    outputs = [Output(task.decode(rows, row, [logits]), False) for row, logits in enumerate(perfect)]
    assert task.score(rows, outputs)["f1"] == 1
    assert name != "initials.txt" or len(rows["words"][0]) == 3 * len(examples[0].text.split())


@pytest.mark.pretrained
def test_large_amounts_are_learned_in_a_hundred_steps(inputs):
    arguments = {"init_from": "google/bert_uncased_L-2_H-128_A-2", "steps": 100, "lr": 1e-3}
    run = zoo_core.train("bert-glue", data=inputs / "text/large-amounts.csv", **arguments).run
    assert zoo_core.load(run).predict(["A splendid kettle for sale."])[0]["prediction"] == pytest.approx(4000, rel=0.1)
