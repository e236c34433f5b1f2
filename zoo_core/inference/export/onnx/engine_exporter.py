"""The last resort: MindSpore's own exporter, which takes fixed shapes, with stand-ins for operators that it lacks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import mindspore
import onnx
from mindspore import Tensor, nn, ops

from zoo_core.base.cache import scratch_folder
from zoo_core.inference.export.onnx.mindir import strict_syntax

_div = ops.RealDiv()
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class _Erf(nn.Cell):
    """Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7."""

    def construct(self, values: Tensor) -> Tensor:
        size = ops.abs(values) + 1e-20
        inverse = _div(Tensor(1.0), size * 0.3275911 + 1)
        series = inverse * _ERF_TERMS[0]
        for term in _ERF_TERMS[1:]:
            series = (series + term) * inverse
        return _div(values, size) * (1 - series * ops.exp(-(size * size)))


class _Rsqrt(nn.Cell):
    def construct(self, values: Tensor) -> Tensor:
        return _div(Tensor(1.0), ops.sqrt(values))


class _Unstack(nn.Cell):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, values: Tensor) -> tuple[Tensor, ...]:
        parts: tuple[Tensor, ...] = ()
        for part in ops.Split(self.axis, values.shape[self.axis])(values):
            parts += (part.reshape(values.shape[: self.axis] + values.shape[self.axis + 1 :]),)
        return parts


_STAND_INS: Mapping[str, Callable[[ops.Primitive], nn.Cell]] = {
    "Erf": lambda operator: _Erf(),
    "Rsqrt": lambda operator: _Rsqrt(),
    "Unstack": lambda operator: _Unstack(operator.axis),
}


@contextmanager
def _stand_ins(cell: nn.Cell) -> Iterator[None]:
    """Replaces, for a while, the operators that cells hold as attributes."""
    found = [
        (inner, name, operator)
        for _, inner in cell.cells_and_names()
        for name, operator in vars(inner).items()
        if isinstance(operator, ops.Primitive) and operator.name in _STAND_INS
    ]
    for inner, name, operator in found:
        object.__setattr__(inner, name, _STAND_INS[operator.name](operator))
    try:
        yield
    finally:
        for inner, name, operator in found:
            object.__setattr__(inner, name, operator)


def export(cell: nn.Cell, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    with scratch_folder() as scratch, strict_syntax(), _stand_ins(cell):
        mindspore.export(cell, *inputs, file_name=str(scratch / "graph.onnx"), file_format="ONNX")
        return onnx.load(scratch / "graph.onnx")
