"""What image classifiers share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Model

Tensors = Mapping[str, np.ndarray]
_NORM_TENSORS = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


class ImageClassifier(Model):
    """`build(classes=, size=)` gives a cell from images, (N, 3, size, size), to logits.

    The cell's `features` is the backbone, and its `classifier` the last layer.
    """

    def from_torchvision(self, tensors: Tensors) -> dict[str, np.ndarray]:
        """The tensors under our names. One that is not known keeps its name, so that the loader can report it."""
        return dict(tensors)

    def options_of(self, tensors: Tensors) -> dict[str, Any]:
        """The options, by dotted key, that tensors under torchvision's names dictate."""
        return {}


class ConvUnit(nn.Cell):
    """A convolution, then perhaps batch norm, then perhaps an activation."""

    def __init__(
        self,
        weight: Tensor,
        *,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
        norm: bool = True,
        activation: nn.Cell | None,
    ) -> None:
        super().__init__()
        outputs, inputs, kernel, _ = weight.shape
        # Explicit padding: at stride 2, `same` pads one side only and shifts the map.
        self.conv = nn.Conv2d(
            inputs * groups, outputs, kernel, stride, "pad", kernel // 2, group=groups, has_bias=bias,
            weight_init=weight, bias_init="zeros" if bias else None,
        )  # fmt: skip
        self.norm = nn.BatchNorm2d(outputs) if norm else None
        self.activation = activation

    def construct(self, maps: Tensor) -> Tensor:
        maps = self.conv(maps)
        if self.norm is not None:
            maps = self.norm(maps)
        if self.activation is not None:
            maps = self.activation(maps)
        return maps


def renamed(tensors: Tensors, modules: Mapping[str, str]) -> dict[str, np.ndarray]:
    """`modules` maps torchvision's path of each layer to ours."""
    ours = {}
    for name, tensor in tensors.items():
        module, _, own = name.rpartition(".")
        if module not in modules:
            ours[name] = tensor
        elif own != "num_batches_tracked":
            ours[f"{modules[module]}.{_NORM_TENSORS.get(own, own) if modules[module].endswith('.norm') else own}"] = (
                tensor
            )
    return ours
