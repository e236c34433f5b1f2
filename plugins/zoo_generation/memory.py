"""Refuses a model that cannot fit in memory, from its options alone."""

import math

from zoo_core import Setup, UserError, memory
from zoo_models import GenerativeModel


def refuse_if_too_large(setup: Setup) -> None:
    """Raises UserError if the weights, with what training keeps for them, are more than the memory."""
    model = setup.config.model
    assert isinstance(model, GenerativeModel)
    weights = sum(map(math.prod, model.shapes().values()))
    if 4 * weights > memory():
        raise UserError(f"The model has {weights:,} weights, which do not fit in memory. Take a smaller model.")
