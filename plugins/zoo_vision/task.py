"""Classifying images."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Batch, Compiled, Graph, Labels, Rows, Task, generator, metrics
from zoo_datasets.images import ImageExample, Images
from zoo_models.losses import cross_entropies


class ImageLoss(nn.Cell):
    def __init__(self, network: nn.Cell, smoothing: float) -> None:
        super().__init__()
        self.network, self.smoothing = network, smoothing

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"labels": cross_entropies(self.network(batch["images"]), batch["targets"], self.smoothing).sum()}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"labels": len(batch["targets"])}


class ImageTask(Task):
    metric_names = ("accuracy", "loss")

    def __init__(self, network: nn.Cell, data: Images, labels: Labels) -> None:
        self.network, self.data, self.labels = network, data, labels
        self._forward = Compiled(network)

    def encode(self, examples: Sequence[ImageExample], *, labels: bool) -> dict[str, Any]:
        images = [self.data.to_store(example) for example in examples]
        columns = {"pixels": [image.ravel() for image in images], "height": np.array([len(image) for image in images])}
        if labels:
            columns["target"] = np.array([self.labels.index(str(e.label), e.where) for e in examples], np.int32)
        return columns

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> dict[str, np.ndarray]:
        stored = [rows["pixels"][row].reshape(rows["height"][row], -1, 3) for row in chosen]
        if key is None:
            return {"images": self.data.to_input(stored, None)}
        dice = [generator(key, "crop", row) for row in chosen]
        return {"images": self.data.to_input(stored, dice), "targets": rows["target"][chosen]}

    def infer(self, rows: Rows, batch: Batch) -> Sequence[np.ndarray]:
        return self._forward(batch.arrays["images"])[: len(batch.rows)]

    def score(self, rows: Rows, outputs: Sequence[np.ndarray]) -> Mapping[str, float]:
        return metrics.classification(np.stack(outputs), rows["target"], self.metric_names)

    def predict(self, example: ImageExample, output: np.ndarray) -> dict[str, Any]:
        return {"input": example.where} | self.labels.answer(np.exp(metrics.log_softmax(output)).tolist())

    def review(self, rows: Rows, row: int, example: ImageExample, output: np.ndarray) -> dict[str, Any]:
        picture, name = rows["pixels"][row].reshape(rows["height"][row], -1, 3), PurePath(example.where).name
        truth = self.labels.names[rows["target"][row]]
        return self.predict(example, output) | {"input": name, "truth": truth, "picture": picture}

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        def example(size: int, dice: np.random.Generator) -> dict[str, np.ndarray]:
            return {"images": dice.standard_normal((size, 3, self.data.size, self.data.size), np.float32)}

        about = (
            "Cut the central square of `crop` times the shorter side from an upright RGB image, resize it bilinearly "
            "to `size`, divide by 255, subtract `mean`, divide by `std`, and put the channels first. There is a logit "
            "for each label."
        )
        return {"classifier": Graph(cell=self.network, example=example, outputs=("logits",), about=about)}
