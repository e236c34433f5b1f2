"""`train.follow_attributes`: makes a stock cell obey attributes that were changed after it was built."""

from typing import Any

from mindspore import nn, ops


def follow_attributes(cell: Any) -> None:
    """Builds the cell's operators again from its attributes. Any other kind of cell stays as it is."""
    if isinstance(cell, nn.Conv1d | nn.Conv2d):
        padding = cell.padding if cell.pad_mode.lower() == "pad" else 0
        cell.conv2d = ops.Conv2D(
            cell.out_channels, cell.kernel_size, 1, cell.pad_mode, padding, cell.stride, cell.dilation, cell.group
        )
    elif isinstance(cell, nn.BatchNorm1d | nn.BatchNorm2d):
        cell.bn_train = ops.BatchNorm(True, cell.eps, cell.momentum)
        cell.bn_infer = ops.BatchNorm(False, cell.eps)
    elif isinstance(cell, nn.LayerNorm):
        cell.layer_norm = ops.LayerNorm(cell.begin_norm_axis, cell.begin_params_axis, cell.epsilon)
    elif isinstance(cell, nn.Dropout):
        cell.dropout = ops.Dropout(cell.keep_prob if cell.p is None else 1.0 - cell.p)
    elif isinstance(cell, nn.MaxPool1d | nn.MaxPool2d):
        cell.max_pool = _pool(cell, cell.max_pool)
    elif isinstance(cell, nn.AvgPool1d | nn.AvgPool2d):
        cell.avg_pool = _pool(cell, cell.avg_pool)


def _pool(cell: Any, built: Any) -> ops.Primitive:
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
