"""What some weights of an image classifier say about themselves."""

from dataclasses import fields
from typing import Any

import numpy as np

from zoo_core import Labels, Setup, Weights, say, text_files
from zoo_models.vision import ImageClassifier

_IMAGENET = {
    "data.crop": 224 / 256,
    "data.padding": 0.0,
    "data.mean": (0.485, 0.456, 0.406),
    "data.std": (0.229, 0.224, 0.225),
}
_PREPARATION = ("data.size", "data.crop", "data.padding", "data.mean", "data.std")
_ONLY_FOR_TRAINING = ("dropout", "init")


def follow_weights(setup: Setup, weights: Weights) -> None:
    """The network's sizes follow the weights, and so does the preparation of images, unless the user has set it."""
    model, source = model_of(setup), f"{weights.name} (--init-from scratch allows any size)"
    if stored := weights.options:
        setup.follow_run(f"model.{field.name}" for field in fields(model) if field.name not in _ONLY_FOR_TRAINING)
        setup.prefer({key: stored[key] for key in _PREPARATION})
        return
    dictated = model.options_of(_unwrapped(weights))
    setup.settle(dictated, source)
    if dictated.get("data.size", 224) == 224:
        setup.prefer(_IMAGENET)
    shown = ", ".join(f"{key}={_rounded(setup.config.value(key))}" for key in _PREPARATION)
    say(f"{weights.name} does not say how its images were prepared, so this run has {shown}.")


def tensors_of(setup: Setup, weights: Weights) -> dict[str, np.ndarray]:
    return dict(weights.tensors) if weights.options else model_of(setup).from_torchvision(_unwrapped(weights))


def labels_of(weights: Weights) -> Labels | None:
    """From a run, or from a labels.txt beside a file, with one name on each line."""
    if weights.options and (stored := weights.file(Labels.FILE)):
        return Labels.load(stored.parent)
    listed = weights.file("labels.txt")
    return Labels([name for name in map(str.strip, text_files.read_lines(listed)) if name]) if listed else None


def model_of(setup: Setup) -> ImageClassifier:
    assert isinstance(setup.config.model, ImageClassifier)
    return setup.config.model


def _unwrapped(weights: Weights) -> dict[str, np.ndarray]:
    """PyTorch's DataParallel puts `module.` before every name."""
    return {name.removeprefix("module."): tensor for name, tensor in weights.tensors.items()}


def _rounded(value: Any) -> str:
    return ",".join(f"{each:g}" for each in np.ravel(value))
