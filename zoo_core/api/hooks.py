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
        """Runs in the graph, and returns the weights to take gradients at. The update still goes to the true ones."""
        return weights

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Runs in the graph, and returns what to differentiate in place of the loss."""
        return loss

    def accepts(self, gradients: Tensors) -> bool:
        """Runs in Python. Return False to skip this update, which leaves the weights and the optimizer as they are."""
        return True

    def transform(self, gradients: Tensors) -> Tensors:
        """Runs in the graph, and turns the gradients summed over the micro-batches into those for the optimizer."""
        return gradients

    def after_update(self, applied: bool) -> None:
        """Runs in Python after each update, skipped or not."""

    def evaluation_weights(self, weights: Tensors) -> Tensors:
        """Runs in the graph, and returns the weights that are scored, saved as the model, and predicted with."""
        return self.forward_weights(weights)

    def report(self) -> Mapping[str, float]:
        """Runs in Python, and returns values to log with each update."""
        return {}


class Rescaling(StepHooks):
    """Hooks that only multiply each gradient by a number, and can say which from the norms alone.

    Other hooks that read gradients turn the fused update and sparse tables off. Write `transform` too, as the fallback.
    `squares()` gives the squared norm of each gradient, after the hooks that come before.
    """

    def accepts_squares(self, squares: Squares) -> bool:
        """Returns what `accepts` would return."""
        return True

    def factors(self, squares: Squares) -> np.ndarray | float:
        """Returns what `transform` would multiply by."""
        raise NotImplementedError


def overrides(hooks: StepHooks, *names: str) -> bool:
    return any(getattr(type(hooks), name) is not getattr(StepHooks, name) for name in names)
