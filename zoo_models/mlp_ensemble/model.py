"""An ensemble of small perceptrons, after RealMLP and TabM. Shapes: M members, B rows, C outputs.

Every weight is stored divided by a gain. Adam's steps do not depend on a weight's scale, so the gains give each kind of
weight a learning rate of its own under one optimizer.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge, Le, Lt, MinLen
from mindspore import Parameter, Tensor, nn, ops

from zoo_core import Dropout, Model, kernels
from zoo_models.mlp_ensemble.members import ELU, IDENTITY, SILU, member_inputs, member_layer
from zoo_models.nn.layers import normal

_BINS = 32
_BIAS_RATE, _BIAS_START, _OUTPUT_START = 0.1, 0.3, 0.01


@dataclass(frozen=True, kw_only=True)
class _Design:
    """Sizes and noise are multiples of the model's options, and rates are multiples of the run's."""

    layers: int
    activation: int
    width: int = 1
    embedding: int = 1
    dropout: float = 1.0
    noise: float = 1.0
    rate: float
    scale_rate: float
    embedding_rate: float
    embedding_start: float
    prefers_logarithm: bool = False


# No one design suits every table, and their errors differ, so that their mean beats each of them.
_DESIGNS = {
    "deep": _Design(layers=3, activation=ELU, rate=16, scale_rate=48, embedding_rate=1.6, embedding_start=0),
    "wide": _Design(
        layers=2,
        activation=SILU,
        width=2,
        dropout=0,
        noise=0,
        rate=8,
        scale_rate=48,
        embedding_rate=8,
        embedding_start=0.3,
        prefers_logarithm=True,
    ),
    "shallow": _Design(
        layers=1,
        activation=ELU,
        rate=16,
        scale_rate=240,
        embedding_rate=1.6,
        embedding_start=0.1,
        prefers_logarithm=True,
    ),
    "noisy": _Design(
        layers=3,
        activation=SILU,
        embedding=2,
        dropout=2,
        noise=3,
        rate=8,
        scale_rate=48,
        embedding_rate=2.4,
        embedding_start=0.1,
    ),
}


class MlpEnsemble(Model):
    """An average of perceptrons of several designs, with embeddings of numbers, for tables."""

    training_options: ClassVar[tuple[str, ...]] = ("dropout", "input_dropout", "noise")

    designs: Annotated[tuple[Literal["deep", "wide", "shallow", "noisy"], ...], MinLen(1)] = (
        "deep",
        "wide",
        "shallow",
        "noisy",
    )
    """The kinds of member."""
    members: Annotated[int, Ge(1), Le(8)] = 8
    """Members of each design. Each holds out another eighth of the training rows."""
    width: Annotated[int, Ge(1)] = 64
    """Of the hidden layers. Those of `wide` have twice as much."""
    embedding: Annotated[int, Ge(1)] = 2
    """Width of each number's piecewise-linear embedding. That of `noisy` has twice as much."""
    dropout: Annotated[float, Ge(0), Lt(0.5)] = 0.05
    """After each hidden layer. `noisy` has twice as much, and `wide` none."""
    input_dropout: Annotated[float, Ge(0), Lt(1)] = 0.0
    """Of the inputs, so that a member does not lean on a few of them."""
    noise: Annotated[float, Ge(0)] = 0.05
    """Added to or subtracted from each input in training. `noisy` has three times as much, and `wide` none."""

    def build(self, **shapes: Any) -> nn.Cell:
        """Builds a network from `ranks` and then `values` to so many `outputs`.

        For an amount, which is standardised, `bounds` has the lowest and the highest. With `variation`, its deviation
        over its mean, some designs give its logarithm, and with `long_tail` all do.
        """
        return MlpEnsembleNetwork(self, **shapes)

    def weights_for(self, ranks: int, values: int, outputs: int) -> int:
        """How many weights the dense layers of all members have, and so how many products a row takes."""
        each_design = (pairwise(_widths(self, _DESIGNS[name], ranks, values, outputs)) for name in self.designs)
        return self.members * sum(before * after for layers in each_design for before, after in layers)


def _widths(sizes: MlpEnsemble, design: _Design, ranks: int, values: int, outputs: int) -> list[int]:
    return [values + ranks * sizes.embedding * design.embedding, *[sizes.width * design.width] * design.layers, outputs]


class _Layer(nn.Cell):
    def __init__(
        self, shape: tuple[int, int, int], rate: float, activation: int, dropout: float, start: float = 1.0
    ) -> None:
        super().__init__()
        self.settings = (rate / math.sqrt(shape[1]), rate * _BIAS_RATE, activation)
        self.weight = Parameter(normal(shape, start / rate), name="weight")
        self.bias = Parameter(normal((shape[0] * shape[2],), start * _BIAS_START / self.settings[1]), name="bias")
        self.dropout = Dropout(dropout)

    def construct(self, x: Tensor) -> Tensor:
        return member_layer(x, self.weight, self.bias, self.settings, kernels.dropout_mask(self.dropout))


class _Members(nn.Cell):
    """The members of one design. They share no weight."""

    def __init__(self, sizes: MlpEnsemble, design: _Design, ranks: int, values: int, outputs: int) -> None:
        super().__init__()
        count, widths = sizes.members, _widths(sizes, design, ranks, values, outputs)
        self.gains = (design.embedding_rate, design.scale_rate, sizes.noise * design.noise)
        shape = count, ranks, _BINS, sizes.embedding * design.embedding
        self.steps = Parameter(normal(shape, 1.0) * (design.embedding_start / design.embedding_rate), name="steps")
        self.scales = Parameter(np.full((count, widths[0]), 1 / design.scale_rate, np.float32), name="scales")
        self.signs, self.dropout = Dropout(0.5 if self.gains[2] else 0), Dropout(sizes.input_dropout)
        *hidden, last = ((count, before, after) for before, after in pairwise(widths))
        layers = [_Layer(each, design.rate, design.activation, sizes.dropout * design.dropout) for each in hidden]
        self.layers = nn.CellList([*layers, _Layer(last, design.rate, IDENTITY, 0, _OUTPUT_START)])

    def construct(self, features: Tensor) -> Tensor:
        return self.layers[len(self.layers) - 1](self.hidden(features))

    def hidden(self, features: Tensor) -> Tensor:
        """What the last layer reads, (M, B, width)."""
        x = member_inputs(features, self.steps, self.scales, self.gains, kernels.dropout_mask(self.signs))
        x = self.dropout(x)
        for number in range(len(self.layers) - 1):
            x = self.layers[number](x)
        return x


class MlpEnsembleNetwork(nn.Cell):
    def __init__(
        self,
        sizes: MlpEnsemble,
        ranks: int,
        values: int,
        outputs: int,
        bounds: tuple[float, float] | None = None,
        variation: float | None = None,
        long_tail: bool = False,
    ) -> None:
        super().__init__()
        designs = [_DESIGNS[name] for name in sizes.designs]
        self.designs = nn.CellList([_Members(sizes, design, ranks, values, outputs) for design in designs])
        self.bounds, self.variation = bounds, variation
        self.logarithmic = tuple(bool(variation) and (long_tail or design.prefers_logarithm) for design in designs)
        """For each design, whether its members give the logarithm of the amount over its mean."""
        self.spread = min(variation or 1.0, 1.0)  # of such logarithms, so that the last layer's outputs are near 1
        # Calibration sets these two.
        self.blend = Parameter(np.full(len(designs), 1 / len(designs), np.float32), "blend", requires_grad=False)
        self.shift = Parameter(np.zeros(outputs, np.float32), "shift", requires_grad=False)

    def start_from(self, logits: np.ndarray) -> None:
        """Makes every member give about these logits, (C,), so that no updates are spent on how rare a class is."""
        for last in (design.layers[-1] for design in self.designs):
            last.bias.set_data(Tensor(np.resize(logits / last.settings[1], last.bias.shape), last.bias.dtype))

    def for_losses(self, features: Tensor) -> tuple[Tensor, ...]:
        """For each design, what its members are trained on, (M, B, C): logits, amounts, or logarithms.

        `features` has rows for each member, (M, B, ranks + values), or with a first axis of 1 the same for all.
        """
        found: tuple[Tensor, ...] = ()
        for number in range(len(self.designs)):
            outputs = self.designs[number](features)
            found += (outputs * self.spread if self.logarithmic[number] else outputs,)
        return found

    def of_members(self, features: Tensor) -> tuple[Tensor, ...]:
        """For each design, its members' logits or standardised amounts, (M, B, C)."""
        trained = self.for_losses(features)
        if self.bounds is None:
            return trained
        found: tuple[Tensor, ...] = ()
        for number in range(len(trained)):
            outputs = trained[number]
            if self.logarithmic[number]:
                outputs = (ops.exp(outputs) - 1) / self.variation
            found += (outputs.clip(self.bounds[0], self.bounds[1]),)
        return found

    def construct(self, features: Tensor) -> Tensor:
        """(B, ranks + values) -> (B, C), or one number a row."""
        means = ops.stack([outputs.mean(0) for outputs in self.of_members(features.expand_dims(0))])
        blended = (means * self.blend.reshape(-1, 1, 1)).sum(0) + self.shift
        return blended.reshape(-1) if self.shift.shape[0] == 1 else blended
