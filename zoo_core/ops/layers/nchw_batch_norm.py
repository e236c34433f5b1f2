"""Batch norm of feature maps (N, C, ...), for the cells of `mindspore.nn`."""

from typing import Any, ClassVar

from mindspore import Tensor, nn, ops

from zoo_core.ops.converted import Converted
from zoo_core.ops.layers.batch_norm import batch_norm_gradient, stock_batch_norm
from zoo_core.ops.layers.sync_batch_norm import synced, workers_on_stock
from zoo_core.ops.library import fused
from zoo_core.ops.operation import is_float32, operation
from zoo_core.ops.operators import Shape, constant, define


def _normalised(x: Shape, scale: Shape, *_: Shape) -> tuple[Shape, Shape]:
    if x[1] != scale[0]:
        raise ValueError(f"A batch norm for {scale[0]} channels cannot take feature maps of {tuple(x)}.")
    return x, (2, x[1])


_norm = define("nchw_norm", _normalised, batch_norm_gradient("nchw_norm_back"), "* C C 3 C C")


def _fallback(
    features: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, settings: tuple[float, ...]
) -> Tensor:
    images = features if features.ndim == 4 else features.reshape(features.shape[0], features.shape[1], -1, 1)
    return stock_batch_norm(*settings)(images, scale, shift, mean, variance)[0].reshape(features.shape)


class _BatchNorm(Converted):
    stands_in_for: ClassVar = {"bn_train": ("BatchNorm",), "bn_infer": ("BatchNorm",)}

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        def of(stock: Any) -> tuple[float, ...]:
            return stock.epsilon, stock.momentum, float(stock.is_training)

        ranks = (2, 3) if isinstance(cell, nn.BatchNorm1d) else (4,)
        return {"train_settings": of(cell.bn_train), "infer_settings": of(cell.bn_infer), "kernel_ranks": ranks}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        cell.bn_train = ops.BatchNorm(True, cell.eps, cell.momentum)
        cell.bn_infer = ops.BatchNorm(False, cell.eps)

    def kernel_takes(self, x: Tensor) -> bool:
        runs = workers_on_stock(self.measures()) > 0 or (fused("convolution") and is_float32(x))
        return runs and x.ndim in self.kernel_ranks

    def measures(self) -> bool:
        return self.training if self.use_batch_statistics is None else self.use_batch_statistics

    def with_kernel(self, x: Tensor) -> Tensor:
        settings = self.train_settings if self.measures() else self.infer_settings
        if workers_on_stock(settings[2]):
            return synced(x, self.gamma, self.beta, self.moving_mean, self.moving_variance, settings[0], settings[1], 1)
        return batch_norm(x, self.gamma, self.beta, self.moving_mean, self.moving_variance, settings)


@operation("convolution", fallback=_fallback, cells={nn.BatchNorm1d: _BatchNorm, nn.BatchNorm2d: _BatchNorm})
def batch_norm(
    features: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, settings: tuple[float, ...]
) -> Tensor:
    """`settings` are eps, the share by which the moving statistics move, and whether to measure the batch.

    If so, `mean` and `variance` are updated in place.
    """
    return _norm(features, scale, shift, constant(settings), mean, variance)[0]
