"""`image-classifier`: transfer learning on a user's own photos."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Phase, Rows, Setup, Splits, generator, say
from zoo_models import fit_logistic_head
from zoo_vision import pretrained
from zoo_vision.recipe import ImageRecipe
from zoo_vision.task import ImageTask

# Fine-tuning aims to see this many images, within these bounds on the epochs.
_IMAGES, _FEWEST_EPOCHS, _MOST_EPOCHS = 4000, 3, 20
_MOST_ROWS_TO_FIT, _AT_ONCE = 5000, 16
_FROM_SCRATCH = {"train.lr": 2e-3, "train.epochs": 60}
_SMALL = {
    "train.init_from": "scratch", "data.size": 32, "data.min_area": 0.6,
    "model.width": 0.25, "recipe.label_smoothing": 0.0, "train.lr": 5e-3,
}  # fmt: skip


class ImageClassifierRecipe(ImageRecipe):
    """Classify your own photos: fit a head on a pretrained network's features, then fine-tune all of it."""

    real_data: ClassVar[str] = "YOUR_FOLDER_OF_CLASS_FOLDERS"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "mobilenetv2",
        "data.name": "images",
        "data.min_area": 0.35,
        "recipe.label_smoothing": 0.1,
        "optimizer.name": "adamw",
        "optimizer.weight_decay": 0.05,
        "schedule.name": "cosine",
        "schedule.warmup": 0.1,
        "train.init_from": "timm/mobilenetv2_100.ra_in1k",
        "train.batch_size": 32,
        "train.lr": 3e-4,
        "train.eval_every": 0,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _SMALL | {"model.max_blocks": 7, "train.epochs": 10},
        "tiny": _SMALL | {"model.max_blocks": 3, "train.batch_size": 16, "train.steps": 60},
        "cpu": {"train.budget": 100_000},
    }

    fit_head: bool = True
    """Before fine-tuning, fit a new head to the pretrained network's features by logistic regression."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.given("train.init_from"):
            if setup.start is not None:
                pretrained.follow_model(setup, setup.start)
        elif setup.config.train.init_from != "scratch":
            if not (usual := pretrained.model_of(setup).usual_weights()):
                say(
                    "No pretrained weights are known for this model, so it starts from random ones, which needs many "
                    "thousands of images. --init-from gives it others.",
                    style="yellow",
                )
            setup.prefer({"train.init_from": usual or "scratch"}, f"the model {setup.config.names['model']}")
        super().prepare(setup, data)
        if data is not None and not setup.importing and setup.config.preset not in ("demo", "tiny"):
            if setup.start is None:
                setup.prefer(_FROM_SCRATCH, "training from scratch")
            else:
                rows = max(sum(1 for _ in islice(data.train, _IMAGES)), 1)
                epochs = min(max(round(_IMAGES / rows), _FEWEST_EPOCHS), _MOST_EPOCHS)
                setup.prefer({"train.epochs": epochs}, "the number of training images")

    def phases(self, setup: Setup, task: ImageTask) -> Sequence[Phase]:
        def initialize(rows: Rows) -> None:
            if self.fit_head and (head := self.new_head(setup, task)):
                _fit_head(task, head, setup.config.train.seed, rows)

        return [replace(phase, initialize=initialize) for phase in super().phases(setup, task)]


def _fit_head(task: ImageTask, head: list[str], seed: int, rows: Rows) -> None:
    """Fit the last layer to the features that it reads, so that a random head's gradients never reach the backbone."""
    chosen = _evenly_by_class(rows["target"], seed)
    layer = dict(task.network.cells_and_names())[head[-1].rpartition(".")[0]]
    say(f"Computing the features of {len(chosen):,} images, to fit the head on them.")
    features, targets = _features(task, layer, rows, chosen), rows["target"][chosen]
    if features is None or len(np.unique(targets)) < 2:
        say("The head is not one dense layer with a bias, or the rows have one class, so it starts from random values.")
        return
    weights = np.bincount(rows["target"])[targets] / np.bincount(targets)[targets]  # undoes the even choice
    weights *= 1 if task.class_weights is None else task.class_weights[targets]
    fit_logistic_head(layer, features, targets, weights / weights.mean())


def _evenly_by_class(targets: np.ndarray, seed: int) -> np.ndarray:
    """Draw a sample of rows in which a rare class keeps all its rows."""
    shuffled = generator(seed, "head").permutation(len(targets))
    by_class = shuffled[np.argsort(targets[shuffled], kind="stable")]
    place_in_class = np.arange(len(targets)) - np.searchsorted(targets[by_class], targets[by_class])
    return np.sort(by_class[np.argsort(place_in_class, kind="stable")[:_MOST_ROWS_TO_FIT]])


def _features(task: ImageTask, layer: nn.Cell, rows: Rows, chosen: np.ndarray) -> np.ndarray | None:
    """Compute the layer's inputs. Give None unless the logits are its weight times those, plus its bias."""
    if getattr(layer, "bias", None) is None or getattr(getattr(layer, "weight", None), "ndim", 0) != 2:
        return None
    seen: list[np.ndarray] = []
    hook = layer.register_forward_pre_hook(lambda cell, inputs: seen.append(inputs[0].asnumpy().copy()))
    task.network.set_train(False)
    try:
        for number, group in enumerate(np.split(chosen, range(_AT_ONCE, len(chosen), _AT_ONCE)), 1):
            logits = task.network(Tensor(task.collate(rows, group, None)["images"])).asnumpy()
            if len(seen) != number or seen[-1].shape != (len(group), layer.weight.shape[1]):
                return None
            if not np.allclose(logits, seen[-1] @ layer.weight.asnumpy().T + layer.bias.asnumpy(), 0.05, 0.05):
                return None
    finally:
        hook.remove()
    return np.concatenate(seen)
