"""What each cell of `mindspore.nn` becomes: a subclass that runs a kernel where it can, and else the stock code.

A cell is converted by changing its class, so it keeps its parameters, its attributes and every reference to it.

A stock cell hands most of its arguments to an operator when it is built, and ignores a later change to its own
attributes. So the settings of a kernel come from that operator.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from mindspore import Tensor, float32, int32, nn, ops

from zoo_core.ops import nchw, tokens
from zoo_core.ops.dropout import KeyedPerCall, dropout_mask
from zoo_core.ops.library import fused
from zoo_core.ops.operators import constant, define, operator
from zoo_core.ops.tokens import Gradients

_reshape = ops.Reshape()
_SAME = ("SAME", 1)  # some operators have a number for it


def _pair(value: int | tuple[int, ...]) -> nchw.Pair:
    return (value, value) if isinstance(value, int) else (value[-2:][0], value[-1])


class Converted(nn.Cell):
    """The base of what is mixed into a stock class. `CONVERTED`, below, has the classes that result."""

    stands_in_for: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """By attribute, the operators that the kernel replaces. A cell that holds another one there is not converted."""
    kernel_group = "activation"
    kernel_ranks: tuple[int, ...] = ()
    """The numbers of axes that the kernel takes, if not any."""

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        """Returns the attributes that the kernel needs, or None for a cell that it does not suit."""
        return {}

    def construct(self, x: Tensor = None, **named: Tensor) -> Tensor:
        if named:  # the stock classes have several names for their one argument
            return self.stock_construct(**named)
        return self.with_kernel(x) if self.kernel_takes(x) else self.stock_construct(x)

    def kernel_takes(self, x: Tensor) -> bool:
        return _fused_for(self.kernel_group, x) and (not self.kernel_ranks or x.ndim in self.kernel_ranks)


def _fused_for(group: str, x: Tensor) -> bool:
    return x.dtype == float32 and ops.isconstant(x.shape) and 0 not in x.shape and x.ndim > 0 and fused(group)


class _Dense(Converted):
    stands_in_for: ClassVar = {"matmul": ("MatMul",), "bias_add": ("BiasAdd",)}
    kernel_group = "dense"

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if cell.matmul.transpose_b and not cell.matmul.transpose_a else None

    def with_kernel(self, x: Tensor) -> Tensor:
        y = tokens.dense(_reshape(x, (-1, x.shape[-1])), self.weight, self.bias if self.has_bias else None)
        if self.activation_flag:
            y = self.activation(y)
        return _reshape(y, x.shape[:-1] + (-1,))  # noqa: RUF005 (the compiler needs it)


class _Windowed(Converted):
    """A cell that slides a window over images, or over lines, which are images with a height of 1."""

    kernel_group = "convolution"

    def with_kernel(self, x: Tensor) -> Tensor:
        if x.ndim == 4:
            return self.on_images(x)
        y = self.on_images(_reshape(x, (x.shape[0], x.shape[1], 1, x.shape[2])))
        return _reshape(y, (y.shape[0], y.shape[1], y.shape[3]))


class _Convolution(_Windowed):
    stands_in_for: ClassVar = {"conv2d": ("Conv2D",), "bias_add": ("BiasAdd",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        given = cell.conv2d.attrs
        padding = {"same": None, "valid": (0, 0, 0, 0), "pad": tuple(given["pad"])}[given["pad_mode"].lower()]
        geometry = _pair(given["kernel_size"]), _pair(given["stride"]), _pair(given["dilation"]), padding, False
        return {"geometry": geometry, "kernel_groups": given["group"]} if given["data_format"] == "NCHW" else None

    def on_images(self, x: Tensor) -> Tensor:
        return nchw.convolve(x, self.weight, self.bias if self.has_bias else None, self.geometry, self.kernel_groups)


class _Pool(_Windowed):
    stands_in_for: ClassVar = {"max_pool": ("MaxPool", "MaxPool3DWithArgmax"), "avg_pool": ("AvgPool", "AvgPool3D")}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        largest = hasattr(cell, "max_pool")
        given = (cell.max_pool if largest else cell.avg_pool).attrs
        same = given.get("pad_mode") in _SAME
        if largest:
            down, across = _pair(given.get("pads", 0))
            padding, kind = (down, down, across, across), nchw.LARGEST
        else:
            padding = tuple(given.get("pad_list", (0,) * 4)[-4:])
            kind = nchw.PADDED_MEAN if given.get("count_include_pad") else nchw.MEAN
        rounds_up, dilation = bool(given.get("ceil_mode")), _pair(given.get("dilation", 1))
        if getattr(cell, "return_indices", False) or given.get("divisor_override") or (rounds_up and not largest):
            return None
        kernel = _pair(given.get("kernel_size") or given["ksize"])
        geometry = kernel, _pair(given["strides"]), dilation, None if same else padding, rounds_up
        return {"geometry": geometry, "kind": kind}

    def on_images(self, x: Tensor) -> Tensor:
        return nchw.pool(x, self.geometry, self.kind)


class _AveragePool1d(_Pool):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        """The stock cell pools a short input by its own attributes, and as if its mode were `valid`."""
        if (found := _Pool.settings(cell)) is None:
            return None
        kernel, stride, _, padding, _ = found["geometry"]
        agrees = (kernel[1], stride[1]) == (_pair(cell.kernel_size)[1], _pair(cell.stride)[1])
        return found if agrees and padding is not None else None


class _AdaptivePool(Converted):
    stands_in_for: ClassVar = {"adaptive_avgpool2d": ("AdaptiveAvgPool2D",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        sizes = _pair(cell.adaptive_avgpool2d.attrs["output_size"])
        return {"sizes": sizes} if min(sizes) > 0 else None

    def kernel_takes(self, x: Tensor) -> bool:
        if not _fused_for("convolution", x) or x.ndim != 4:
            return False
        return x.shape[2] % self.sizes[0] == 0 and x.shape[3] % self.sizes[1] == 0

    def with_kernel(self, x: Tensor) -> Tensor:
        window = x.shape[2] // self.sizes[0], x.shape[3] // self.sizes[1]
        return nchw.pool(x, (window, window, (1, 1), (0, 0, 0, 0), False), nchw.MEAN)


class _BatchNorm(Converted):
    stands_in_for: ClassVar = {"bn_train": ("BatchNorm",), "bn_infer": ("BatchNorm",)}
    kernel_group = "convolution"

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        def of(stock: Any) -> tuple[float, ...]:
            return stock.epsilon, stock.momentum, float(stock.is_training)

        return {"train_settings": of(cell.bn_train), "infer_settings": of(cell.bn_infer)}

    def with_kernel(self, x: Tensor) -> Tensor:
        measures = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        settings = self.train_settings if measures else self.infer_settings
        return nchw.batch_norm(x, self.gamma, self.beta, self.moving_mean, self.moving_variance, settings)


class _LayerNorm(Converted):
    stands_in_for: ClassVar = {"layer_norm": ("LayerNorm",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        stock = cell.layer_norm
        if stock.begin_norm_axis != stock.begin_params_axis:
            return None
        return {"width": cell.gamma.size, "first_axis": stock.begin_norm_axis, "kernel_epsilon": stock.epsilon}

    def kernel_takes(self, x: Tensor) -> bool:
        return _fused_for("layer-norm", x) and x.shape[self.first_axis :] == self.gamma.shape

    def with_kernel(self, x: Tensor) -> Tensor:
        rows = _reshape(x, (-1, self.width))
        scale, shift = _reshape(self.gamma, (-1,)), _reshape(self.beta, (-1,))
        return _reshape(tokens.layer_norm(rows, scale, shift, self.kernel_epsilon), x.shape)


def _rectify_back(x: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return operator("rectify_back")(y, settings, dy), None


define("rectify", lambda x, settings: x, _rectify_back, "*")
define("rectify_back", lambda y, *_: y)


class _Rectifier(Converted):
    stands_in_for: ClassVar = {"relu": ("ReLU",), "relu6": ("ReLU6",)}

    def with_kernel(self, x: Tensor) -> Tensor:
        return operator("rectify")(x, constant((0.0, self.kernel_ceiling)))


class _LeakyRectifier(Converted):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if 0 <= cell.alpha <= 1 else None

    def with_kernel(self, x: Tensor) -> Tensor:
        return operator("rectify")(x, constant((self.alpha, math.inf)))


class _Activation(Converted):
    stands_in_for: ClassVar = {name.lower(): (name,) for name in ("Tanh", "Sigmoid", "HSigmoid", "HSwish")}

    def with_kernel(self, x: Tensor) -> Tensor:
        return tokens.activate(self.kernel_name, x, dropout_mask(None))


class _Gelu(Converted):
    def with_kernel(self, x: Tensor) -> Tensor:
        return tokens.activate("gelu_tanh" if self.approximate == "tanh" else "gelu", x, dropout_mask(None))


def _softmax_back(x: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (operator("softmax_back")(y, dy),)


define("softmax", lambda x: x, _softmax_back, "*")
define("softmax_back", lambda y, dy: y)


class _Softmax(Converted):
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


class _Embedding(Converted):
    """This table's gradient stays dense, since nothing tells whether other code reads it too."""

    stands_in_for: ClassVar = {"gather": ("Gather",)}

    def kernel_takes(self, ids: Tensor) -> bool:
        return ops.isconstant(ids.shape) and 0 not in ids.shape and _fused_for("table", self.embedding_table)

    def with_kernel(self, ids: Tensor) -> Tensor:
        rows = operator("embed")(ops.cast(_reshape(ids, (-1,)), int32), self.embedding_table)
        return _reshape(rows, ids.shape + (-1,))  # noqa: RUF005


class _Dropout(Converted, KeyedPerCall):
    stands_in_for: ClassVar = {"dropout": ("Dropout",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {"share": round(1 - cell.dropout.keep_prob, 12), "key": None}

    def kernel_takes(self, x: Tensor) -> bool:
        return self.training and self.key is not None and self.keep_prob != 1 and self.p != 0

    def with_kernel(self, x: Tensor) -> Tensor:
        return self.key.drop_afresh(x, self.share)


class _ChannelDropout(Converted, KeyedPerCall):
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
    nn.Dense: (_Dense, {}),
    nn.Conv1d: (_Convolution, {"kernel_ranks": (3,)}),
    nn.Conv2d: (_Convolution, {"kernel_ranks": (4,)}),
    nn.MaxPool1d: (_Pool, {"kernel_ranks": (3,)}),
    nn.MaxPool2d: (_Pool, {"kernel_ranks": (4,)}),
    nn.AvgPool1d: (_AveragePool1d, {"kernel_ranks": (3,)}),
    nn.AvgPool2d: (_Pool, {"kernel_ranks": (4,)}),
    nn.AdaptiveAvgPool2d: (_AdaptivePool, {}),
    nn.BatchNorm1d: (_BatchNorm, {"kernel_ranks": (2, 3)}),
    nn.BatchNorm2d: (_BatchNorm, {"kernel_ranks": (4,)}),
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

# The stock code gets a name of its own. In a graph, `super()` starts from the cell's own class, so for a user's
# subclass it would find the converted `construct` again, without end.
CONVERTED: dict[type, type[Converted]] = {
    stock: type(stock.__name__, (mixin, stock), {"stock_construct": stock.construct, **attributes})
    for stock, (mixin, attributes) in _MIXINS.items()
}
"""The class that each stock class becomes. It keeps the name, which users see in messages."""
