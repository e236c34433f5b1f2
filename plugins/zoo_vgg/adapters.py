"""VGG16 weights from PyTorch's libraries."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from zoo_core import Model, Weights
from zoo_models import Vgg16
from zoo_vision import TimmAdapter, TorchvisionAdapter

_CONVOLUTIONS_IN_GROUPS, _SHRINK = (2, 2, 3, 3, 3), 32
_DENSE = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}


class TorchvisionVgg(TorchvisionAdapter):
    """torchvision's vgg16 and vgg16_bn."""

    model_kind: ClassVar[type[Model]] = Vgg16
    model_name: ClassVar[str] = "vgg16"
    last_resort: ClassVar[bool] = False
    architectures: ClassVar[tuple[str, ...] | None] = ()
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "features.0.weight": (4, 3, 3, 3),
        "classifier.3.weight": (8, 8),
    }

    def options(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        tensors = self.tensors(weights)
        if "features.0.weight" not in tensors or "classifier.0.weight" not in tensors:
            return {}
        first, (hidden, inputs) = len(tensors["features.0.weight"]), tensors["classifier.0.weight"].shape
        return {
            "model.batch_norm": "features.1.running_mean" in tensors,
            "model.conv_bias": "features.0.bias" in tensors,
            "model.width": first / 64,
            "model.hidden": hidden,
            "data.size": _SHRINK * max(math.isqrt(inputs // (8 * first)), 1),
        }

    def layers(self, model: Vgg16) -> Mapping[str, str]:
        layers = {"classifier.0": "hidden.0", "classifier.3": "hidden.3", "classifier.6": "classifier"}
        theirs = ours = 0
        for convolutions in _CONVOLUTIONS_IN_GROUPS:
            for _ in range(convolutions):
                layers[f"features.{theirs}"] = f"features.{ours}.conv"
                if model.batch_norm:
                    layers[f"features.{theirs + 1}"] = f"features.{ours}.norm"
                theirs, ours = theirs + (3 if model.batch_norm else 2), ours + 1
            theirs, ours = theirs + 1, ours + 1  # the max-pool
        return layers


class TimmVgg(TimmAdapter, TorchvisionVgg):
    """timm's vgg16 and vgg16_bn."""

    architectures: ClassVar[tuple[str, ...] | None] = ("vgg16", "vgg16_bn")
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "features.0.weight": (4, 3, 3, 3),
        "pre_logits.fc1.weight": (8, 32, 7, 7),
    }

    def tensors(self, weights: Weights) -> dict[str, np.ndarray]:
        """Give the tensors under torchvision's names. timm has the hidden dense layers as convolutions."""
        renamed = {}
        for name, tensor in super().tensors(weights).items():
            module, _, leaf = name.rpartition(".")
            flattened = module in _DENSE and tensor.ndim == 4
            renamed[f"{_DENSE.get(module, module)}.{leaf}"] = tensor.reshape(len(tensor), -1) if flattened else tensor
        return renamed
