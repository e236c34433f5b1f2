"""What each cell of `mindspore.nn` becomes: a subclass that runs a kernel where it can, and else the stock code.

A cell is converted by changing its class, so it keeps its parameters, its attributes and every reference to it.

A stock cell hands most of its arguments to an operator when it is built, and ignores a later change to its own
attributes. So the settings of a kernel come from that operator.
"""

from typing import Any, ClassVar

from mindspore import Tensor, float32, nn, ops

from zoo_core.ops.converted import UNMOVED, Converted
from zoo_core.ops.layers import nchw
from zoo_core.ops.library import fused

_reshape = ops.Reshape()
_SAME = ("SAME", 1)  # some operators have a number for it


def _pair(value: int | tuple[int, ...]) -> nchw.Pair:
    return (value, value) if isinstance(value, int) else (value[-2:][0], value[-1])


class _Base(Converted):
    kernel_group = "activation"
    kernel_ranks: tuple[int, ...] = ()
    """The numbers of axes that the kernel takes, if not any."""

    def kernel_takes(self, x: Tensor) -> bool:
        return _fused_for(self.kernel_group, x) and (not self.kernel_ranks or x.ndim in self.kernel_ranks)


def _fused_for(group: str, x: Tensor) -> bool:
    return x.dtype == float32 and ops.isconstant(x.shape) and 0 not in x.shape and x.ndim > 0 and fused(group)


class _Windowed(_Base):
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

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        padding = cell.padding if cell.pad_mode.lower() == "pad" else 0
        cell.conv2d = ops.Conv2D(
            cell.out_channels, cell.kernel_size, 1, cell.pad_mode, padding, cell.stride, cell.dilation, cell.group
        )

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

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        name = "max_pool" if hasattr(cell, "max_pool") else "avg_pool"
        setattr(cell, name, _rebuilt_pool(cell, getattr(cell, name)))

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


class _AdaptivePool(_Base):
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


class _BatchNorm(_Base):
    stands_in_for: ClassVar = {"bn_train": ("BatchNorm",), "bn_infer": ("BatchNorm",)}
    kernel_group = "convolution"

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        def of(stock: Any) -> tuple[float, ...]:
            return stock.epsilon, stock.momentum, float(stock.is_training)

        return {"train_settings": of(cell.bn_train), "infer_settings": of(cell.bn_infer)}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        cell.bn_train = ops.BatchNorm(True, cell.eps, cell.momentum)
        cell.bn_infer = ops.BatchNorm(False, cell.eps)

    def with_kernel(self, x: Tensor) -> Tensor:
        measures = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        settings = self.train_settings if measures else self.infer_settings
        return nchw.batch_norm(x, self.gamma, self.beta, self.moving_mean, self.moving_variance, settings)


def _rebuilt_pool(cell: Any, built: Any) -> ops.Primitive:
    """A pooling cell keeps only its window, its stride and its mode as attributes."""
    is_flat = isinstance(cell, nn.MaxPool1d | nn.AvgPool1d)

    def sizes(given: int | tuple[int, ...], axes: int) -> tuple[int, ...]:
        stated = (given,) * (1 if is_flat else 2) if isinstance(given, int) else given
        return (1, 1, *stated)[-axes:]

    if built.name in ("MaxPool", "AvgPool"):
        return type(built)(sizes(cell.kernel_size, 2), sizes(cell.stride, 2), cell.pad_mode)
    kernel, stride = sizes(cell.kernel_size, 3), sizes(cell.stride, 3)
    if built.name == "MaxPool3DWithArgmax":
        return type(built)(kernel, stride, built.pads, built.dilation, built.ceil_mode)
    return type(built)(
        kernel, stride, cell.pad_mode, built.pad, built.ceil_mode, built.count_include_pad, built.divisor_override
    )


_MIXINS: dict[Any, tuple[type[Converted], dict[str, Any]]] = {
    nn.Conv1d: (_Convolution, {"kernel_ranks": (3,)}),
    nn.Conv2d: (_Convolution, {"kernel_ranks": (4,)}),
    nn.MaxPool1d: (_Pool, {"kernel_ranks": (3,)}),
    nn.MaxPool2d: (_Pool, {"kernel_ranks": (4,)}),
    nn.AvgPool1d: (_AveragePool1d, {"kernel_ranks": (3,)}),
    nn.AvgPool2d: (_Pool, {"kernel_ranks": (4,)}),
    nn.AdaptiveAvgPool2d: (_AdaptivePool, {}),
    nn.BatchNorm1d: (_BatchNorm, {"kernel_ranks": (2, 3)}),
    nn.BatchNorm2d: (_BatchNorm, {"kernel_ranks": (4,)}),
}

UNMOVED |= {stock: type(mixin.__name__, (mixin,), attributes) for stock, (mixin, attributes) in _MIXINS.items()}
