"""The layers of an ensemble's members, each one operator for all of them.

Shapes: M members, B rows, N embedded numbers, Q bins, E the width of an embedding, I inputs, O outputs.
"""

from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np
from mindspore import Tensor, ops

from zoo_core import kernels

Shape = Sequence[int]
Tensors = tuple[Tensor, ...]
Gradients = tuple[Tensor | None, ...]
IDENTITY, ELU, SILU = 0, 1, 2  # as in members.c
_products, _elu, _sigmoid = ops.BatchMatMul(), ops.Elu(), ops.Sigmoid()


class MemberKernels(kernels.Group):
    """The input layer and the dense layers of an ensemble of perceptrons."""

    name: ClassVar[str] = "members"
    sources: ClassVar[tuple[str, ...]] = ("members.c",)


def _shape_of_inputs(features: Shape, steps: Shape, scales: Shape, *_: Shape) -> Shape:
    if (width := scales[1] - steps[1] * (steps[3] - 1)) != features[2] or features[0] not in (1, scales[0]):
        raise ValueError(f"This network takes rows of {width} features for each member or for all, not {features}.")
    return scales[0], features[1], scales[1]


def _inputs_back(
    features: Tensor, steps: Tensor, scales: Tensor, settings: Tensor, key: Tensor, layer: Tensor, x: Tensor, dx: Tensor
) -> Gradients:
    found = _to_embeddings(features, steps, scales, settings, key, layer, dx)
    return ops.zeros_like(features), found[0], found[1], None, ops.zeros_like(key), None


_inputs = MemberKernels.define("member_inputs", _shape_of_inputs, _inputs_back, "GBF MNQE MI 3")
_to_embeddings = MemberKernels.define("member_inputs_back", lambda features, steps, scales, *_: (steps, scales))


@ops.constexpr
@cache
def _bins(count: int) -> tuple[Tensor, Tensor]:
    """Returns each bin's number, and the share of the edges that lie above it."""
    numbers = np.arange(count, dtype=np.float32)
    return Tensor(numbers), Tensor((count - numbers) / np.float32(count + 1))


def _stock_inputs(features: Tensor, steps: Tensor, scales: Tensor, gains: tuple[float, ...], signs: Tensors) -> Tensor:
    members, numbers, bins, width = steps.shape
    starts, shares = _bins(bins)
    groups, sharing = features.shape[0], members // features.shape[0]
    ranks, values = features[:, :, :numbers].transpose(0, 2, 1), features[:, :, numbers:]
    filled = (ranks.expand_dims(3) * bins - starts).clip(0, 1) - shares
    steps = steps.reshape(groups, sharing, numbers * bins, width).transpose(0, 2, 1, 3)
    embedded = _products(filled, steps.reshape(groups, numbers, bins, sharing * width)) * gains[0]
    embedded = embedded.reshape(groups, numbers, -1, sharing, width).transpose(0, 3, 2, 1, 4)
    x = ops.cat((ops.tile(values, (sharing, 1, 1)), embedded.reshape(members, -1, numbers * width)), 2)
    if signs[1].size > 1:
        x = x + (kernels.apply_mask(ops.ones_like(x), signs) - 1) * gains[2]
    return x * (scales * gains[1]).expand_dims(1)


@kernels.operation("members", fallback=_stock_inputs)
def member_inputs(features: Tensor, steps: Tensor, scales: Tensor, gains: tuple[float, ...], signs: Tensors) -> Tensor:
    """Returns each member's inputs, (M, B, I): the values and the embeddings of the ranks, with noise, scaled.

    `features` has rows for each member, (M, B, F), or the same for all, (1, B, F). A row has N ranks from 0 to 1, and
    then the values. They get no gradient. An embedding is piecewise linear, and rises by `steps`, (M, N, Q, E), over
    its bins. `gains` multiply the steps, the `scales`, (M, I), and the noise, which is 1 or -1 as `signs`, the mask of
    a dropout of a half, keeps a value or not.
    """
    return _inputs(features, steps, scales, kernels.constant(gains), signs[0], signs[1])


def _shapes_of_layer(x: Shape, weight: Shape, bias: Shape, *_: Shape) -> tuple[Shape, Shape]:
    if bias[0] != weight[0] * weight[2]:
        raise ValueError(f"Weights of the shape {weight} need {weight[0] * weight[2]} biases, not {bias[0]}.")
    return (x[0], x[1], weight[2]), (x[0], x[1], weight[2])


def _layer_back(
    x: Tensor, weight: Tensor, bias: Tensor, settings: Tensor, key: Tensor, layer: Tensor, out: Tensors, dout: Tensors
) -> Gradients:
    found = _to_layer(x, weight, settings, out[1], dout[0])
    return found[0], found[1], found[2], None, ops.zeros_like(key), None


_layer = MemberKernels.define(
    "member_layer", _shapes_of_layer, _layer_back, "MBI MIO A 3", predicts="member_layer_only"
)
_to_layer = MemberKernels.define(
    "member_layer_back", lambda x, weight, settings, slopes, dy: (x, weight, (weight[0] * weight[2],), dy)
)


def _stock_layer(x: Tensor, weight: Tensor, bias: Tensor, settings: tuple[float, ...], dropout: Tensors) -> Tensor:
    y = _products(x, weight) * settings[0] + (bias * settings[1]).reshape(weight.shape[0], 1, weight.shape[2])
    if settings[2] == ELU:
        y = _elu(y)
    elif settings[2] == SILU:
        y = y * _sigmoid(y)
    return kernels.apply_mask(y, dropout)


@kernels.operation("members", fallback=_stock_layer)
def member_layer(x: Tensor, weight: Tensor, bias: Tensor, settings: tuple[float, ...], dropout: Tensors) -> Tensor:
    """Applies each member's dense layer to its own rows, (M, B, I), and then an activation and dropout.

    `settings` are a gain for the weights, (M, I, O), a gain for the biases, (M O), and the activation.
    """
    return _layer(x, weight, bias, kernels.constant(settings), dropout[0], dropout[1])[0]
