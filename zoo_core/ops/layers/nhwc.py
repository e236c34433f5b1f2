"""The operations whose feature maps have their channels last."""

from zoo_core.ops.layers.batch_norm import batch_norm
from zoo_core.ops.layers.convolution import convolve
from zoo_core.ops.layers.max_pool import max_pool

__all__ = ["batch_norm", "convolve", "max_pool"]
