"""What each cell of `mindspore.nn` becomes: a subclass that runs a kernel where it can, and else the stock code.

A cell is converted by changing its class, so it keeps its parameters, its attributes and every reference to it.
The stock code is called by its class's name: in a graph, `super()` starts from the cell's own class, so for a user's
subclass it would find the converted `construct` again, without end.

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


def _fused_for(group: str, x: Tensor) -> bool:
    return x.dtype == float32 and ops.isconstant(x.shape) and 0 not in x.shape and x.ndim > 0 and fused(group)


def _pair(value: int | tuple[int, ...]) -> nchw.Pair:
    return (value, value) if isinstance(value, int) else (value[-2:][0], value[-1])


CONVERTED: dict[type, type["Converted"]] = {}
"""The class that each stock class becomes."""


class Converted:
    """`settings` gives the attributes that the kernel needs, or None for a cell that it does not suit."""

    stands_in_for: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """By attribute, the operators that the kernel replaces. A cell that holds another one there is not converted."""

    def __init_subclass__(cls) -> None:
        """Registers a class that has the name of the stock cell from which it derives."""
        super().__init_subclass__()
        if (stock := cls.__bases__[-1]) is getattr(nn, cls.__name__, None):
            CONVERTED[stock] = cls

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {}


class Dense(Converted, nn.Dense):
    stands_in_for: ClassVar = {"matmul": ("MatMul",), "bias_add": ("BiasAdd",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if cell.matmul.transpose_b and not cell.matmul.transpose_a else None

    def construct(self, x: Tensor) -> Tensor:
        if not _fused_for("dense", x):
            return nn.Dense.construct(self, x)
        y = tokens.dense(_reshape(x, (-1, x.shape[-1])), self.weight, self.bias if self.has_bias else None)
        if self.activation_flag:
            y = self.activation(y)
        return _reshape(y, x.shape[:-1] + (-1,))  # noqa: RUF005 (the compiler needs it)


class _Convolution(Converted):
    stands_in_for: ClassVar = {"conv2d": ("Conv2D",), "bias_add": ("BiasAdd",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        given = cell.conv2d.attrs
        padding = {"same": None, "valid": (0, 0, 0, 0), "pad": tuple(given["pad"])}[given["pad_mode"].lower()]
        geometry = _pair(given["kernel_size"]), _pair(given["stride"]), _pair(given["dilation"]), padding, False
        return {"geometry": geometry, "kernel_groups": given["group"]} if given["data_format"] == "NCHW" else None


class Conv2d(_Convolution, nn.Conv2d):
    def construct(self, x: Tensor) -> Tensor:
        if not _fused_for("convolution", x) or x.ndim != 4:
            return nn.Conv2d.construct(self, x)
        return nchw.convolve(x, self.weight, self.bias if self.has_bias else None, self.geometry, self.kernel_groups)


class Conv1d(_Convolution, nn.Conv1d):
    def construct(self, x: Tensor) -> Tensor:
        if not _fused_for("convolution", x) or x.ndim != 3:
            return nn.Conv1d.construct(self, x)
        image = _reshape(x, (x.shape[0], x.shape[1], 1, x.shape[2]))
        y = nchw.convolve(image, self.weight, self.bias if self.has_bias else None, self.geometry, self.kernel_groups)
        return _reshape(y, (y.shape[0], y.shape[1], y.shape[3]))


class _BatchNorm(Converted):
    stands_in_for: ClassVar = {"bn_train": ("BatchNorm",), "bn_infer": ("BatchNorm",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        def of(stock: Any) -> tuple[float, ...]:
            return stock.epsilon, stock.momentum, float(stock.is_training)

        return {"train_settings": of(cell.bn_train), "infer_settings": of(cell.bn_infer)}


def _batch_norm(cell: Any, x: Tensor) -> Tensor:
    measures = cell.training if cell.use_batch_statistics is None else cell.use_batch_statistics
    settings = cell.train_settings if measures else cell.infer_settings
    return nchw.batch_norm(x, cell.gamma, cell.beta, cell.moving_mean, cell.moving_variance, settings)


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    def construct(self, x: Tensor) -> Tensor:
        if _fused_for("convolution", x) and x.ndim == 4:
            return _batch_norm(self, x)
        return nn.BatchNorm2d.construct(self, x)


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    def construct(self, x: Tensor) -> Tensor:
        if _fused_for("convolution", x) and x.ndim in (2, 3):
            return _batch_norm(self, x)
        return nn.BatchNorm1d.construct(self, x)


class LayerNorm(Converted, nn.LayerNorm):
    stands_in_for: ClassVar = {"layer_norm": ("LayerNorm",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        stock = cell.layer_norm
        if stock.begin_norm_axis != stock.begin_params_axis:
            return None
        return {"width": cell.gamma.size, "first_axis": stock.begin_norm_axis, "kernel_epsilon": stock.epsilon}

    def construct(self, input_x: Tensor) -> Tensor:
        if not _fused_for("layer-norm", input_x) or input_x.shape[self.first_axis :] != self.gamma.shape:
            return nn.LayerNorm.construct(self, input_x)
        rows = _reshape(input_x, (-1, self.width))
        scale, shift = _reshape(self.gamma, (-1,)), _reshape(self.beta, (-1,))
        return _reshape(tokens.layer_norm(rows, scale, shift, self.kernel_epsilon), input_x.shape)


class _Pool(Converted):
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


def _pooled_line(cell: Any, x: Tensor) -> Tensor:
    y = nchw.pool(_reshape(x, (x.shape[0], x.shape[1], 1, x.shape[2])), cell.geometry, cell.kind)
    return _reshape(y, (y.shape[0], y.shape[1], y.shape[3]))


class MaxPool2d(_Pool, nn.MaxPool2d):
    def construct(self, x: Tensor) -> Tensor:
        if _fused_for("convolution", x) and x.ndim == 4:
            return nchw.pool(x, self.geometry, self.kind)
        return nn.MaxPool2d.construct(self, x)


class AvgPool2d(_Pool, nn.AvgPool2d):
    def construct(self, x: Tensor) -> Tensor:
        if _fused_for("convolution", x) and x.ndim == 4:
            return nchw.pool(x, self.geometry, self.kind)
        return nn.AvgPool2d.construct(self, x)


class MaxPool1d(_Pool, nn.MaxPool1d):
    def construct(self, x: Tensor) -> Tensor:
        if _fused_for("convolution", x) and x.ndim == 3:
            return _pooled_line(self, x)
        return nn.MaxPool1d.construct(self, x)


class AvgPool1d(_Pool, nn.AvgPool1d):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        """The stock cell pools a short input by its own attributes, and as if its mode were `valid`."""
        if (found := _Pool.settings(cell)) is None:
            return None
        kernel, stride, _, padding, _ = found["geometry"]
        agrees = (kernel[1], stride[1]) == (_pair(cell.kernel_size)[1], _pair(cell.stride)[1])
        return found if agrees and padding is not None else None

    def construct(self, x: Tensor) -> Tensor:
        if _fused_for("convolution", x) and x.ndim == 3:
            return _pooled_line(self, x)
        return nn.AvgPool1d.construct(self, x)


class AdaptiveAvgPool2d(Converted, nn.AdaptiveAvgPool2d):
    stands_in_for: ClassVar = {"adaptive_avgpool2d": ("AdaptiveAvgPool2D",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        sizes = _pair(cell.adaptive_avgpool2d.attrs["output_size"])
        return {"sizes": sizes} if min(sizes) > 0 else None

    def construct(self, input: Tensor) -> Tensor:
        if not _fused_for("convolution", input) or input.ndim != 4:
            return nn.AdaptiveAvgPool2d.construct(self, input)
        if input.shape[2] % self.sizes[0] != 0 or input.shape[3] % self.sizes[1] != 0:
            return nn.AdaptiveAvgPool2d.construct(self, input)
        window = input.shape[2] // self.sizes[0], input.shape[3] // self.sizes[1]
        return nchw.pool(input, (window, window, (1, 1), (0, 0, 0, 0), False), nchw.MEAN)


def _rectify(x: Tensor, leak: float, ceiling: float) -> Tensor:
    return operator("rectify")(x, constant((leak, ceiling)))


def _rectify_back(x: Tensor, settings: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return operator("rectify_back")(y, settings, dy), None


define("rectify", lambda x, settings: x, _rectify_back, "*")
define("rectify_back", lambda y, *_: y)


class ReLU(Converted, nn.ReLU):
    stands_in_for: ClassVar = {"relu": ("ReLU",)}

    def construct(self, input: Tensor) -> Tensor:
        return _rectify(input, 0.0, math.inf) if _fused_for("activation", input) else nn.ReLU.construct(self, input)


class ReLU6(Converted, nn.ReLU6):
    stands_in_for: ClassVar = {"relu6": ("ReLU6",)}

    def construct(self, x: Tensor) -> Tensor:
        return _rectify(x, 0.0, 6.0) if _fused_for("activation", x) else nn.ReLU6.construct(self, x)


class LeakyReLU(Converted, nn.LeakyReLU):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {} if 0 <= cell.alpha <= 1 else None

    def construct(self, x: Tensor) -> Tensor:
        return _rectify(x, self.alpha, math.inf) if _fused_for("activation", x) else nn.LeakyReLU.construct(self, x)


def _activate(kernel: str, x: Tensor) -> Tensor:
    return tokens.activate(kernel, x, dropout_mask(None))


class GELU(Converted, nn.GELU):
    def construct(self, x: Tensor) -> Tensor:
        kernel = "gelu_tanh" if self.approximate == "tanh" else "gelu"
        return _activate(kernel, x) if _fused_for("activation", x) else nn.GELU.construct(self, x)


class Tanh(Converted, nn.Tanh):
    stands_in_for: ClassVar = {"tanh": ("Tanh",)}

    def construct(self, x: Tensor) -> Tensor:
        return _activate("tanh", x) if _fused_for("activation", x) else nn.Tanh.construct(self, x)


class Sigmoid(Converted, nn.Sigmoid):
    stands_in_for: ClassVar = {"sigmoid": ("Sigmoid",)}

    def construct(self, x: Tensor) -> Tensor:
        return _activate("sigmoid", x) if _fused_for("activation", x) else nn.Sigmoid.construct(self, x)


class SiLU(Converted, nn.SiLU):
    def construct(self, x: Tensor) -> Tensor:
        return _activate("silu", x) if _fused_for("activation", x) else nn.SiLU.construct(self, x)


class HSigmoid(Converted, nn.HSigmoid):
    stands_in_for: ClassVar = {"hsigmoid": ("HSigmoid",)}

    def construct(self, input: Tensor) -> Tensor:
        if _fused_for("activation", input):
            return _activate("hard_sigmoid", input)
        return nn.HSigmoid.construct(self, input)


class HSwish(Converted, nn.HSwish):
    stands_in_for: ClassVar = {"hswish": ("HSwish",)}

    def construct(self, input: Tensor) -> Tensor:
        if _fused_for("activation", input):
            return _activate("hard_swish", input)
        return nn.HSwish.construct(self, input)


def _softmax_back(x: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (operator("softmax_back")(y, dy),)


define("softmax", lambda x: x, _softmax_back, "*")
define("softmax_back", lambda y, dy: y)


class Softmax(Converted, nn.Softmax):
    stands_in_for: ClassVar = {"softmax": ("Softmax",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        axis = cell.softmax.axis
        return {"axis": axis[0] if isinstance(axis, tuple) else axis}

    def construct(self, input: Tensor) -> Tensor:
        if _fused_for("activation", input) and self.axis in (-1, input.ndim - 1):
            return operator("softmax")(input)
        return nn.Softmax.construct(self, input)


def _embed_back(ids: Tensor, table: Tensor, rows: Tensor, drows: Tensor) -> Gradients:
    return ops.zeros_like(ids), operator("embed_back")(ids, table, drows)


define("embed", lambda ids, table: (ids[0], table[1]), _embed_back, "#N VW")
define("embed_back", lambda ids, table, drows: table)


class Embedding(Converted, nn.Embedding):
    """This table's gradient stays dense, since nothing tells whether other code reads it too."""

    stands_in_for: ClassVar = {"gather": ("Gather",)}

    def construct(self, ids: Tensor) -> Tensor:
        if not (ops.isconstant(ids.shape) and 0 not in ids.shape and _fused_for("table", self.embedding_table)):
            return nn.Embedding.construct(self, ids)
        rows = operator("embed")(ops.cast(_reshape(ids, (-1,)), int32), self.embedding_table)
        return _reshape(rows, ids.shape + (-1,))  # noqa: RUF005


class Dropout(Converted, KeyedPerCall, nn.Dropout):
    stands_in_for: ClassVar = {"dropout": ("Dropout",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {"share": round(1 - cell.dropout.keep_prob, 12), "key": None}

    def construct(self, x: Tensor) -> Tensor:
        if not self.training or self.key is None or self.keep_prob == 1 or self.p == 0:
            return nn.Dropout.construct(self, x)
        return self.key.drop_afresh(x, self.share)


def _drop_channels(cell: Any, x: Tensor, trailing_axes: int) -> Tensor:
    shape = x.shape[: x.ndim - trailing_axes] + (1,) * trailing_axes
    return x * cell.key.drop_afresh(ops.ones(shape, x.dtype), cell.share)


class Dropout1d(Converted, KeyedPerCall, nn.Dropout1d):
    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        return {"share": cell.prob, "key": None} if cell.prob < 1 else None

    def construct(self, x: Tensor) -> Tensor:
        return _drop_channels(self, x, 1) if self.training and self.key is not None else nn.Dropout1d.construct(self, x)


class Dropout2d(Converted, KeyedPerCall, nn.Dropout2d):
    stands_in_for: ClassVar = {"dropout2d": ("Dropout2D",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        kept = 1 if cell.keep_prob == 1 else cell.dropout2d.keep_prob
        return {"share": 1 - kept, "key": None} if kept > 0 else None

    def construct(self, x: Tensor) -> Tensor:
        return _drop_channels(self, x, 2) if self.training and self.key is not None else nn.Dropout2d.construct(self, x)
