"""What image classifiers share."""

import math
from typing import ClassVar, Literal

from mindspore import Tensor, nn

from zoo_core import Model, kernels
from zoo_models.nn.layers import Relu, transpose

_EPS, _MOVES_BY = 1e-5, 0.1


class ImageClassifier(Model):
    """The base of a model for the image recipes.

    Its `build(classes=, size=)` returns a cell from images, (N, 3, size, size), to logits, (N, classes). The head is
    the layers whose shapes depend on `classes`, whatever their names, and the rest is the backbone. While it trains,
    the cell may return a tuple with the logits of auxiliary heads after its own.
    """

    builds_without_head: ClassVar[bool] = False
    """Whether `classes=0` gives the backbone alone, whose output is one vector for each image."""

    def usual_weights(self) -> str | None:
        """The pretrained weights, such as a name on the hub, that `image-classifier` starts this model from."""
        return None


class Backbone(nn.SequentialCell):
    """Passes NCHW images through layers of this module. Between the layers, the fused kernels keep them as NHWC."""

    def construct(self, features: Tensor) -> Tensor:
        transposed = kernels.fused("convolution")
        features = transpose(features, (0, 2, 3, 1)) if transposed else features
        for layer in self.cell_list:
            features = layer(features)
        return transpose(features, (0, 3, 1, 2)) if transposed else features


class ConvUnit(nn.Cell):
    """A convolution, then perhaps batch norm, then perhaps ReLU or ReLU6."""

    keeps_stock_cells = True  # they only hold the weights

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
        start = {"weight_init": weight, "bias_init": "zeros" if bias else None}
        padding = {"pad_mode": "pad", "padding": kernel // 2}
        self.conv = nn.Conv2d(inputs * groups, outputs, kernel, stride, group=groups, has_bias=bias, **padding, **start)
        self.norm = nn.BatchNorm2d(outputs, _EPS, 1 - _MOVES_BY) if norm else None
        self.activation = None if norm else Relu()
        self.stride = stride
        self.settings = _EPS, _MOVES_BY, 0.0 if activation else -math.inf, 6.0 if activation == "relu6" else math.inf

    def construct(self, features: Tensor) -> Tensor:
        features, norm = kernels.convolve(features, self.conv.weight, self.stride, self.conv.bias), self.norm
        if norm is None:
            return self.activation(features)  # type: ignore[misc]
        measures = self.training if norm.use_batch_statistics is None else norm.use_batch_statistics
        settings = self.settings + (1.0 if measures else 0.0,)  # noqa: RUF005
        return kernels.batch_norm(features, norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance, settings)


class MaxPool(nn.Cell):
    """The maximum of each 2 x 2 window, as a layer of a `Backbone`."""

    def construct(self, features: Tensor) -> Tensor:
        return kernels.max_pool(features)
