"""What each cell of `mindspore.nn` becomes: a subclass that runs a kernel where it can, and else the stock code.

A cell is converted by changing its class, so it keeps its parameters, its attributes and every reference to it.

A stock cell hands most of its arguments to an operator when it is built, and ignores a later change to its own
attributes. So the settings of a kernel come from that operator.
"""

import math
from typing import Any, ClassVar

from mindspore import Tensor, float32, int32, nn, ops

from zoo_core.ops.converted import UNMOVED, Converted
from zoo_core.ops.layers.activation import activate
from zoo_core.ops.layers.dropout import KeyedPerCall, dropout_mask
from zoo_core.ops.layers.layer_norm import layer_norm
from zoo_core.ops.library import fused
from zoo_core.ops.operators import Gradients, constant, define, operator

_reshape = ops.Reshape()


class _Base(Converted):
    kernel_group = "activation"
    kernel_ranks: tuple[int, ...] = ()
    """The numbers of axes that the kernel takes, if not any."""

    def kernel_takes(self, x: Tensor) -> bool:
        return _fused_for(self.kernel_group, x) and (not self.kernel_ranks or x.ndim in self.kernel_ranks)


def _fused_for(group: str, x: Tensor) -> bool:
    return x.dtype == float32 and ops.isconstant(x.shape) and 0 not in x.shape and x.ndim > 0 and fused(group)


class _LayerNorm(_Base):
    stands_in_for: ClassVar = {"layer_norm": ("LayerNorm",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        stock = cell.layer_norm
        if stock.begin_norm_axis != stock.begin_params_axis:
            return None
        return {"width": cell.gamma.size, "first_axis": stock.begin_norm_axis, "kernel_epsilon": stock.epsilon}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        cell.layer_norm = ops.LayerNorm(cell.begin_norm_axis, cell.begin_params_axis, cell.epsilon)

    def kernel_takes(self, x: Tensor) -> bool:
        return _fused_for("layer-norm", x) and x.shape[self.first_axis :] == self.gamma.shape

    def with_kernel(self, x: Tensor) -> Tensor:
        rows = _reshape(x, (-1, self.width))
        scale, shift = _reshape(self.gamma, (-1,)), _reshape(self.beta, (-1,))
        return _reshape(layer_norm(rows, scale, shift, self.kernel_epsilon), x.shape)


def _rectify_back(x: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return operator("rectify_back")(y, settings, dy), None


define("rectify", lambda x, settings: x, _rectify_back, "*")
define("rectify_back", lambda y, *_: y)


class _Rectifier(_Base):
    stands_in_for: ClassVar = {"relu": ("ReLU",), "relu6": ("ReLU6",)}

    def with_kernel(self, x: Tensor) -> Tensor:
        return operator("rectify")(x, constant((0.0, self.kernel_ceiling)))


class _LeakyRectifier(_Base):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if 0 <= cell.alpha <= 1 else None

    def with_kernel(self, x: Tensor) -> Tensor:
        return operator("rectify")(x, constant((self.alpha, math.inf)))


class _Activation(_Base):
    stands_in_for: ClassVar = {name.lower(): (name,) for name in ("Tanh", "Sigmoid", "HSigmoid", "HSwish")}

    def with_kernel(self, x: Tensor) -> Tensor:
        return activate(self.kernel_name, x, dropout_mask(None))


class _Gelu(_Base):
    def with_kernel(self, x: Tensor) -> Tensor:
        return activate("gelu_tanh" if self.approximate == "tanh" else "gelu", x, dropout_mask(None))


def _softmax_back(x: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (operator("softmax_back")(y, dy),)


define("softmax", lambda x: x, _softmax_back, "*")
define("softmax_back", lambda y, dy: y)


class _Softmax(_Base):
    stands_in_for: ClassVar = {"softmax": ("Softmax",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        axis = cell.softmax.axis
        return {"axis": axis[0] if isinstance(axis, tuple) else axis}

    def kernel_takes(self, x: Tensor) -> bool:
        return _fused_for("activation", x) and self.axis in (-1, x.ndim - 1)

    def with_kernel(self, x: Tensor) -> Tensor:
        return operator("softmax")(x)


def _embed_back(ids: Tensor, table: Tensor, rows: Tensor, drows: Tensor) -> Gradients:
    return ops.zeros_like(ids), operator("embed_back")(ids, table, drows)


define("embed", lambda ids, table: (ids[0], table[1]), _embed_back, "#N VW")
define("embed_back", lambda ids, table, drows: table)


class _Embedding(_Base):
    """This table's gradient stays dense, since nothing tells whether other code reads it too."""

    stands_in_for: ClassVar = {"gather": ("Gather",)}

    def kernel_takes(self, ids: Tensor) -> bool:
        return ops.isconstant(ids.shape) and 0 not in ids.shape and _fused_for("table", self.embedding_table)

    def with_kernel(self, ids: Tensor) -> Tensor:
        rows = operator("embed")(ops.cast(_reshape(ids, (-1,)), int32), self.embedding_table)
        return _reshape(rows, ids.shape + (-1,))  # noqa: RUF005


class _Dropout(_Base, KeyedPerCall):
    stands_in_for: ClassVar = {"dropout": ("Dropout",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {"share": round(1 - cell.dropout.keep_prob, 12), "key": None}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        cell.dropout = ops.Dropout(cell.keep_prob if cell.p is None else 1.0 - cell.p)

    def kernel_takes(self, x: Tensor) -> bool:
        return self.training and self.key is not None and self.keep_prob != 1 and self.p != 0

    def with_kernel(self, x: Tensor) -> Tensor:
        return self.key.drop_afresh(x, self.share)


class _ChannelDropout(_Base, KeyedPerCall):
    stands_in_for: ClassVar = {"dropout2d": ("Dropout2D",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        if isinstance(cell, nn.Dropout1d):
            share = cell.prob
        else:
            share = 0 if cell.keep_prob == 1 else 1 - cell.dropout2d.keep_prob
        return {"share": share, "key": None} if share < 1 else None

    def kernel_takes(self, x: Tensor) -> bool:
        return self.training and self.key is not None

    def with_kernel(self, x: Tensor) -> Tensor:
        shape = x.shape[: x.ndim - self.channel_axes] + (1,) * self.channel_axes
        return x * self.key.drop_afresh(ops.ones(shape, x.dtype), self.share)


_MIXINS: dict[Any, tuple[type[Converted], dict[str, Any]]] = {
    nn.LayerNorm: (_LayerNorm, {}),
    nn.ReLU: (_Rectifier, {"kernel_ceiling": math.inf}),
    nn.ReLU6: (_Rectifier, {"kernel_ceiling": 6.0}),
    nn.LeakyReLU: (_LeakyRectifier, {}),
    nn.GELU: (_Gelu, {}),
    nn.Tanh: (_Activation, {"kernel_name": "tanh"}),
    nn.Sigmoid: (_Activation, {"kernel_name": "sigmoid"}),
    nn.SiLU: (_Activation, {"kernel_name": "silu"}),
    nn.HSigmoid: (_Activation, {"kernel_name": "hard_sigmoid"}),
    nn.HSwish: (_Activation, {"kernel_name": "hard_swish"}),
    nn.Softmax: (_Softmax, {}),
    nn.Embedding: (_Embedding, {}),
    nn.Dropout: (_Dropout, {}),
    nn.Dropout1d: (_ChannelDropout, {"channel_axes": 1}),
    nn.Dropout2d: (_ChannelDropout, {"channel_axes": 2}),
}

UNMOVED |= {stock: type(mixin.__name__, (mixin,), attributes) for stock, (mixin, attributes) in _MIXINS.items()}
