"""What some weights of an image classifier say about themselves."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from zoo_core import Labels, Setup, UserError, Weights, say
from zoo_models import ImageClassifier, run_labels
from zoo_vision.adapters import TimmAdapter, TorchvisionAdapter

_PREPARATION = ("data.size", "data.crop", "data.padding", "data.mean", "data.std", "data.interpolation")


def follow_model(setup: Setup, weights: Weights) -> None:
    """Take the model that the weights are of, unless the user has named one."""
    name = weights.options["model.name"] if weights.options else getattr(setup.adapter(weights), "model_name", "")
    if name and not setup.given("model.name"):
        setup.settle({"model.name": name}, weights.name)


def follow_weights(setup: Setup, weights: Weights) -> None:
    """The network's sizes follow the weights, and so does the preparation of images, unless the user has set it."""
    model = model_of(setup)
    if stored := weights.options:
        setup.follow_run(f"model.{field.name}" for field in fields(model) if field.name not in model.training_options)
        setup.prefer({key: stored[key] for key in _PREPARATION if key in stored}, f"the run {weights.name}")
        return
    adapter = setup.adapter(weights)
    if not isinstance(model, adapter.model_kind) and (name := getattr(adapter, "model_name", "")):
        raise UserError(
            f"{weights.name} has weights of the model {name}, not of {setup.config.names['model']}. "
            f"Add --set model.name={name}, or give other weights."
        )
    setup.follow_foreign(weights)
    if not (isinstance(adapter, TimmAdapter) and "pretrained_cfg" in adapter.config(weights)):
        shown = ", ".join(f"{key}={_rounded(setup.config.value(key))}" for key in _PREPARATION)
        say(f"{weights.name} does not say how its images were prepared, so this run has {shown}.")


def tensors_of(setup: Setup, weights: Weights) -> Mapping[str, np.ndarray]:
    return weights.tensors if weights.options else setup.adapter(weights).to_ours(weights, setup.config.model)


def labels_of(setup: Setup, weights: Weights) -> Labels | None:
    if weights.options:
        return run_labels(weights)
    adapter = setup.adapter(weights)
    names = (adapter if isinstance(adapter, TorchvisionAdapter) else TorchvisionAdapter()).labels(weights)
    return Labels(names) if names else None


def model_of(setup: Setup) -> ImageClassifier:
    assert isinstance(setup.config.model, ImageClassifier)
    return setup.config.model


def _rounded(value: Any) -> str:
    return value if isinstance(value, str) else ",".join(f"{each:g}" for each in np.ravel(value))
