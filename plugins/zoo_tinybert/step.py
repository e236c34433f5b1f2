"""TinyBERT's train-step cell."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core import WrapCell


class TinyBertStep(WrapCell):
    """TinyBERT's step: a dynamic loss scale, then each gradient tensor clipped to a norm of 1."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "dynamic-loss-scale": {"start": 2.0**16, "window": 1000},
        "clip-per-tensor": {"limit": 1.0},
    }
