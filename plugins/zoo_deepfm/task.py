"""Predicting a click."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, nn
from scipy.special import expit

from zoo_core import Batch, Compiled, Graph, Labels, Rows, Task, metrics
from zoo_datasets.clicks import Block, Features
from zoo_models.deepfm import DeepFm
from zoo_models.losses import binary_cross_entropies

_LABELS = Labels(["0", "1"])


class ClickLoss(nn.Cell):
    """Log loss, and half the squared norm of both whole tables."""

    def __init__(self, network: nn.Cell, l2: float) -> None:
        super().__init__()
        self.network, self.half_l2 = network, l2 / 2

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        logits = self.network(batch["ids"], batch["values"])
        squares = self.network.linear.squares() + self.network.embeddings.squares()
        return {"clicks": binary_cross_entropies(logits, batch["targets"]).sum(), "l2": squares * self.half_l2}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"clicks": len(batch["targets"]), "l2": 1}


class ClickTask(Task):
    metric_names = ("auc", "loss", "average_precision", "accuracy")

    def __init__(self, sizes: DeepFm, features: Features) -> None:
        self._features, self._vocab_size = features, sizes.vocab_size
        self.network = sizes.build(fields=features.fields)
        self._forward = Compiled(self.network)

    def encode(self, examples: Block, *, labels: bool) -> dict[str, Any]:
        ids, values = self._features.encode(examples, self._vocab_size)
        return {"ids": ids, "values": values} | ({"target": examples.labels} if labels else {})

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> dict[str, np.ndarray]:
        values = np.ones((len(chosen), self._features.fields), np.float32)
        values[:, : rows["values"].shape[1]] = rows["values"][chosen]
        targets = {} if key is None else {"targets": rows["target"][chosen].astype(np.float32)}
        return {"ids": rows["ids"][chosen], "values": values, **targets}

    def infer(self, rows: Rows, batch: Batch) -> Sequence[float]:
        return self._forward(batch.arrays["ids"], batch.arrays["values"])[: len(batch.rows)].tolist()

    def score(self, rows: Rows, outputs: Sequence[float]) -> Mapping[str, float]:
        return metrics.binary(np.array(outputs), rows["target"])

    def predict(self, example: object, output: float) -> dict[str, Any]:
        return _LABELS.answer([expit(-output), expit(output)])

    def review(self, rows: Rows, row: int, example: object, output: float) -> dict[str, Any]:
        return self.predict(example, output) | {"input": f"row {row + 1}", "truth": _LABELS.names[rows["target"][row]]}

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        def example(size: int, dice: np.random.Generator) -> dict[str, np.ndarray]:
            shape = size, self._features.fields
            return {
                "ids": dice.integers(self._vocab_size, size=shape, dtype=np.int32),
                "values": dice.random(shape, np.float32),
            }

        about = (
            "The fields are the numeric columns, then the categorical ones. Field f has the id f for its number (the "
            "value is the number over its scale in features.json, or 0), its missing number or its unknown category. "
            "The ids that follow go to each field's buckets and then to its categories, in the file's order, with the "
            "value 1. The sigmoid of the logit is the probability of a click."
        )
        return {"deepfm": Graph(cell=self.network, example=example, outputs=("logit",), about=about)}
