"""The temporal convolutional network. Shapes: B sequences of T steps, C channels."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Lt, MinLen
from mindspore import Parameter, Tensor, nn, ops

from zoo_core import Dropout, Model
from zoo_models import Dense, Embedding

Count = Annotated[int, Ge(1)]


class Tcn(Model):
    """Residual blocks of dilated causal convolutions, and a head that gives a logit at each step."""

    blocks: Annotated[tuple[Count, ...], MinLen(1)] = (32, 32, 32, 32, 32)
    """Channels of each block. n blocks see 1 + 2 (kernel - 1) (2^n - 1) steps."""
    stacks: Count = 1
    """How many times the blocks are repeated, each time from a dilation of 1."""
    kernel: Count = 3
    """Steps that a convolution reads."""
    weight_norm: bool = True
    """Learn each filter's length apart from its direction."""
    embedding: Count = 10
    """Width of each categorical column's vectors."""
    head: tuple[Count, ...] = (16,)
    """Widths of the head's hidden layers."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.2
    """After each convolution."""
    head_dropout: Annotated[float, Ge(0), Lt(1)] = 0.5
    """After each hidden layer of the head."""

    def build(self, **shapes: Any) -> nn.Cell:
        return TcnNetwork(self, shapes["numeric"], shapes.get("categories", ()), shapes.get("static", ()))


def _uniform(shape: tuple[int, ...]) -> Tensor:
    return Tensor(np.random.uniform(-1, 1, shape).astype(np.float32) / math.sqrt(shape[1]))


class CausalConvolution(nn.Cell):
    """(B, T, C) -> (B, T, outputs), as one matrix product over each step and the `kernel - 1` that it looks back to."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int, weight_norm: bool) -> None:
        super().__init__()
        self.kernel, self.dilation = kernel, dilation
        self.dense = Dense(kernel * inputs, outputs, _uniform)
        lengths = np.linalg.norm(self.dense.weight.asnumpy(), axis=1)
        self.length = Parameter(Tensor(lengths)) if weight_norm else None

    def construct(self, values: Tensor) -> Tensor:
        _, steps, channels = values.shape
        windows, weight = values, self.dense.weight
        if self.kernel > 1:
            before = ops.tile(ops.zeros_like(values[:, :1]), (1, (self.kernel - 1) * self.dilation, 1))
            padded = ops.concat((before, values), 1)
            for back in range(1, self.kernel):
                start = (self.kernel - 1 - back) * self.dilation
                windows = ops.concat((padded[:, start : start + steps], windows), 2)
        if self.length is not None:
            weight = weight * (self.length / ops.sqrt((weight * weight).sum(1)))[:, None]
        outputs = ops.bias_add(ops.matmul(windows.reshape(-1, self.kernel * channels), weight.T), self.dense.bias)
        return outputs.reshape(-1, steps, weight.shape[0])


class TemporalBlock(nn.Cell):
    def __init__(self, sizes: Tcn, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__()
        self.first = CausalConvolution(inputs, outputs, sizes.kernel, dilation, sizes.weight_norm)
        self.second = CausalConvolution(outputs, outputs, sizes.kernel, dilation, sizes.weight_norm)
        self.shortcut = CausalConvolution(inputs, outputs, 1, 1, False) if inputs != outputs else nn.Identity()
        self.dropout = Dropout(sizes.dropout)

    def construct(self, values: Tensor) -> Tensor:
        change = self.dropout(ops.relu(self.second(self.dropout(ops.relu(self.first(values)), 0))), 1)
        return ops.relu(change + self.shortcut(values))


class MaskedNorm(nn.Cell):
    """Batch norm over (B T, C) whose statistics leave the padded steps out."""

    def __init__(self, width: int) -> None:
        super().__init__()
        ones, zeros = np.ones(width, np.float32), np.zeros(width, np.float32)
        self.weight, self.bias = Parameter(Tensor(ones)), Parameter(Tensor(zeros))
        self.mean = Parameter(Tensor(zeros.copy()), requires_grad=False)
        self.variance = Parameter(Tensor(ones.copy()), requires_grad=False)

    def construct(self, values: Tensor, real: Tensor | None) -> Tensor:
        mean, variance = self.mean, self.variance
        if self.training:
            assert real is not None
            shares = real.reshape(1, -1) / real.sum()
            mean = ops.matmul(shares, values)[0]
            variance = ops.matmul(shares, ops.square(ops.bias_add(values, -mean)))[0]
            ops.assign(self.mean, ops.stop_gradient(0.9 * self.mean + 0.1 * mean))
            ops.assign(self.variance, ops.stop_gradient(0.9 * self.variance + 0.1 * variance))
        return ops.bias_add(ops.bias_add(values, -mean) * (self.weight / ops.sqrt(variance + 1e-5)), self.bias)


class TcnNetwork(nn.Cell):
    def __init__(self, sizes: Tcn, numeric: int, categories: Sequence[int], static: Sequence[int]) -> None:
        """`static` holds the numbers of the features that go straight to the head, the numeric ones counted first."""
        super().__init__()
        feature = np.repeat(range(numeric + len(categories)), [1] * numeric + [sizes.embedding] * len(categories))
        fixed = np.isin(feature, static)
        self.numeric, self.changing = numeric, Tensor(np.flatnonzero(~fixed))
        self.fixed = Tensor(np.flatnonzero(fixed)) if fixed.any() else None
        self.embeddings = nn.CellList([Embedding(count, sizes.embedding, _uniform) for count in categories])
        channels = pairwise((int((~fixed).sum()), *sizes.blocks * sizes.stacks))
        self.blocks = nn.SequentialCell(
            [TemporalBlock(sizes, *pair, 2 ** (number % len(sizes.blocks))) for number, pair in enumerate(channels)]
        )
        widths = (sizes.blocks[-1] + int(fixed.sum()), *sizes.head, 1)
        self.norms = nn.CellList([MaskedNorm(width) for width in widths[:-1]])
        self.head = nn.CellList([Dense(*pair, _uniform) for pair in pairwise(widths)])
        self.dropout = Dropout(sizes.head_dropout)

    def construct(self, features: Tensor, real: Tensor | None = None) -> Tensor:
        """(B, T, features), with each category as its id -> logits, (B, T). Training needs `real`, (B, T)."""
        steps = features.shape[1]
        parts: tuple[Tensor, ...] = (features[:, :, : self.numeric],) if self.numeric else ()
        for number in range(len(self.embeddings)):
            vectors = self.embeddings[number](features[:, :, self.numeric + number].int())
            parts += (vectors.reshape(-1, steps, vectors.shape[1]),)
        inputs = ops.concat(parts, 2)
        if self.fixed is None:
            hidden = self.blocks(inputs)
        else:
            hidden = self.blocks(ops.gather(inputs, self.changing, 2))
            hidden = ops.concat((hidden, ops.gather(inputs, self.fixed, 2)), 2)
        hidden = hidden.reshape(-1, hidden.shape[2])
        for number in range(len(self.head)):
            hidden = self.dropout(ops.relu(hidden), number) if number else hidden
            hidden = self.head[number](self.norms[number](hidden, real))
        return hidden.reshape(-1, steps)
