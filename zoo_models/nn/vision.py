"""What image classifiers share."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Model, kernels
from zoo_models.nn.layers import Relu, reshape, transpose

Tensors = Mapping[str, np.ndarray]
_EPS, _MOVES_BY = 1e-5, 0.1
_NORM_TENSORS = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


class ImageClassifier(Model):
    """The base of a model for the image recipes.

    Its `build(classes=, size=)` returns a cell from images, (N, 3, size, size), to logits, (N, classes). The head is
    the layers whose shapes depend on `classes`, whatever their names, and the rest is the backbone. While it trains,
    the cell may return a tuple with the logits of auxiliary heads after its own.
    """

    def usual_weights(self) -> str | None:
        """The pretrained weights, such as a name on the hub, that `image-classifier` starts this model from."""
        return None

    def from_torchvision(self, tensors: Tensors) -> dict[str, np.ndarray]:
        """Rename tensors from torchvision's names to the network's paths.

        One that is not known keeps its name, so that the loader can report it.
        """
        return dict(tensors)

    def options_of(self, tensors: Tensors) -> dict[str, Any]:
        """The options, by dotted key, that tensors under torchvision's names dictate."""
        return {}


class Backbone(nn.SequentialCell):
    """Images, (N, C, H, W), through layers of this module. In between, the fused kernels keep the channels last."""

    def construct(self, maps: Tensor) -> Tensor:
        transposed = kernels.fused("convolution")
        maps = transpose(maps, (0, 2, 3, 1)) if transposed else maps
        for layer in self.cell_list:
            maps = layer(maps)
        return transpose(maps, (0, 3, 1, 2)) if transposed else maps


class ConvUnit(nn.Cell):
    """A convolution, then perhaps batch norm, then perhaps ReLU or ReLU6."""

    keeps_stock_cells = True  # they are its fallback

    def __init__(
        self,
        weight: Tensor,
        *,
        stride: int = 1,
        depthwise: bool = False,
        bias: bool = False,
        norm: bool = True,
        activation: Literal["relu", "relu6"] | None,
    ) -> None:
        super().__init__()
        assert stride in (1, 2) and (norm or activation == "relu"), "the kernels have no other"
        outputs, inputs, kernel, _ = weight.shape
        groups = outputs if depthwise else 1
        # Explicit padding: at stride 2, `same` pads one side only and shifts the map.
        self.conv = nn.Conv2d(
            inputs * groups, outputs, kernel, stride, "pad", kernel // 2, group=groups, has_bias=bias,
            weight_init=weight, bias_init="zeros" if bias else None,
        )  # fmt: skip
        self.norm = nn.BatchNorm2d(outputs, _EPS, 1 - _MOVES_BY) if norm else None
        self.activation = nn.ReLU6() if activation == "relu6" else Relu() if activation else None
        self.stride, self.has_bias = stride, bias
        self.settings = _EPS, _MOVES_BY, 0.0 if activation else -math.inf, 6.0 if activation == "relu6" else math.inf

    def construct(self, maps: Tensor) -> Tensor:
        if kernels.fused("convolution"):
            return self.with_channels_last(maps)
        maps = self.conv(maps)
        if self.norm is not None:
            maps = self.norm(maps)
        return maps if self.activation is None else self.activation(maps)

    def with_channels_last(self, maps: Tensor) -> Tensor:
        maps, norm = kernels.convolve(maps, self.conv.weight, self.stride), self.norm
        if self.has_bias:
            maps = reshape(ops.bias_add(reshape(maps, (-1, maps.shape[3])), self.conv.bias), maps.shape)
        if norm is None:
            return self.activation(maps)  # type: ignore[misc]
        measures = self.training if norm.use_batch_statistics is None else norm.use_batch_statistics
        settings = self.settings + (1.0 if measures else 0.0,)  # noqa: RUF005
        return kernels.batch_norm(maps, norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance, settings)


class MaxPool(nn.MaxPool2d):
    """The maximum of each 2 x 2 window, as a layer of a `Backbone`."""

    keeps_stock_cells = True

    def __init__(self) -> None:
        super().__init__(2, 2)

    def construct(self, maps: Tensor) -> Tensor:
        return kernels.max_pool(maps) if kernels.fused("convolution") else self.max_pool(maps)


def renamed(tensors: Tensors, modules: Mapping[str, str]) -> dict[str, np.ndarray]:
    """`modules` maps torchvision's path of each layer to ours."""
    ours = {}
    for name, tensor in tensors.items():
        module, _, own = name.rpartition(".")
        if module not in modules:
            ours[name] = tensor
        elif own != "num_batches_tracked":
            own = _NORM_TENSORS.get(own, own) if modules[module].endswith(".norm") else own
            ours[f"{modules[module]}.{own}"] = tensor
    return ours
