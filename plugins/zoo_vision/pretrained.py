"""What some weights of an image classifier say about themselves."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from zoo_core import Labels, Setup, UserError, Weights, say
from zoo_datasets import Images
from zoo_models import ImageClassifier, run_labels
from zoo_vision.adapters.pytorch import TorchvisionAdapter, architecture_of
from zoo_vision.adapters.transformers import TransformersImageAdapter

_SHOWN = ("data.size", "data.crop", "data.padding", "data.mean", "data.std", "data.interpolation")
_PREPARATION = (*_SHOWN, "data.resizing", "data.draft")


def adapter_of(setup: Setup, weights: Weights) -> Any:
    """Refuses a model that no adapter reads by its config.json, before its weights are downloaded."""
    adapter = setup.adapter(weights)
    if not (adapter.last_resort and setup.config.adapter is None and (architecture := architecture_of(weights))):
        return adapter
    by_type = TransformersImageAdapter.installed()
    by_name = [each for each in TorchvisionAdapter.installed() if not each.last_resort]
    if not any(isinstance(setup.config.model, each.model_kind) for each in (*by_type, *by_name)):
        return adapter  # a plugin's model may have the very names of these tensors
    timms = dict.fromkeys(name for each in by_name for name in each.architectures or ())
    raise UserError(
        f"{weights.name} is a {architecture} model, which zoo does not have. These work: transformers' "
        f"{', '.join(each.model_type for each in by_type)}; and timm's {', '.join(timms)}. "
        "Give one of them, such as facebook/dinov2-small, or install a plugin that has this one."
    )


def follow_model(setup: Setup, weights: Weights) -> None:
    """Take the model that the weights are of, unless the user has named one."""
    name = weights.options["model.name"] if weights.options else getattr(adapter_of(setup, weights), "model_name", "")
    if name and not setup.given("model.name"):
        setup.settle({"model.name": name}, weights.name)


def follow_weights(setup: Setup, weights: Weights) -> None:
    """The network's sizes follow the weights, and so does the preparation of images, unless the user has set it."""
    model = model_of(setup)
    if setup.importing:  # as timm, torchvision and earlier runs do, which do not say so
        setup.prefer({"data.resizing": "torchvision"}, weights.name)
    if stored := weights.options:
        setup.follow_run(f"model.{field.name}" for field in fields(model) if field.name not in model.training_options)
        setup.prefer({key: stored[key] for key in _PREPARATION if key in stored}, f"the run {weights.name}")
        return
    adapter = adapter_of(setup, weights)
    name = getattr(adapter, "model_name", "")
    is_relative = name != setup.config.names["model"] and any(  # as DINOv2 is of ViT
        each.model_kind is type(model) for each in TransformersImageAdapter.installed()
    )
    if name and (not isinstance(model, adapter.model_kind) or (is_relative and adapter.model_kind is not type(model))):
        raise UserError(
            f"{weights.name} has weights of the model {name}, not of {setup.config.names['model']}. "
            f"Add --set model.name={name}, or give other weights."
        )
    setup.follow_foreign(weights)
    if not _described(adapter).states_preprocessing(weights):
        shown = ", ".join(f"{key}={_rounded(setup.config.value(key))}" for key in _SHOWN)
        say(f"{weights.name} does not say how its images were prepared, so this run has {shown}.")


def tensors_of(setup: Setup, weights: Weights) -> Mapping[str, np.ndarray]:
    return weights.tensors if weights.options else setup.adapter(weights).to_ours(weights, setup.config.model)


def labels_of(setup: Setup, weights: Weights) -> Labels | None:
    if weights.options:
        return run_labels(weights)
    names = _described(setup.adapter(weights)).labels(weights)
    return Labels(names) if names else None


def task_of(setup: Setup, weights: Weights) -> str:
    """What the head was trained for, as `data.task` names it. It is empty for classes, or if no file says."""
    if weights.options:
        return weights.options.get("data.task", "")
    return _described(setup.adapter(weights)).task(weights)


def model_of(setup: Setup) -> ImageClassifier:
    assert isinstance(setup.config.model, ImageClassifier)
    return setup.config.model


def images_of(setup: Setup) -> Images:
    assert isinstance(setup.config.data, Images)
    return setup.config.data


def _described(adapter: Any) -> TorchvisionAdapter | TransformersImageAdapter:
    """A plugin's adapter need not derive from those that tell of labels and preprocessing."""
    return adapter if isinstance(adapter, TorchvisionAdapter | TransformersImageAdapter) else TorchvisionAdapter()


def _rounded(value: Any) -> str:
    return value if isinstance(value, str) else ",".join(f"{each:g}" for each in np.ravel(value))
