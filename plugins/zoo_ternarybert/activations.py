"""Quantises the inputs of an encoder's matrix products, on ranges that move while training and are then frozen."""

from collections.abc import Callable

from mindspore import Parameter, Tensor, float32, nn

from zoo_models import Attention, Dense, linear
from zoo_ternarybert.rounding import round_in_fixed_range, round_in_moving_range

_START = 2.5


class Range(nn.Cell):
    def __init__(self, bits: int, *, round_in_evaluation: bool) -> None:
        super().__init__()
        self.low = Parameter(Tensor(-_START, float32), requires_grad=False)
        self.high = Parameter(Tensor(_START, float32), requires_grad=False)
        self.round_in_evaluation = round_in_evaluation
        self.intervals = 2.0**bits - 1

    def construct(self, values: Tensor) -> Tensor:
        if self.training:
            return round_in_moving_range(values, self.low, self.high, self.intervals)
        return round_in_fixed_range(values, self.low, self.high, self.intervals) if self.round_in_evaluation else values


class _QuantisedDense(nn.Cell):
    def __init__(self, dense: Dense, new_range: Callable[[], Range]) -> None:
        super().__init__()
        self.weight, self.bias, self.range = dense.weight, dense.bias, new_range()

    def construct(self, values: Tensor) -> Tensor:
        return linear(self.range(values), self.weight, self.bias)


class _QuantisedProduct(nn.Cell):
    def __init__(self, product: Callable[[Tensor, Tensor], Tensor], new_range: Callable[[], Range]) -> None:
        super().__init__()
        self.product, self.left_range, self.right_range = product, new_range(), new_range()

    def construct(self, left: Tensor, right: Tensor) -> Tensor:
        return self.product(self.left_range(left), self.right_range(right))


def quantise_activations(network: nn.Cell, new_range: Callable[[], Range]) -> None:
    """Changes the encoder's blocks in place. Every weight keeps its path."""
    network.encoder.stock_attention_in_training = True
    network.encoder.stock_attention |= new_range().round_in_evaluation
    for owner in [cell for block in network.encoder.layers for _, cell in block.cells_and_names()]:
        for name, cell in owner.name_cells().items():
            if isinstance(cell, Dense):
                setattr(owner, name, _QuantisedDense(cell, new_range))
        if isinstance(owner, Attention):
            owner.match = _QuantisedProduct(owner.match, new_range)
            owner.mix = _QuantisedProduct(owner.mix, new_range)
