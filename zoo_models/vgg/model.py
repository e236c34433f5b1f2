"""VGG16."""

import math
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Lt
from mindspore import Tensor, nn

from zoo_core import Dropout, UserError
from zoo_models.nn.layers import Dense, Relu, normal, xavier
from zoo_models.nn.vision import Backbone, ConvUnit, ImageClassifier, MaxPool

_GROUPS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels and convolutions; a max-pool ends each
_SHRINK = 2 ** len(_GROUPS)


class Vgg16(ImageClassifier):
    """VGG16: thirteen 3 x 3 convolutions and three dense layers, with or without batch norm."""

    batch_norm: bool = True
    """Put batch norm after each convolution."""
    conv_bias: bool = False
    """Give the convolutions a bias, as torchvision does."""
    width: Annotated[float, Gt(0)] = 1.0
    """Multiplies the channels."""
    hidden: Annotated[int, Ge(1)] = 4096
    """Width of the two hidden dense layers."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.5
    """Dropout after each hidden dense layer."""
    init: Literal["kaiming", "xavier", "normal"] = "kaiming"
    """Start of the weights: torchvision's, ModelZoo's, or TinyMS's N(0, 0.01²)."""

    def build(self, **shapes: Any) -> nn.Cell:
        if shapes["size"] < _SHRINK:
            raise UserError(f"VGG16 needs images of at least {_SHRINK} pixels. Raise data.size.")
        return VggNetwork(self, shapes["classes"], shapes["size"])

    def start(self, shape: tuple[int, ...]) -> Tensor:
        if self.init == "xavier":
            return xavier(shape)
        area, is_conv = math.prod(shape[2:]), len(shape) == 4
        return normal(shape, math.sqrt(2 / (area * shape[0])) if self.init == "kaiming" and is_conv else 0.01)


class VggNetwork(nn.Cell):
    def __init__(self, sizes: Vgg16, classes: int, size: int) -> None:
        super().__init__()
        layers, inputs = [], 3
        for channels, convolutions in _GROUPS:
            outputs = max(round(channels * sizes.width), 1)
            for _ in range(convolutions):
                weight = sizes.start((outputs, inputs, 3, 3))
                layers.append(ConvUnit(weight, bias=sizes.conv_bias, norm=sizes.batch_norm, activation="relu"))
                inputs = outputs
            layers.append(MaxPool())
        self.features = Backbone(layers)
        hidden = []
        for width in (inputs * (size // _SHRINK) ** 2, sizes.hidden):
            hidden += [Dense(width, sizes.hidden, sizes.start), Relu(), Dropout(sizes.dropout)]
        self.hidden = nn.SequentialCell(hidden)
        self.classifier = Dense(sizes.hidden, classes, sizes.start)

    def construct(self, images: Tensor) -> Tensor:
        return self.classifier(self.hidden(self.features(images).reshape(images.shape[0], -1)))
