"""MobileNetV2."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from annotated_types import Ge, Gt, Lt
from mindspore import Tensor, nn

from zoo_core import Dropout
from zoo_models.nn.layers import Dense, add, normal
from zoo_models.nn.vision import Backbone, ConvUnit, ImageClassifier

# expansion, channels, blocks, stride of the first
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


class MobileNetV2(ImageClassifier):
    """MobileNetV2: inverted residual blocks of depthwise convolutions."""

    width: Annotated[float, Gt(0)] = 1.0
    """Multiplies the channels, which are then rounded to a multiple of 8."""
    max_blocks: Annotated[int, Ge(1)] = 17
    """Keep only the first so many of the 17 blocks, for a smaller network."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.0
    """Dropout before the classifier."""

    def build(self, **shapes: Any) -> nn.Cell:
        return MobileNetNetwork(self, shapes["classes"])

    def usual_weights(self) -> str | None:
        return "timm/mobilenetv2_100.ra_in1k" if (self.width, self.max_blocks) == (1, 17) else None

    def blocks(self) -> Iterator[tuple[int, int, int]]:
        """Give the expansion, the channels and the stride of each block."""
        every = [(t, c, 1 if n else stride) for t, c, count, stride in _STAGES for n in range(count)]
        return ((t, _rounded(c * self.width), stride) for t, c, stride in every[: self.max_blocks])


class InvertedResidual(nn.Cell):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.expand = _unit(inputs, wide, 1) if expansion > 1 else None
        self.depthwise = _unit(wide, wide, 3, stride, depthwise=True)
        self.project = _unit(wide, outputs, 1, linear=True)
        self.skips = stride == 1 and inputs == outputs

    def construct(self, features: Tensor) -> Tensor:
        wide = features if self.expand is None else self.expand(features)
        change = self.project(self.depthwise(wide))
        return add(features, change) if self.skips else change


class MobileNetNetwork(nn.Cell):
    def __init__(self, sizes: MobileNetV2, classes: int) -> None:
        super().__init__()
        inputs, last = _rounded(32 * sizes.width), _rounded(1280 * max(sizes.width, 1))
        layers = [_unit(3, inputs, 3, stride=2)]
        for expansion, outputs, stride in sizes.blocks():
            layers.append(InvertedResidual(inputs, outputs, expansion, stride))
            inputs = outputs
        self.features = Backbone([*layers, _unit(inputs, last, 1)])
        self.dropout = Dropout(sizes.dropout)
        self.classifier = Dense(last, classes, partial(normal, deviation=0.01))

    def construct(self, images: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.features(images).mean((2, 3))))


def _unit(
    inputs: int, outputs: int, kernel: int, stride: int = 1, *, depthwise: bool = False, linear: bool = False
) -> ConvUnit:
    weight = normal((outputs, 1 if depthwise else inputs, kernel, kernel), math.sqrt(2 / (kernel**2 * outputs)))
    return ConvUnit(weight, stride=stride, depthwise=depthwise, activation=None if linear else "relu6")


def _rounded(channels: float) -> int:
    """Round channels to a multiple of 8 that is at least 90% of them."""
    nearest = max(int(channels + 4) // 8 * 8, 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest
