"""BERT's limit: a step with nothing but the matrix products of its dense layers, on real tokens only, and AdamW."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from zoo_core import Batch

# isort: split
from mindspore import Tensor, nn

from zoo_core.optim.optimizers import AdamW
from zoo_core.runtime.device import use_device
from zoo_core.training.step.step import TrainStep
from zoo_models import Dense


class Products(nn.Cell):
    """As in the real step, the last layer works out only keys and values at every token."""

    def __init__(self, layers: int, hidden: int, ffn: int, examples: int) -> None:
        super().__init__()
        shapes = [*[(hidden, hidden)] * 4, (hidden, ffn), (ffn, hidden)] * layers
        dense = [Dense(*shape, bias=False) for shape in shapes]
        self.on_tokens, self.on_firsts = nn.SequentialCell(dense[:-4]), nn.SequentialCell(dense[-4:])
        self.examples = examples
        for layer in dense:  # so that the values neither vanish nor explode
            layer.weight.set_data(layer.weight * (56 / layer.weight.shape[1] ** 0.5))

    def construct(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        tokens = self.on_tokens(batch["tokens"])
        # Each token needs a gradient of its own: the product takes equal rows for padding, and computes only one.
        return {"sum": self.on_firsts(tokens[: self.examples]).sum() + (tokens * batch["tokens"]).sum()}

    def term_weights(self, batch: dict[str, np.ndarray]) -> dict[str, float]:
        return {"sum": self.examples}


def main() -> None:
    about = json.loads(Path(sys.argv[1], "about.json").read_text())
    options, size = about["options"], about["options"]["train.batch_size"]
    use_device("cpu")
    network = Products(*(options[f"model.{name}"] for name in ("layers", "hidden", "ffn")), size)
    tokens = round(size * np.mean([row["length"] for row in about["rows"]]))
    values = np.random.default_rng(0).standard_normal((tokens, options["model.hidden"]), np.float32)
    step, ends = TrainStep(network, network, AdamW(), {}), []
    for number in range(options["train.steps"]):
        step([Batch({"tokens": values}, np.arange(size))], 1e-7, number)
        ends.append(time.perf_counter())
    print(json.dumps({"examples_per_second": size * (len(ends) - 1) / (ends[-1] - ends[0])}))


if __name__ == "__main__":
    main()
