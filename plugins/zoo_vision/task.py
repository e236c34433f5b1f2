"""Predicting a class, labels or a number for an image."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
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
    UserError,
    export_steps,
    generator,
    in_parallel,
)
from zoo_datasets import ImageExample, Images
from zoo_models import Criterion, OneClass, OneNumber, Readout, SeveralLabels

_AUXILIARY, _AT_ONCE, _TILES = 0.4, 8, 4
_METRICS = {
    OneClass.kind: ("accuracy", "loss"),
    SeveralLabels.kind: ("f1", "macro_f1", "loss"),
    OneNumber.kind: ("rmse", "mae", "pearson", "spearman", "loss"),
}


class ImageLoss(nn.Cell):
    def __init__(self, network: nn.Cell, criterion: Criterion) -> None:
        super().__init__()
        self.network, self.criterion = network, criterion

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        outputs = self.network(batch["images"])
        if not isinstance(outputs, tuple):
            return {"labels": self.summed(outputs, batch)}
        total = self.summed(outputs[0], batch)
        for auxiliary in outputs[1:]:  # as Inception gives while it trains
            total = total + self.summed(auxiliary, batch) * _AUXILIARY
        return {"labels": total}

    def summed(self, outputs: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        total = self.criterion(outputs, {"targets": batch["targets"], "counted": batch["weights"]})
        if "other_targets" not in batch:
            return total
        return total + self.criterion(outputs, {"targets": batch["other_targets"], "counted": batch["other_weights"]})

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"labels": sum(float(batch[name].sum()) for name in ("weights", "other_weights") if name in batch)}


class ImageTask(Task):
    """Without a `readout`, the network is a backbone alone, and an image's vector is its prediction."""

    def __init__(
        self, network: nn.Cell, data: Images, readout: Readout | None, mixup: float = 0, cutmix: float = 0
    ) -> None:
        self.network, self.data, self.readout = network, data, readout
        self.labels = readout.labels if isinstance(readout, OneClass | SeveralLabels) else Labels([])
        self.outputs = len(self.labels) or int(readout is not None)
        self.metric_names = _METRICS[data.target_kind]
        self._mixup, self._cutmix = mixup, cutmix
        self._forward = Compiled(network)

    @property
    def _head(self) -> Readout:
        if self.readout is None:
            raise UserError("This run has no head, and only gives vectors. Train one: zoo train ... --init-from RUN.")
        return self.readout

    def encode(self, examples: Sequence[ImageExample], *, labels: bool) -> dict[str, Any]:
        targets = {"target": self._head.encode(examples)} if labels else {}
        images = in_parallel(self.data.to_store, examples)
        heights = np.array([len(image) for image in images])
        return {"pixels": [image.ravel() for image in images], "height": heights} | targets

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> dict[str, np.ndarray]:
        stored = [_picture(rows, row) for row in chosen]
        if key is None:
            return {"images": self.data.to_input(stored, None)}
        rng = [generator(key, "crop", row) for row in chosen]
        images, targets = self.data.to_input(stored, rng), self._head.wanted(rows, chosen)
        weights = np.ones(len(chosen), np.float32) if self.class_weights is None else self.class_weights[targets]
        if not (self._mixup or self._cutmix):
            return {"images": images, "targets": targets, "weights": weights}
        images, share = mixed(images, self._mixup, self._cutmix, generator(key, "mix", chosen[0]))
        return {
            "images": images,
            "targets": targets,
            "weights": weights * np.float32(share),
            "other_targets": np.roll(targets, 1, axis=0),
            "other_weights": np.roll(weights, 1) * np.float32(1 - share),
        }

    def class_counts(self, rows: Rows) -> Mapping[str, float] | None:
        return self.labels.counts(rows["target"]) if isinstance(self.readout, OneClass) else None

    def held_back(self, rows: Rows) -> np.ndarray:
        return self.readout.held_back(rows) if isinstance(self.readout, SeveralLabels) else super().held_back(rows)

    def calibrate(self, rows: Rows, held_back: np.ndarray) -> None:
        assert isinstance(self.readout, SeveralLabels)
        groups = np.split(held_back, range(_AT_ONCE, len(held_back), _AT_ONCE))
        batcher = self.batcher(rows, groups, training=False)
        logits = [output for group in groups for batch in batcher(group, 0) for output in self.infer(rows, batch)]
        self.readout.fit_thresholds(rows, held_back, logits)

    def infer(self, rows: Rows, batch: Batch) -> Sequence[np.ndarray]:
        return self._forward(batch.arrays["images"])[: len(batch.rows)]

    def embed(self, rows: Rows, batch: Batch) -> tuple[Sequence[Any], Sequence[np.ndarray]]:
        if self.readout is not None:
            return super().embed(rows, batch)
        vectors = self.infer(rows, batch)
        return vectors, vectors

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[np.ndarray]) -> Outcomes:
        return self._head.outcomes(rows, chosen, list(map(self._head.decode, outputs)))

    def predict(self, example: ImageExample, output: np.ndarray) -> dict[str, Any]:
        answer = self.readout.answer(self.readout.decode(output)) if self.readout else {"prediction": output.tolist()}
        return {"input": example.where} | answer

    def without_parts(self, example: ImageExample) -> tuple[list[dict[str, Any]], np.ndarray, dict[str, Any]]:
        """A part is a tile of the central square, which gets the mean colour. Its `box` is in shares of the picture."""
        rows = Rows.of([self.encode([example], labels=False)])
        picture = _picture(rows, 0)
        height, width, _ = picture.shape
        side = min(height, width)
        tops, lefts = (np.linspace(size - side, size + side, _TILES + 1).astype(int) // 2 for size in (height, width))
        parts, pixels = [], []
        for (row, (top, bottom)), (column, (left, right)) in product(
            *(enumerate(pairwise(each.tolist()), 1) for each in (tops, lefts))
        ):
            covered = picture.copy()
            covered[top:bottom, left:right] = picture.mean(axis=(0, 1))
            box = [round(share, 4) for share in (left / width, top / height, right / width, bottom / height)]
            parts.append({"part": f"row {row}, column {column}", "box": box})
            pixels.append(covered.ravel())
        return parts, np.eye(len(parts), dtype=bool), {**rows.at(np.zeros(len(parts), np.int64)), "pixels": pixels}

    def review(self, rows: Rows, row: int, example: ImageExample, output: np.ndarray) -> dict[str, Any]:
        shown = {"input": PurePath(example.where).name, "picture": _picture(rows, row)}
        return self._head.review(rows, row, self._head.decode(output)) | shown

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            return {"images": rng.standard_normal((size, 3, self.data.size, self.data.size), np.float32)}

        about = self.readout.about if self.readout else "It gives a vector for each image."
        graph = Graph(
            cell=self.network,
            example=example,
            outputs=("logits" if self.readout else "embedding",),
            about=f"It takes normalised RGB images with their channels first. {about}",
            preprocessing=self.data.export_steps(),
            postprocessing=self.readout.steps() if self.readout else (export_steps.vector(),),
        )
        return {"classifier": graph}


def _picture(rows: Rows, row: int) -> np.ndarray:
    return rows["pixels"][row].reshape(rows["height"][row], -1, 3)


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
