"""Quantises the inputs of an encoder's matrix products, on ranges that move while training and are then frozen."""

from collections.abc import Callable

from mindspore import Parameter, Tensor, float32, nn, ops

from zoo_core import kernels
from zoo_models import Attention, Dense, linear
from zoo_ternarybert.rounding import round_in_range

add, sub, mul = ops.Add(), ops.Sub(), ops.Mul()
_START, _MOMENTUM, _NARROWEST = 2.5, 0.9, 1e-6


class Range(nn.Cell):
    def __init__(self, bits: int, *, round_in_evaluation: bool) -> None:
        super().__init__()
        self.low = Parameter(Tensor(-_START, float32), requires_grad=False)
        self.high = Parameter(Tensor(_START, float32), requires_grad=False)
        self.round_in_evaluation = round_in_evaluation
        self.intervals, self.rate = Tensor(2**bits - 1, float32), Tensor(1 - _MOMENTUM, float32)
        self.narrowest, self.settings = Tensor(_NARROWEST, float32), (2.0**bits - 1, 1 - _MOMENTUM, _NARROWEST)
        self.least, self.greatest = ops.ReduceMin(), ops.ReduceMax()
        self.at_least, self.at_most, self.round, self.div = ops.Maximum(), ops.Minimum(), ops.Round(), ops.RealDiv()

    def construct(self, values: Tensor) -> Tensor:
        if not self.training:
            if not self.round_in_evaluation:
                return values
            return self.rounded(self.at_least(self.at_most(values, self.high), self.low), self.low, self.high)
        if kernels.fused("rounding"):
            return round_in_range(values, self.low, self.high, kernels.constant(self.settings))
        seen = ops.stop_gradient(values)
        low = add(self.low, mul(sub(self.least(self.least(seen, -1)), self.low), self.rate))
        high = add(self.high, mul(sub(self.greatest(self.greatest(seen, -1)), self.high), self.rate))
        ops.assign(self.low, low)
        ops.assign(self.high, high)
        quantised = self.rounded(self.at_least(self.at_most(seen, high), low), low, high)
        return add(values, ops.stop_gradient(sub(quantised, seen)))  # straight through

    def rounded(self, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Rounds to multiples of the step, so that 0 stays 0 and masked attention stays masked."""
        step = self.div(self.at_least(sub(high, low), self.narrowest), self.intervals)
        return mul(self.round(self.div(values, step)), step)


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
