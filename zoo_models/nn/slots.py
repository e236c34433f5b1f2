"""Attention over a key-value cache that is never copied.

The cache, (slots, 2, G, D), has a key and a value in each slot. Each of N hypotheses has a list of the slots that it
sees, (N, K), with its newest token first, and filled up with 0. The hypotheses' tokens stand in one row, (1, N, H, D).
"""

from typing import ClassVar

from mindspore import Tensor, float32, ops

from zoo_core import kernels

NO_SLOT = 0


class DecodingKernels(kernels.Group):
    """Attention over a key-value cache, and the softmax over words."""

    name: ClassVar[str] = "decoding"
    sources: ClassVar[tuple[str, ...]] = ("slots.h", "slots.c", "slot_slices.c", "cached_decoder.c")


def _mixed_shape(queries: tuple[int, ...], cache: tuple[int, ...], *others: tuple[int, ...]) -> tuple[int, ...]:
    if queries[2] % cache[2] or others[1][0] not in (1, queries[2]):
        raise ValueError(f"Queries of the shape {queries} do not fit a cache of {cache} and a bias of {others[1]}.")
    return queries


_fill = DecodingKernels.define("fill_slots", lambda *_: (1,), takes="1NGD 1NGD S2GD #NK")
_attend = DecodingKernels.define("attend_to_slots", _mixed_shape, takes="1NHD S2GD #NK hM 1")


def _stock_fill(keys: Tensor, values: Tensor, cache: Tensor, slots: Tensor) -> None:
    ops.scatter_update(cache, slots[:, 0], ops.cast(ops.stack((keys[0], values[0]), 1), cache.dtype))


@kernels.operation("decoding", fallback=_stock_fill)
def fill_slots(keys: Tensor, values: Tensor, cache: Tensor, slots: Tensor) -> None:
    """Writes each hypothesis's key and value into the first of its slots, in place."""
    _fill(keys, values, cache, slots)


def _stock_attend(queries: Tensor, cache: Tensor, slots: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    keys, values = ops.unstack(ops.gather(cache, slots, 0), 2)  # each (N, K, G, D)
    added = -1e4 * ops.cast(ops.equal(slots, NO_SLOT), float32)[:, None, None]
    if bias is not None:
        added = added + ops.gather(bias, ops.minimum(ops.arange(slots.shape[1]), bias.shape[1] - 1), 1)[None, :, None]
    mixed = kernels.attend(queries.swapaxes(0, 1), keys, values, None, kernels.dropout_mask(None), added, scale)
    return mixed.swapaxes(0, 1)


@kernels.operation("decoding", fallback=_stock_attend)
def attend_to_slots(queries: Tensor, cache: Tensor, slots: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """`bias`, (H, M), is added to the scores by their places in the list. Its last column serves all later places."""
    return _attend(
        queries, cache, slots, kernels.constant(((0,),)) if bias is None else bias, kernels.constant((scale,))
    )
