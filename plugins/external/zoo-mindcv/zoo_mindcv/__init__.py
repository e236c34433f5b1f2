"""mindcv's architectures, unchanged, as image models for zoo."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import mindcv
import numpy as np
from mindspore import nn

from zoo_core import Model, UserError, Weights
from zoo_models import ImageClassifier
from zoo_vision import TimmAdapter

_RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
_BY_BLOCKS = dict(zip(((2, False), (6, False), (6, True), (23, True), (36, True)), _RESNETS, strict=True))
_NORM = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


class MindCv(ImageClassifier):
    """Any architecture of mindcv."""

    arch: str = "resnet18"
    """One of `mindcv.list_models()`. Most Transformers take only the data.size that they were published with."""
    centred_pool: bool = False
    """Pad a ResNet's first max-pool on all sides, as PyTorch's weights need. mindcv pads only right and below."""

    def __post_init__(self) -> None:
        if not mindcv.is_model(self.arch):
            near = ", ".join(difflib.get_close_matches(self.arch, mindcv.list_models(), 4, 0))
            raise ValueError(f"mindcv has no architecture '{self.arch}'. The nearest are {near}.")
        if self.centred_pool and self.arch not in _RESNETS:
            raise ValueError(f"centred_pool is only for {', '.join(_RESNETS)}.")

    def build(self, **shapes: Any) -> nn.Cell:
        network = mindcv.create_model(self.arch, num_classes=shapes["classes"])
        if self.centred_pool:
            network.max_pool = nn.MaxPool2d(3, 2, "pad", 1)
        return network

    def usual_weights(self) -> str | None:
        return f"timm/{self.arch}.a1_in1k" if self.arch in _RESNETS else None


class TimmResNet(TimmAdapter):
    """ResNet-18 to ResNet-152 from timm, or from torchvision, which names its weights alike."""

    model_kind: ClassVar[type[Model]] = MindCv
    model_name: ClassVar[str] = "mindcv"
    architectures: ClassVar[tuple[str, ...] | None] = _RESNETS
    usual_crop: ClassVar[float] = 0.95
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "conv1.weight": (64, 3, 7, 7),
        "layer3.1.bn1.running_var": (256,),
    }

    def options(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        names = self.tensors(weights)
        blocks = sum(bool(re.fullmatch(r"layer3\.\d+\.bn1\.running_var", name)) for name in names)
        arch = _BY_BLOCKS.get((max(blocks, 2), "layer1.0.conv3.weight" in names))
        if arch is None or self.config(weights).get("architecture", arch) != arch:
            raise UserError(
                f"{weights.name} is a kind of ResNet that has no adapter. Give one of {', '.join(_RESNETS)}."
            )
        return {"model.arch": arch, "model.centred_pool": True}

    def to_ours(self, weights: Weights, model: Model) -> Mapping[str, np.ndarray]:
        ours = {}
        for name, tensor in self.tensors(weights).items():
            cell, _, leaf = name.replace("downsample", "down_sample").rpartition(".")
            if leaf != "num_batches_tracked":
                is_norm = re.search(r"(bn\d|down_sample\.1)$", cell)
                ours[f"{'classifier' if cell == 'fc' else cell}.{_NORM.get(leaf, leaf) if is_norm else leaf}"] = tensor
        return ours
