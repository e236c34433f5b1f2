"""Small pieces of graph code that optimizers and wrap-cells share.

They call primitives directly, because `a * b` takes the compiler several times as long, once for each weight.
"""

from mindspore import Tensor, ops

each = ops.Map()
add, sub, mul, div = ops.Add(), ops.Sub(), ops.Mul(), ops.RealDiv()
sqrt, maximum, minimum = ops.Sqrt(), ops.Maximum(), ops.Minimum()
assign = ops.Assign()
_sum, _stack = ops.ReduceSum(), ops.Stack()
_DONE = Tensor(True)


def total(tensor: Tensor) -> Tensor:
    """Sum of all elements. On a CPU, summing each row first is ten times as fast as one sum over everything."""
    if tensor.ndim > 1:
        tensor = _sum(tensor.reshape(tensor.shape[0], -1), 1)
    return _sum(tensor)


def squared_norm(tensor: Tensor) -> Tensor:
    return total(mul(tensor, tensor))


def sum_of(scalars: tuple[Tensor, ...]) -> Tensor:
    return _sum(_stack(scalars))


def scaled(factor: Tensor, tensor: Tensor) -> Tensor:
    return mul(tensor, factor)


def after(results: tuple[Tensor, ...]) -> Tensor:
    """A token to return from a graph that works in place. Without it, the compiler drops what `each` did."""
    return ops.depend(_DONE, results)
