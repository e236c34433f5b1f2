"""A table of vectors whose gradient is kept only for the rows that were read."""

from collections.abc import Iterable

import numpy as np
from mindspore import Parameter, Tensor, int32, nn, ops

from zoo_core.ops.library import fused
from zoo_core.ops.operators import Gradients, define, operator
from zoo_core.runtime.collectives import Workers
from zoo_core.runtime.parameters import Unsaved

_gather, _reshape = ops.Gather(), ops.Reshape()


class EmbeddingTable(nn.Cell):
    """An embedding table, from ids of any shape to (ids, width).

    `sparse` is a promise that the loss reaches `weight` only through this cell and its `squares`, and not, say, as a
    tied output layer. The step may then leave out the dense gradient, and the update is the same.
    """

    def __init__(self, weight: Parameter, *, sparse: bool) -> None:
        super().__init__()
        self.weight, self.sparse = weight, sparse
        self.collector: Collector | None = None

    def construct(self, ids: Tensor) -> Tensor:
        ids, collector = _reshape(ids, (-1,)), self.collector
        if collector is None or not (self.training and fused("table")):
            return _gather(self.weight, ids, 0)
        return operator("look_up")(
            ops.cast(ids, int32), self.weight, collector.sums, collector.touched, collector.anchor
        )

    def squares(self) -> Tensor:
        """Returns the sum over the whole table, for a penalty."""
        if self.collector is None or not (self.training and fused("table")):
            return (self.weight * self.weight).sum(1).sum()
        return operator("sum_of_squares")(self.weight, self.collector.anchor).sum()


class Collector(Unsaved):
    """A table's gradient is `sums` in the rows that are `touched`, plus the weight times the gradient of `anchor`."""

    def __init__(self, weight: Parameter) -> None:
        super().__init__()
        self.sums = Parameter(Tensor.from_numpy(np.zeros(weight.shape, np.float32)), requires_grad=False)
        self.touched = Parameter(Tensor(np.zeros(weight.shape[0], np.uint8)), requires_grad=False)
        self.anchor = Parameter(Tensor(np.zeros(1, np.float32)))

    def clear(self) -> None:
        self.touched.asnumpy()[:] = 0

    def add_up(self, group: Workers) -> None:
        """Sums over the workers the rows that any of them read."""
        sums, touched = self.sums.asnumpy(), self.touched.asnumpy()
        read = np.unique(np.concatenate(group.gather(np.flatnonzero(touched).astype(np.int32))))
        sums[read[touched[read] == 0]] = 0
        sums[read], touched[read] = group.total_of_array(sums[read]), 1

    def dense(self, weight: Parameter, multiple: Tensor) -> Tensor:
        rows = np.where(self.touched.asnumpy()[:, None], self.sums.asnumpy(), np.float32(0))
        return Tensor(rows + multiple.asnumpy() * weight.asnumpy())


def collect_tables(loss: nn.Cell, weights: Iterable[Parameter], *, allowed: bool) -> list[Collector | None]:
    """Gives each sparse table of the loss a collector, or none. Returns that of each weight."""
    tables = [cell for _, cell in loss.cells_and_names() if isinstance(cell, EmbeddingTable)]
    for table in tables:
        collects = allowed and table.sparse and table.weight.requires_grad and fused("table")
        table.collector = Collector(table.weight) if collects else None
    by_weight = {id(table.weight): table.collector for table in tables}
    return [by_weight.get(id(weight)) for weight in weights]


def _look_up_back(
    ids: Tensor, table: Tensor, sums: Tensor, touched: Tensor, anchor: Tensor, rows: Tensor, drows: Tensor
) -> Gradients:
    return ops.zeros_like(ids), None, None, None, operator("collect_rows")(ids, drows, sums, touched)


def _squares_back(table: Tensor, anchor: Tensor, total: Tensor, dtotal: Tensor) -> Gradients:
    return None, dtotal * 2


define("look_up", lambda ids, table, *_: (ids[0], table[1]), _look_up_back, "#N VW VW")
define("collect_rows", lambda *_: (1,))
define("sum_of_squares", lambda *_: (1,), _squares_back, "VW")
