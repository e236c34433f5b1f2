"""Classifying images."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from zoo_core import (
    Batch,
    Compiled,
    Graph,
    Labels,
    Outcomes,
    Rows,
    Task,
    export_steps,
    generator,
    in_background,
    metrics,
)
from zoo_datasets import ImageExample, Images
from zoo_models import cross_entropies

_AUXILIARY = 0.4


class ImageLoss(nn.Cell):
    def __init__(self, network: nn.Cell, smoothing: float) -> None:
        super().__init__()
        self.network, self.smoothing = network, smoothing

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        outputs = self.network(batch["images"])
        if not isinstance(outputs, tuple):
            return {"labels": self.summed(outputs, batch)}
        total = self.summed(outputs[0], batch)
        for auxiliary in outputs[1:]:  # as Inception gives while it trains
            total = total + self.summed(auxiliary, batch) * _AUXILIARY
        return {"labels": total}

    def summed(self, logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        losses = cross_entropies(logits, batch["targets"], self.smoothing)
        if "weights" in batch:
            losses = losses * batch["weights"]
        if "other_targets" in batch:
            losses = losses + cross_entropies(logits, batch["other_targets"], self.smoothing) * batch["other_weights"]
        return losses.sum()

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        weights = [float(batch[name].sum()) for name in ("weights", "other_weights") if name in batch]
        return {"labels": sum(weights) if weights else len(batch["targets"])}


class ImageTask(Task):
    metric_names = ("accuracy", "loss")

    def __init__(self, network: nn.Cell, data: Images, labels: Labels, mixup: float = 0, cutmix: float = 0) -> None:
        self.network, self.data, self.labels = network, data, labels
        self._mixup, self._cutmix = mixup, cutmix
        self._forward = Compiled(network)

    def encode(self, examples: Sequence[ImageExample], *, labels: bool) -> dict[str, Any]:
        images = [in_background(partial(self.data.to_store, example)) for example in examples]
        columns = {"pixels": [image.ravel() for image in images], "height": np.array([len(image) for image in images])}
        if labels:
            columns["target"] = np.array([self.labels.index(str(e.label), e.where) for e in examples], np.int32)
        return columns

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> dict[str, np.ndarray]:
        stored = [rows["pixels"][row].reshape(rows["height"][row], -1, 3) for row in chosen]
        if key is None:
            return {"images": self.data.to_input(stored, None)}
        rng = [generator(key, "crop", row) for row in chosen]
        images, targets = self.data.to_input(stored, rng), rows["target"][chosen]
        weights = np.ones(len(chosen), np.float32) if self.class_weights is None else self.class_weights[targets]
        if not (self._mixup or self._cutmix):
            return {"images": images, "targets": targets} | ({} if self.class_weights is None else {"weights": weights})
        images, share = mixed(images, self._mixup, self._cutmix, generator(key, "mix", chosen[0]))
        return {
            "images": images,
            "targets": targets,
            "weights": weights * np.float32(share),
            "other_targets": np.roll(targets, 1),
            "other_weights": np.roll(weights, 1) * np.float32(1 - share),
        }

    def class_counts(self, rows: Rows) -> Mapping[str, float]:
        return self.labels.counts(rows["target"])

    def infer(self, rows: Rows, batch: Batch) -> Sequence[np.ndarray]:
        return self._forward(batch.arrays["images"])[: len(batch.rows)]

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[np.ndarray]) -> Outcomes:
        return Outcomes.of_classes(np.stack(outputs), rows["target"][chosen], self.data.positive_in(self.labels))

    def predict(self, example: ImageExample, output: np.ndarray) -> dict[str, Any]:
        return {"input": example.where} | self.labels.answer(np.exp(metrics.log_softmax(output)).tolist())

    def review(self, rows: Rows, row: int, example: ImageExample, output: np.ndarray) -> dict[str, Any]:
        picture, name = rows["pixels"][row].reshape(rows["height"][row], -1, 3), PurePath(example.where).name
        truth = self.labels.names[rows["target"][row]]
        return self.predict(example, output) | {"input": name, "truth": truth, "picture": picture}

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            return {"images": rng.standard_normal((size, 3, self.data.size, self.data.size), np.float32)}

        graph = Graph(
            cell=self.network,
            example=example,
            outputs=("logits",),
            about="It takes normalised RGB images with their channels first, and gives a logit for each label.",
            preprocessing=self.data.export_steps(),
            postprocessing=(export_steps.softmax(), export_steps.best_label(self.labels)),
        )
        return {"classifier": graph}


def mixed(images: np.ndarray, mixup: float, cutmix: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Blend each image with the one before it, and give the share of it that is left. A coin picks mixup or CutMix."""
    others = np.roll(images, 1, axis=0)
    if not cutmix or (mixup and rng.random() < 0.5):
        share = rng.beta(mixup, mixup)
        return images * np.float32(share) + others * np.float32(1 - share), share
    size = images.shape[-1]
    side = round(size * math.sqrt(1 - rng.beta(cutmix, cutmix)))
    down, across = (slice(max(start, 0), start + side) for start in (rng.integers(size, size=2) - side // 2).tolist())
    images = images.copy()
    images[:, :, down, across] = others[:, :, down, across]
    return images, 1 - images[0, 0, down, across].size / size**2
