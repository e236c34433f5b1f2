"""A plugin that uses only public names: a small regression that compiles in a second, for testing the runner."""

from typing import ClassVar

import numpy as np
from mindspore import nn

import zoo_core

ENTRY_POINTS = {
    "recipes": {"toy": "toy_plugin:Toy"},
    "models": {"toy-net": "toy_plugin:ToyNet"},
    "datasets": {"numbers": "toy_plugin:Numbers"},
}


def write_numbers(path, count, *, seed=0, slope=1.0):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    np.savetxt(path, np.c_[x, slope * (x @ [1.0, -2.0, 0.5])], fmt="%.5f")
    return path


class Numbers(zoo_core.Dataset):
    """Three inputs and a target on each line."""

    suffixes: ClassVar = (r"\.txt",)

    def read(self, files, *, labels):
        for file in files:
            for line in zoo_core.text_files.read_lines(file):
                numbers = [float(word) for word in line.split()]
                if labels and len(numbers) < 4:
                    raise zoo_core.MissingLabels(file)
                yield numbers


class ToyNet(zoo_core.Model):
    """Two dense layers."""

    dropout: float = 0.1
    """Between the layers."""

    def build(self):
        return nn.SequentialCell(nn.Dense(3, 16), zoo_core.Dropout(self.dropout), nn.Dense(16, 1))


class ToyLoss(nn.Cell):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def construct(self, batch):
        return {"error": ((self.network(batch["x"]) - batch["y"]) ** 2).sum()}

    def term_weights(self, batch):
        return {"error": len(batch["x"])}


class ToyTask(zoo_core.Task):
    def __init__(self, network):
        self.network, self.forward = network, zoo_core.Compiled(network)

    def encode(self, examples, *, labels):
        table = np.array(examples, np.float32)
        return {"x": table[:, :3], "y": table[:, -1:]}

    def infer(self, rows, batch):
        return self.forward(batch.arrays["x"])[: len(batch.rows), 0]

    def score(self, rows, outputs):
        return {"loss": np.mean((np.array(outputs) - rows["y"][:, 0]) ** 2)}

    def predict(self, example, output):
        return {"prediction": float(output)}


class Toy(zoo_core.Recipe):
    """Fits a line."""

    defaults: ClassVar = {
        "model.name": "toy-net",
        "data.name": "numbers",
        "schedule.name": "cosine",
        "train.steps": 20,
        "train.batch_size": 8,
        "train.lr": 0.02,
        "train.eval_every": 0,
    }
    presets: ClassVar = {"demo": {}, "tiny": {}}

    def write_sample(self, folder):
        write_numbers(folder / "train.txt", 50)
        write_numbers(folder / "dev.txt", 20, seed=1)

    def task(self, setup):
        return ToyTask(setup.config.model.build())

    def phases(self, setup, task):
        return [zoo_core.Phase(ToyLoss(task.network))]
