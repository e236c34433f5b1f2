"""VGG16 weights from PyTorch's libraries."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from zoo_core import Model, Weights
from zoo_models import Vgg16
from zoo_vision import TimmAdapter, TorchvisionAdapter

_DENSE = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}


class TorchvisionVgg(TorchvisionAdapter):
    """torchvision's vgg16 and vgg16_bn."""

    model_kind: ClassVar[type[Model]] = Vgg16
    model_name: ClassVar[str] = "vgg16"
    last_resort: ClassVar[bool] = False
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "features.0.weight": (4, 3, 3, 3),
        "classifier.3.weight": (8, 8),
    }


class TimmVgg(TimmAdapter):
    """timm's vgg16 and vgg16_bn."""

    model_kind: ClassVar[type[Model]] = Vgg16
    model_name: ClassVar[str] = "vgg16"
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "features.0.weight": (4, 3, 3, 3),
        "pre_logits.fc1.weight": (8, 32, 7, 7),
    }

    def tensors(self, weights: Weights) -> dict[str, np.ndarray]:
        """Under torchvision's names. timm has the hidden dense layers as convolutions."""
        renamed = {}
        for name, tensor in super().tensors(weights).items():
            module, _, own = name.rpartition(".")
            flattened = module in _DENSE and tensor.ndim == 4
            renamed[f"{_DENSE.get(module, module)}.{own}"] = tensor.reshape(len(tensor), -1) if flattened else tensor
        return renamed
