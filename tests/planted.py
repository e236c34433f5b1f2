"""Two plugins of a few lines, and generated data in which one column or one word decides the label."""

import csv
from pathlib import Path

import numpy as np
from mindspore import nn, ops

from zoo_arrays import ArrayRecipe
from zoo_text import TokenRecipe

ENTRY_POINTS = {"recipes": {"line": "planted:Line", "bag": "planted:Bag"}}
QUICK = {"train.mode": "pynative", "train.steps": 40, "train.lr": 0.1}
FILLERS = ["the", "film", "was", "on", "monday", "with", "some", "actors", "and", "a", "plot", "today"]


class Line(ArrayRecipe):
    """A linear model."""

    def sample(self):
        inputs = np.random.default_rng(0).normal(size=(200, 3))
        return inputs, (inputs[:, 0] > 0).astype(int)

    def network(self, shape, outputs):
        return nn.SequentialCell(nn.Flatten(), nn.Dense(int(np.prod(shape)), outputs))


class Words(nn.Cell):
    def __init__(self, vocab_size, outputs):
        super().__init__()
        self.words, self.last = nn.Embedding(vocab_size, 8), nn.Dense(8, outputs)

    def construct(self, ids, lengths):
        return self.last((self.words(ids) * ops.expand_dims((ids > 0).float(), 2)).sum(1))


class Bag(TokenRecipe):
    """A bag of words."""

    def network(self, vocab_size, outputs):
        return Words(vocab_size, outputs)


def write_csv(path, header, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def write_points(path="points.csv", count=200, *, seed=0, noise=0.3, flipped=()):
    """`Signal` decides, `Hint` helps a little, and `Noise` is noise. The rows `flipped`, from 1, get a wrong label."""
    signal, hint, other, blur = np.random.default_rng(seed).normal(size=(4, count))
    is_high = (signal + 0.4 * hint + noise * blur > 0) ^ np.isin(np.arange(1, count + 1), flipped)
    rows = zip(other.round(4), signal.round(4), hint.round(4), np.where(is_high, "high", "low"), strict=True)
    return write_csv(path, ["Noise", "Signal", "Hint", "label"], rows)


def write_sentences(path="sentences.csv", count=200):
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        words = [*rng.choice(FILLERS, 6, replace=False), ("superb", "awful")[number % 2]]
        rows.append((" ".join(rng.permutation(words)), ("good", "bad")[number % 2]))
    return write_csv(path, ["text", "label"], rows)


def flags(options=QUICK):
    return [word for key, value in options.items() for word in ("--set", f"{key}={value}")]
