"""The points at which a wrap-cell joins the training step."""

from collections.abc import Callable, Mapping

import numpy as np
from mindspore import Tensor, nn

Tensors = tuple[Tensor, ...]
Squares = Callable[[], np.ndarray]
"""Gives the squared norm of each gradient, which costs a pass over them the first time."""


class StepHooks(nn.Cell):
    """Override the hooks that you need. Parameters of this cell are saved with each checkpoint.

    One update runs: `forward_weights`, then `scale_loss` for each micro-batch, then `accepts`, `transform`, the
    optimizer and `after_update`. Tuples of tensors follow the order of the weights given to `WrapCell.build`.
    """

    def forward_weights(self, weights: Tensors) -> Tensors:
        """Compiled. The weights at which the gradients are taken; the update still goes to the true ones."""
        return weights

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Compiled. What to differentiate in place of the loss."""
        return loss

    def accepts(self, gradients: Tensors) -> bool:
        """Python. False skips this update, and leaves the weights and the optimizer as they are."""
        return True

    def transform(self, gradients: Tensors) -> Tensors:
        """Compiled. The gradients that the optimizer gets, from those summed over the micro-batches."""
        return gradients

    def after_update(self, applied: bool) -> None:
        """Python. Called after each update, skipped or not."""

    def evaluation_weights(self, weights: Tensors) -> Tensors:
        """Compiled. The weights that are scored, saved as the model, and predicted with."""
        return self.forward_weights(weights)

    def report(self) -> Mapping[str, float]:
        """Python. Values to log with each update."""
        return {}


class Rescaling(StepHooks):
    """Hooks that only multiply each gradient by a number, and can say which from the norms alone.

    Other hooks that read gradients turn the fused update and sparse tables off. Write `transform` too, as the fallback.
    `squares()` gives the squared norm of each gradient, after the hooks that come before.
    """

    def accepts_squares(self, squares: Squares) -> bool:
        """What `accepts` would say."""
        return True

    def factors(self, squares: Squares) -> np.ndarray | float:
        """What `transform` would multiply by."""
        raise NotImplementedError


def overrides(hooks: StepHooks, *names: str) -> bool:
    return any(getattr(type(hooks), name) is not getattr(StepHooks, name) for name in names)
