"""Building blocks that networks share. Each takes tokens as rows: (T, width).

They call primitives directly: on a CPU that both compiles and runs faster than the layers of `mindspore.nn`.
"""

import math
from collections.abc import Callable

import numpy as np
from mindspore import Parameter, Tensor, float32, nn, ops

add, sub, mul = ops.Add(), ops.Sub(), ops.Mul()
gather, reshape, transpose = ops.Gather(), ops.Reshape(), ops.Transpose()


Start = Callable[[tuple[int, ...]], Tensor]
"""A shape -> random start values."""


def _generator() -> np.random.Generator:
    """It follows `mindspore.set_seed`, and is several times as fast as MindSpore's initializers."""
    return np.random.default_rng(np.random.randint(2**31))


def normal(shape: tuple[int, ...], deviation: float) -> Tensor:
    return Tensor(_generator().standard_normal(shape, np.float32) * np.float32(deviation))


def uniform(shape: tuple[int, ...], bound: float) -> Tensor:
    return Tensor((_generator().random(shape, np.float32) - np.float32(0.5)) * np.float32(2 * bound))


def xavier(shape: tuple[int, ...]) -> Tensor:
    return uniform(shape, math.sqrt(6 / (math.prod(shape[2:]) * (shape[0] + shape[1]))))


def truncated_normal(shape: tuple[int, ...], deviation: float = 0.02) -> Parameter:
    """Normal values, drawn again if beyond two deviations."""
    generator = _generator()
    values = generator.standard_normal(math.prod(shape), np.float32)
    outside = np.flatnonzero(np.abs(values) > 2)
    while len(outside):
        values[outside] = generator.standard_normal(len(outside), np.float32)
        outside = outside[np.abs(values[outside]) > 2]
    values *= deviation
    return Parameter(Tensor(values.reshape(shape)))


def filled(size: int, value: float) -> Parameter:
    return Parameter(Tensor(np.full(size, value, np.float32)))


class Dense(nn.Cell):
    """(T, inputs) -> (T, outputs). `start` maps a shape to start values; without it they are BERT's."""

    def __init__(self, inputs: int, outputs: int, start: Start | None = None, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = Parameter(start((outputs, inputs))) if start else truncated_normal((outputs, inputs))
        self.bias = filled(outputs, 0) if bias else None
        self.product, self.add_bias = ops.MatMul(transpose_b=True), ops.BiasAdd()

    def construct(self, values: Tensor) -> Tensor:
        if self.bias is None:
            return self.product(values, self.weight)
        if values.dtype == float32:
            return self.add_bias(self.product(values, self.weight), self.bias)
        weight, bias = ops.cast(self.weight, values.dtype), ops.cast(self.bias, values.dtype)
        return self.add_bias(self.product(values, weight), bias)


class Embedding(nn.Cell):
    """Ids of any shape -> (ids, width)."""

    def __init__(self, entries: int, width: int, start: Start | None = None) -> None:
        super().__init__()
        self.weight = Parameter(start((entries, width))) if start else truncated_normal((entries, width))

    def construct(self, ids: Tensor) -> Tensor:
        return gather(self.weight, reshape(ids, (-1,)), 0)


class LayerNorm(nn.Cell):
    """Composed by hand: on a CPU the stock kernel's gradient is four times slower.

    A value for each row is spread over the row by an outer product. Broadcasting is twice as slow there, and each
    operator that does it keeps 16 bytes of indices for every element.
    """

    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight, self.bias = filled(width, 1), filled(width, 0)
        self.eps, self.ones = Tensor(eps, float32), Tensor(np.ones((1, width), np.float32))
        self.outer = ops.MatMul()
        self.mean, self.rsqrt, self.add_bias = ops.ReduceMean(keep_dims=True), ops.Rsqrt(), ops.BiasAdd()

    def construct(self, values: Tensor) -> Tensor:
        centred = sub(values, self.outer(self.mean(values, -1), self.ones))
        inverse_deviation = self.rsqrt(add(self.mean(mul(centred, centred), -1), self.eps))
        return self.add_bias(mul(centred, self.outer(inverse_deviation, reshape(self.weight, (1, -1)))), self.bias)


class Gelu(nn.Cell):
    """The exact GELU. MindSpore's default is the tanh approximation."""

    def __init__(self) -> None:
        super().__init__()
        self.erf = ops.Erf()
        self.half, self.root_half = Tensor(0.5, float32), Tensor(math.sqrt(0.5), float32)

    def construct(self, values: Tensor) -> Tensor:
        half = mul(values, self.half)
        return add(half, mul(half, self.erf(mul(values, self.root_half))))


class TanhGelu(nn.Cell):
    """The approximation that Google's BERT and ModelZoo use. The stock kernel for it is slower than this."""

    def __init__(self) -> None:
        super().__init__()
        self.sigmoid = ops.Sigmoid()
        slope = 2 * math.sqrt(2 / math.pi)
        self.linear, self.cubic = Tensor(slope, float32), Tensor(0.044715 * slope, float32)

    def construct(self, values: Tensor) -> Tensor:
        return mul(values, self.sigmoid(mul(values, add(self.linear, mul(mul(values, values), self.cubic)))))


ACTIVATIONS = {"gelu": Gelu, "gelu-tanh": TanhGelu, "relu": nn.ReLU}


class WordHead(nn.Cell):
    """From a token's vector to the logits of words: a dense layer, its activation and norm, then a tied table."""

    def __init__(self, width: int, words: int, activation: str, eps: float) -> None:
        super().__init__()
        self.dense, self.activation, self.norm = Dense(width, width), ACTIVATIONS[activation](), LayerNorm(width, eps)
        self.bias, self.product = filled(words, 0), ops.MatMul(transpose_b=True)

    def construct(self, hidden: Tensor, word_table: Tensor) -> Tensor:
        return ops.bias_add(self.product(self.transform(hidden), word_table), self.bias)

    def transform(self, hidden: Tensor) -> Tensor:
        """What `word_losses` takes, with the table and `bias`."""
        return self.norm(self.activation(self.dense(hidden)))
