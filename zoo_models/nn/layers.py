"""Building blocks that networks share. Each takes tokens as rows: (T, width).

On a CPU each runs a fused kernel. Its fallback calls primitives directly, which both compiles and runs faster there
than the layers of `mindspore.nn`.
"""

import math
from collections.abc import Callable

import numpy as np
from mindspore import Parameter, Tensor, float32, nn, ops

from zoo_core import Dropout, kernels

add, sub, mul = ops.Add(), ops.Sub(), ops.Mul()
gather, reshape, transpose = ops.Gather(), ops.Reshape(), ops.Transpose()
_add_bias = ops.BiasAdd()


Start = Callable[[tuple[int, ...]], Tensor]
"""A shape -> random start values."""


def _drawn(shape: tuple[int, ...], draw: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
    if kernels.weights_are_blank():
        return Tensor.from_numpy(np.zeros(shape, np.float32))  # it takes no memory until it is written
    # This generator follows `mindspore.set_seed`, and is several times as fast as MindSpore's initializers.
    return Tensor(draw(np.random.default_rng(np.random.randint(2**31))))


def normal(shape: tuple[int, ...], deviation: float) -> Tensor:
    return _drawn(shape, lambda rng: rng.standard_normal(shape, np.float32) * np.float32(deviation))


def uniform(shape: tuple[int, ...], bound: float) -> Tensor:
    return _drawn(shape, lambda rng: (rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(2 * bound))


def xavier(shape: tuple[int, ...]) -> Tensor:
    return uniform(shape, math.sqrt(6 / (math.prod(shape[2:]) * (shape[0] + shape[1]))))


def truncated_normal(shape: tuple[int, ...], deviation: float = 0.02) -> Parameter:
    """Normal values, drawn again if beyond two deviations."""

    def draw(rng: np.random.Generator) -> np.ndarray:
        values = rng.standard_normal(math.prod(shape), np.float32)
        outside = np.flatnonzero(np.abs(values) > 2)
        while len(outside):
            values[outside] = rng.standard_normal(len(outside), np.float32)
            outside = outside[np.abs(values[outside]) > 2]
        values *= deviation
        return values.reshape(shape)

    return Parameter(_drawn(shape, draw))


def filled(size: int, value: float) -> Parameter:
    """Returns a vector of weights that all start at one value."""
    return Parameter(Tensor(np.full(size, value, np.float32)))


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes a dense layer with given weights: (T, inputs) and (outputs, inputs) -> (T, outputs)."""
    return kernels.dense(values, weight, bias)


class Dense(nn.Cell):
    """A dense layer, (T, inputs) -> (T, outputs). `start` maps a shape to start values, which are otherwise BERT's."""

    def __init__(self, inputs: int, outputs: int, start: Start | None = None, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = Parameter(start((outputs, inputs))) if start else truncated_normal((outputs, inputs))
        self.bias = filled(outputs, 0) if bias else None

    def construct(self, values: Tensor) -> Tensor:
        return linear(values, self.weight, self.bias)


class Embedding(kernels.EmbeddingTable):
    """An embedding table, from ids of any shape to (ids, width).

    `sparse` promises that the loss reaches `weight` only through this cell and its `squares()`, and not as a tied
    output layer. Training then keeps no dense gradient for it, and makes the same updates.
    """

    def __init__(self, entries: int, width: int, start: Start | None = None, *, sparse: bool = False) -> None:
        weight = Parameter(start((entries, width))) if start else truncated_normal((entries, width))
        super().__init__(weight, sparse=sparse)


class LayerNorm(nn.Cell):
    """LayerNorm of each row of (T, width).

    The fallback is composed by hand: on a CPU the stock kernel's gradient is four times slower. A value for each row is
    spread over the row by an outer product. Broadcasting is twice as slow there, and each operator that does it keeps
    16 bytes of indices for every element.
    """

    def __init__(self, width: int, eps: float, *, bias: bool = True) -> None:
        super().__init__()
        self.weight, self.bias = filled(width, 1), filled(width, 0) if bias else Tensor(np.zeros(width, np.float32))
        self.eps, self.ones = eps, Tensor(np.ones((1, width), np.float32))
        self.outer, self.mean, self.rsqrt = ops.MatMul(), ops.ReduceMean(keep_dims=True), ops.Rsqrt()

    def construct(self, values: Tensor) -> Tensor:
        if values.dtype == float32 and kernels.fused("layer-norm"):
            return kernels.layer_norm(values, self.weight, self.bias, self.eps)
        centred = sub(values, self.outer(self.mean(values, -1), self.ones))
        inverse_deviation = self.rsqrt(self.mean(mul(centred, centred), -1) + self.eps)
        return _add_bias(mul(centred, self.outer(inverse_deviation, reshape(self.weight, (1, -1)))), self.bias)

    def of_sum(self, values: Tensor, change: Tensor, dropout: Dropout) -> Tensor:
        """Normalises the values plus a change that passes through dropout."""
        if values.dtype == float32 and kernels.fused("layer-norm"):
            return kernels.add_layer_norm(
                values, self.weight, self.bias, self.eps, change, kernels.dropout_mask(dropout)
            )
        return self.construct(add(values, dropout(change)))


class Activation(nn.Cell):
    """It takes the dropout that follows it too, if there is one, to do both in one pass."""

    kernel: str

    def construct(self, values: Tensor, dropout: Dropout | None = None, salt: int = 0) -> Tensor:
        if values.dtype == float32 and kernels.fused("activation"):
            return kernels.activate(self.kernel, values, kernels.dropout_mask(dropout, salt))
        return self.stock(values) if dropout is None else dropout(self.stock(values), salt)

    def stock(self, values: Tensor) -> Tensor:
        raise NotImplementedError


class Relu(Activation):
    kernel = "relu"

    def stock(self, values: Tensor) -> Tensor:
        return ops.relu(values)


class TanhActivation(Activation):
    kernel = "tanh"

    def stock(self, values: Tensor) -> Tensor:
        return ops.tanh(values)


class Gelu(Activation):
    """The exact GELU. MindSpore's default is the tanh approximation."""

    kernel = "gelu"

    def __init__(self) -> None:
        super().__init__()
        self.erf = ops.Erf()
        self.half, self.root_half = Tensor(0.5, float32), Tensor(math.sqrt(0.5), float32)

    def stock(self, values: Tensor) -> Tensor:
        half = mul(values, self.half)
        return add(half, mul(half, self.erf(mul(values, self.root_half))))


class TanhGelu(Activation):
    """The approximation that Google's BERT and ModelZoo use. The stock kernel for it is slower than this fallback."""

    kernel = "gelu_tanh"

    def __init__(self) -> None:
        super().__init__()
        self.sigmoid = ops.Sigmoid()
        slope = 2 * math.sqrt(2 / math.pi)
        self.linear, self.cubic = Tensor(slope, float32), Tensor(0.044715 * slope, float32)

    def stock(self, values: Tensor) -> Tensor:
        return mul(values, self.sigmoid(mul(values, add(self.linear, mul(mul(values, values), self.cubic)))))


ACTIVATIONS = {"gelu": Gelu, "gelu-tanh": TanhGelu, "relu": Relu}


def activation_named(name: str) -> nn.Cell:
    """Returns the layer for `gelu`, `gelu-tanh` or `relu`."""
    return ACTIVATIONS[name]()


class WordHead(nn.Cell):
    """Maps a token's vector to the logits of words: a dense layer, its activation and norm, then a tied table."""

    def __init__(
        self, width: int, words: int, activation: str, eps: float, *, table_width: int = 0, biases: bool = True
    ) -> None:
        """`table_width` is that of the word table, if it is not `width`. `biases` is about the dense layer and norm."""
        super().__init__()
        self.dense, self.activation = Dense(width, table_width or width, bias=biases), ACTIVATIONS[activation]()
        self.norm = LayerNorm(table_width or width, eps, bias=biases)
        self.bias = filled(words, 0)

    def construct(self, hidden: Tensor, word_table: Tensor) -> Tensor:
        return linear(self.transform(hidden), word_table, self.bias)

    def transform(self, hidden: Tensor) -> Tensor:
        """Returns what `word_losses` takes, with the table and `bias`."""
        return self.norm(self.activation(self.dense(hidden)))
