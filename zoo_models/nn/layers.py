"""Building blocks that networks share. Each takes tokens as rows: (T, width).

Each calls an operation, which runs a fused kernel on a CPU and stock operators elsewhere.
"""

import math
from collections.abc import Callable

import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from zoo_core import Dropout, kernels

add, sub, mul = ops.Add(), ops.Sub(), ops.Mul()
gather, reshape, transpose = ops.Gather(), ops.Reshape(), ops.Transpose()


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


class Dense(kernels.DenseLayer):
    """A dense layer, (T, inputs) -> (T, outputs). `start` maps a shape to start values, which are otherwise BERT's."""

    def __init__(self, inputs: int, outputs: int, start: Start | None = None, *, bias: bool = True) -> None:
        weight = Parameter(start((outputs, inputs))) if start else truncated_normal((outputs, inputs))
        super().__init__(weight, filled(outputs, 0) if bias else None)


class Embedding(kernels.EmbeddingTable):
    """An embedding table, from ids of any shape to (ids, width).

    `sparse` promises that the loss reaches `weight` only through this cell and its `squares()`, and not as a tied
    output layer. Training then keeps no dense gradient for it, and makes the same updates.
    """

    def __init__(self, entries: int, width: int, start: Start | None = None, *, sparse: bool = False) -> None:
        weight = Parameter(start((entries, width))) if start else truncated_normal((entries, width))
        super().__init__(weight, sparse=sparse)


class LayerNorm(nn.Cell):
    """LayerNorm of each row of (..., width)."""

    def __init__(self, width: int, eps: float, *, bias: bool = True) -> None:
        super().__init__()
        self.weight, self.bias = filled(width, 1), filled(width, 0) if bias else Tensor(np.zeros(width, np.float32))
        self.eps = eps

    def construct(self, values: Tensor) -> Tensor:
        return kernels.layer_norm(values, self.weight, self.bias, self.eps)

    def of_sum(self, values: Tensor, change: Tensor, dropout: Dropout) -> Tensor:
        """Normalises the values plus a change that passes through dropout."""
        return kernels.add_layer_norm(values, self.weight, self.bias, self.eps, change, kernels.dropout_mask(dropout))


class Activation(nn.Cell):
    """It takes the dropout that follows it too, if there is one, to do both in one pass."""

    kernel: str
    """Its name for `kernels.activate`."""

    def construct(self, values: Tensor, dropout: Dropout | None = None, salt: int = 0) -> Tensor:
        return kernels.activate(self.kernel, values, kernels.dropout_mask(dropout, salt))


class Relu(Activation):
    kernel = "relu"


class TanhActivation(Activation):
    kernel = "tanh"


class Gelu(Activation):
    """The exact GELU. MindSpore's default is the tanh approximation."""

    kernel = "gelu"


class TanhGelu(Activation):
    """The approximation that Google's BERT and ModelZoo use."""

    kernel = "gelu_tanh"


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
