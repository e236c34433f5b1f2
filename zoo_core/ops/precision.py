"""The precision of matrix products on a CPU: what this one has, and what to say when it lacks something."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from zoo_core.base.console import say
from zoo_core.ops.library import call, core_library, fused


class ProductFacts(NamedTuple):
    """Facts about the build of the kernels for this machine."""

    panel: int
    """The outputs of a packed weight that lie side by side."""
    bfloat16: bool
    """Whether it uses the instructions for this type. Otherwise portable code stands in, which is slow."""
    int8: bool
    rotated: int
    """The inputs that int8 rotates together."""
    highest_code: int
    """Of a rotated activation in int8. Without VNNI it is below 255."""


@cache
def products() -> ProductFacts:
    facts = np.zeros(5, np.int32)
    call("describe_products", facts)
    return ProductFacts(int(facts[0]), bool(facts[1]), bool(facts[2]), int(facts[3]), int(facts[4]))


def bfloat16_bits(values: np.ndarray) -> np.ndarray:
    """float32 rounded to the nearest bfloat16, with ties to even, as uint16."""
    bits = np.ascontiguousarray(values).view(np.uint32)
    return ((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def has_precision(precision: str) -> bool:
    """Tells whether the kernels use this CPU's instructions for products in `bfloat16` or `int8`."""
    return fused("dense") and getattr(products(), precision)


def usable(precision: str) -> str:
    """Returns `precision` if it is faster on this CPU. If not, it tells the user, and returns float32."""
    if precision not in ("bfloat16", "int8") or has_precision(precision):
        return precision
    lack = "it needs zoo's kernels (see `zoo doctor`)"
    if fused("dense"):
        needs = "AVX2, or Arm's dot product" if precision == "int8" else "AVX512_BF16"
        lack = f"this CPU or its compiler lacks {needs}"
    say(f"Computing in float32, not {precision}: {lack}.", once=True)
    return "float32"


@contextmanager
def products_in(precision: str) -> Iterator[None]:
    """In bfloat16, the kernels round both sides of each matrix product. Hold the engine's lock around this."""
    if precision != "bfloat16":
        yield
        return
    core_library().use_bfloat16(True)
    try:
        yield
    finally:
        core_library().use_bfloat16(False)
