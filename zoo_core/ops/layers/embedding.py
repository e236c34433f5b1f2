"""Looking up the rows of a table.

The gradient is dense, since nothing tells whether other code reads the table too. `EmbeddingTable` has a sparse one.
"""

from typing import Any, ClassVar

from mindspore import Tensor, int32, int64, nn, ops

from zoo_core.ops.converted import Converted
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Gradients, define

_gather = ops.Gather()


def _back(ids: Tensor, table: Tensor, rows: Tensor, drows: Tensor) -> Gradients:
    return ops.zeros_like(ids), _to_table(ids, table, drows)


_embed = define("embed", lambda ids, table: (*ids, table[1]), _back, "#* VW")
_to_table = define("embed_back", lambda ids, table, drows: table)


def _suits(ids: Tensor, table: Tensor) -> bool:
    are_ids = ids.dtype in (int32, int64) and ops.isconstant(ids.shape) and 0 not in ids.shape
    return are_ids and is_float32(table) and table.ndim == 2


def _fallback(ids: Tensor, table: Tensor) -> Tensor:
    return _gather(table, ids, 0)


class _Embedding(Converted):
    stands_in_for: ClassVar = {"gather": ("Gather",)}

    def kernel_takes(self, ids: Tensor) -> bool:
        return fused("table") and _suits(ids, self.embedding_table)

    def with_kernel(self, ids: Tensor) -> Tensor:
        return embed(ids, self.embedding_table)


def _primitive(ids: Tensor, table: Tensor, padding: int | None, max_norm: float | None, *_: Any, **__: Any) -> Any:
    """With a `max_norm`, the operator changes the table."""
    return embed(ids, table) if max_norm is None and fused("table") and _suits(ids, table) else NotImplemented


@operation(
    "table", fallback=_fallback, suits=_suits, cells={nn.Embedding: _Embedding}, primitives={"Embedding": _primitive}
)
def embed(ids: Tensor, table: Tensor) -> Tensor:
    """Looks ids of any shape up in a table: (...) and (entries, width) -> (..., width). Its group is `table`."""
    return _embed(ids if ids.dtype == int32 else ops.cast(ids, int32), table)
