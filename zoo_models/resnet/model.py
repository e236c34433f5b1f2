"""ResNet."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, MinLen
from mindspore import Tensor, nn

from zoo_core import UserError, kernels
from zoo_models.nn.layers import Dense, Relu, normal
from zoo_models.nn.vision import Backbone, ConvUnit, ImageClassifier

_Size = Annotated[int, Ge(1)]
_Names = dict[tuple[int, ...], str]
_PLAIN: _Names = {(2, 2, 2, 2): "18", (3, 4, 6, 3): "34"}
_WITH_BOTTLENECKS: _Names = {(2, 2, 2, 2): "26", (3, 4, 6, 3): "50", (3, 4, 23, 3): "101", (3, 8, 36, 3): "152"}


class ResNet(ImageClassifier):
    """ResNet. Start weights decide its sizes; without any, it is ResNet-18."""

    builds_without_head: ClassVar[bool] = True

    depths: Annotated[tuple[_Size, ...], MinLen(1)] = (2, 2, 2, 2)
    """Blocks in each stage."""
    widths: tuple[_Size, ...] = (64, 128, 256, 512)
    """Channels that each stage gives."""
    stem: _Size = 64
    """Channels of the first convolution."""
    bottleneck: Annotated[int, Ge(0)] = 0
    """Above 0, a block has three convolutions, with so many times fewer channels inside: 4, or 2 in a wide ResNet."""
    early_stride: bool = False
    """Give a bottleneck's stride to its first convolution, as the paper does, and not to its second."""
    first_stage_stride: bool = False
    """Halve the feature maps in the first stage too."""

    def build(self, **shapes: Any) -> nn.Cell:
        if len(self.depths) != len(self.widths):
            raise UserError("model.depths and model.widths need a number for each stage. Set both.")
        return ResNetNetwork(self, shapes["classes"])

    def blocks(self) -> Iterator[tuple[int, int, int, int, int]]:
        """Gives each block's stage, its place in that, its channels before and after, and its stride."""
        inputs = self.stem
        for stage, (depth, outputs) in enumerate(zip(self.depths, self.widths, strict=False)):
            for place in range(depth):
                yield stage, place, inputs, outputs, 2 if not place and (stage or self.first_stage_stride) else 1
                inputs = outputs

    @property
    def published_name(self) -> str | None:
        """What timm and torchvision call this network, if they have it."""
        layers = (_WITH_BOTTLENECKS if self.bottleneck else _PLAIN).get(self.depths)
        widths = tuple(width * (4 if self.bottleneck else 1) for width in ResNet.widths)
        if not layers or (self.stem, self.widths) != (64, widths) or self.early_stride or self.first_stage_stride:
            return None
        if self.bottleneck == 2 and layers in ("50", "101"):
            return f"wide_resnet{layers}_2"
        return f"resnet{layers}" if self.bottleneck in (0, 4) else None

    def usual_weights(self) -> str | None:
        name = self.published_name
        return f"timm/{name}.a1_in1k" if name and name != "resnet26" and name.startswith("resnet") else None


class Stem(nn.Cell):
    """It keeps the channels first, since those kernels are the faster ones for three channels."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, outputs, 7, 2, "pad", 3, weight_init=_start(3, outputs, 7))
        self.norm, self.activation, self.pool = nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(3, 2, "pad", 1)

    def construct(self, images: Tensor) -> Tensor:
        return self.pool(self.activation(self.norm(self.conv(images))))


class ResidualBlock(nn.Cell):
    def __init__(self, sizes: ResNet, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        if sizes.bottleneck:
            inner, strides = max(outputs // sizes.bottleneck, 1), (stride, 1) if sizes.early_stride else (1, stride)
            plan = [(inputs, inner, 1, strides[0]), (inner, inner, 3, strides[1]), (inner, outputs, 1, 1)]
        else:
            plan = [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        self.units = nn.CellList([*(_unit(*each, active=True) for each in plan[:-1]), _unit(*plan[-1])])
        self.shortcut = _unit(inputs, outputs, 1, stride) if inputs != outputs or stride > 1 else None
        self.activation = Relu()

    def construct(self, features: Tensor) -> Tensor:
        change = features
        for unit in self.units:
            change = unit(change)
        kept = features if self.shortcut is None else self.shortcut(features)
        return self.activation(kernels.add_dropped(kept, change, kernels.dropout_mask(None)))


class ResNetNetwork(nn.Cell):
    def __init__(self, sizes: ResNet, classes: int) -> None:
        super().__init__()
        self.stem = Stem(sizes.stem)
        self.blocks = Backbone([ResidualBlock(sizes, *block[2:]) for block in sizes.blocks()])
        self.classifier = Dense(sizes.widths[-1], classes, partial(normal, deviation=0.01)) if classes else None

    def construct(self, images: Tensor) -> Tensor:
        vectors = self.blocks(self.stem(images)).mean((2, 3))
        return vectors if self.classifier is None else self.classifier(vectors)


def _start(inputs: int, outputs: int, kernel: int) -> Tensor:
    return normal((outputs, inputs, kernel, kernel), math.sqrt(2 / (kernel**2 * outputs)))


def _unit(inputs: int, outputs: int, kernel: int, stride: int, *, active: bool = False) -> ConvUnit:
    return ConvUnit(_start(inputs, outputs, kernel), stride=stride, activation="relu" if active else None)
