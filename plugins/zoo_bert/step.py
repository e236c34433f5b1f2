"""BERT's train-step cell."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core import WrapCell


class BertStep(WrapCell):
    """BERT's step as Google runs it: gradients clipped to a global norm of 1."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"clip-global-norm": {"limit": 1.0}}


def with_bert_step(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Put `bert-step` in place of the plain clipping in a text recipe's defaults."""
    others = {key: value for key, value in defaults.items() if key != "wrap_cells.clip-global-norm"}
    return others | {"wrap_cells.bert-step": True}


def modelzoo_step(loss_scale: float, window: int = 1000) -> dict[str, Any]:
    """The options that turn the step into ModelZoo's and TinyMS's: clipping per tensor, under a dynamic loss scale."""
    return {
        "wrap_cells.clip-global-norm": False,
        "wrap_cells.clip-per-tensor.limit": 1.0,
        "wrap_cells.dynamic-loss-scale.start": loss_scale,
        "wrap_cells.dynamic-loss-scale.window": window,
        "schedule.decay_from_zero": True,
    }
