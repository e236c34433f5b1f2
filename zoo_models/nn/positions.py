"""The ways in which attention learns where tokens stand. Shapes: R rows, Q queries and K keys, H heads of D values."""

import math
from dataclasses import dataclass

import numpy as np
from mindspore import Tensor, float32, nn, ops

from zoo_core import kernels
from zoo_models.nn.layers import gather, mul, transpose, truncated_normal

Angles = tuple[Tensor, Tensor]
_LARGEST_TABLE = 2**19  # values: 8,192 positions for heads of 64


@dataclass(frozen=True)
class RotaryScaling:
    """Stretches the wavelengths of rotary positions by `factor`, for a longer context.

    Wavelengths up to `shortest` stay as they are, and those from `longest` on are stretched in full, as in Llama 3.
    """

    factor: float = 1.0
    shortest: float = 0.0
    longest: float = 0.0

    def applied_to(self, rates: np.ndarray) -> np.ndarray:
        """Returns the slower rates, in radians for each position."""
        if not self.longest:
            return rates / np.float32(self.factor)
        kept = np.clip((rates / (2 * math.pi) - 1 / self.longest) / (1 / self.shortest - 1 / self.longest), 0, 1)
        return ((1 - kept) * rates / self.factor + kept * rates).astype(np.float32)


class Rotary(nn.Cell):
    """Rotary positions: each value in a head's first half turns with its partner in the second half.

    If the keys have fewer heads than the queries, give `heads` as 1. The angles of all `positions` are kept in tables
    if those are small, and are otherwise computed for each call.
    """

    def __init__(
        self, heads: int, head_width: int, positions: int, base: float, scaling: RotaryScaling | None = None
    ) -> None:
        super().__init__()
        rates = 1 / np.float32(base) ** (np.arange(0, head_width, 2, dtype=np.float32) / head_width)
        rates = rates if scaling is None else scaling.applied_to(rates)
        rates = np.concatenate([-rates, rates])  # which negates the sines of the first half
        self.heads, self.rates, self.cosines, self.sines = heads, Tensor(rates), None, None
        if positions * head_width <= _LARGEST_TABLE:
            angles = np.arange(positions, dtype=np.float32)[:, None] * rates
            self.cosines, self.sines = Tensor(np.cos(angles)), Tensor(np.sin(angles))

    def angles(self, positions: Tensor) -> Angles:
        """(R, W) -> what `construct` and a `TransformerBlock` take. Every layer can use the same."""
        # Stock operators broadcast slowly, so they get a copy for each head.
        by_head = ops.stack((positions,) * (1 if kernels.fused("attention") else self.heads), 2)
        if self.cosines is None:
            angles = mul(ops.expand_dims(ops.cast(by_head, float32), 3), self.rates)
            return ops.cos(angles), ops.sin(angles)
        return gather(self.cosines, by_head, 0), gather(self.sines, by_head, 0)

    def construct(self, values: Tensor, angles: Angles) -> Tensor:
        """Turns queries or keys, (R, W, H, D)."""
        return kernels.rotate(values, angles[0], angles[1])


class RelativeBias(nn.Cell):
    """T5's positions: each head adds a learned number to a score, by how far the key is from the query.

    `weight` is (buckets, heads). Short distances have a bucket each, and longer ones share ever wider buckets up to
    `reach`. Unless it is `causal`, half of the buckets are for the keys after the query.
    """

    def __init__(self, heads: int, buckets: int, reach: int, *, causal: bool) -> None:
        super().__init__()
        self.weight, self.reach = truncated_normal((buckets, heads)), reach
        one_side = _buckets(buckets if causal else buckets // 2, reach)
        after = np.zeros(reach, np.int32) if causal else one_side[1:] + buckets // 2
        self.buckets_before, self.buckets = Tensor(one_side), Tensor(np.concatenate([one_side[::-1], after]))

    def construct(self, query_positions: Tensor, key_positions: Tensor) -> Tensor:
        """(R, Q) and (R, K) -> the bias, (R, H, Q, K). Every layer can use the same."""
        by_distance = gather(self.weight, self.buckets, 0)
        places = _clipped_distances(query_positions, key_positions, self.reach) + self.reach
        return transpose(gather(by_distance, places, 0), (0, 3, 1, 2))

    def looking_back(self) -> Tensor:
        """Returns the bias of a key that is 0 to `reach` places before its query, (H, reach + 1)."""
        return transpose(gather(self.weight, self.buckets_before, 0), (1, 0))


def _buckets(count: int, reach: int) -> np.ndarray:
    """Returns the bucket of each distance from 0 to `reach`. It rounds in float32, as the published models did."""
    exact, distances = count // 2, np.arange(reach + 1)
    if not 0 < exact < reach:
        raise ValueError(f"Each direction needs from 2 to {2 * reach - 1} buckets for a reach of {reach}, not {count}.")
    logs = np.log(np.maximum(distances, exact).astype(np.float32) / np.float32(exact))
    shared = exact + (logs / np.float32(math.log(reach / exact)) * np.float32(count - exact)).astype(np.int32)
    return np.where(distances < exact, distances, np.minimum(shared, count - 1)).astype(np.int32)


def relative_offsets(query_positions: Tensor, key_positions: Tensor, reach: int) -> Tensor:
    """(R, Q) and (R, K) -> one-hot (R, Q, K, 2 reach + 1) of each key's clipped distance from each query."""
    distances = _clipped_distances(query_positions, key_positions, reach)
    return ops.one_hot(distances + reach, 2 * reach + 1, Tensor(1, float32), Tensor(0, float32))


def _clipped_distances(query_positions: Tensor, key_positions: Tensor, reach: int) -> Tensor:
    return ops.clamp(key_positions[:, None, :] - query_positions[:, :, None], -reach, reach)
