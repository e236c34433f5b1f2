"""TernaryBERT's train-step cell, and the two wrap-cells that it adds to TinyBERT's."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt, Le
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from zoo_core import Compiled, StepHooks, UserError, WrapCell
from zoo_ternarybert.rounding import clamped, ternary

_WORD_TABLE = "encoder.embeddings.words.weight"
_MATRICES = (_WORD_TABLE, "encoder.layers.*.weight", "pooler.weight")


class TernaryBertStep(WrapCell):
    """TernaryBERT's step: ternary forward weights, TinyBERT's loss scale and clipping, and clipped true weights."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "ternary-weights": {},
        "dynamic-loss-scale": {"start": 2.0**20, "window": 1000},
        "clip-per-tensor": {"limit": 1.0},
        "clip-weights": {},
    }


class _OnMatrices(WrapCell):
    matrices: tuple[str, ...] = _MATRICES
    """Patterns for the paths of the weights that it acts on. Only matrices match."""
    limit: Annotated[float, Gt(0)] = 3.0
    """The weights are clamped to between -limit and limit."""

    def matching(self, weights: Mapping[str, Parameter]) -> list[bool]:
        found = [weight.ndim == 2 and _matches(path, self.matrices) for path, weight in weights.items()]
        if not any(found):
            raise UserError(
                f"No weight matrix of this network matches {', '.join(self.matrices)}. "
                "Set `matrices` of this wrap-cell."
            )
        return found


class TernaryWeights(_OnMatrices):
    """Computes with weights of three values and updates the full-precision ones (straight-through gradients)."""

    by_row: tuple[str, ...] = (_WORD_TABLE,)
    """Patterns for the matrices that have a scale for each row. The others have one scale."""
    bits: Annotated[int, Ge(2), Le(16)] = 2
    """2 is ternary. More gives 2^bits evenly spaced levels between the least and the greatest weight."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        return _Quantise(
            self.matching(weights), [_matches(path, self.by_row) for path in weights], self.limit, self.bits
        )


class ClipWeights(_OnMatrices):
    """Clamps weights after each update, so that none drifts where quantising can no longer follow it."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        chosen = [weight for weight, match in zip(weights.values(), self.matching(weights), strict=True) if match]
        return _ClipAfterUpdate(chosen, self.limit)


def _matches(path: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns)


class _Quantise(StepHooks):
    def __init__(self, chosen: Sequence[bool], by_row: Sequence[bool], limit: float, bits: int) -> None:
        super().__init__()
        self.chosen, self.by_row, self.levels = tuple(chosen), tuple(by_row), 2**bits
        self.limit = float(limit)

    def forward_weights(self, weights: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return ops.Map()(self.one, weights, self.chosen, self.by_row)

    def one(self, weight: Tensor, chosen: bool, by_row: bool) -> Tensor:
        if not chosen:
            return weight
        if self.levels == 4:
            return ternary(weight, self.limit, by_row)
        return self.evenly_spaced(clamped(weight, self.limit))

    def evenly_spaced(self, weight: Tensor) -> Tensor:
        least = weight.min()
        step = ops.maximum((weight.max() - least) / (self.levels - 1), 1e-12)
        return ops.round((weight - least) / step) * step + least


class _Clamp(nn.Cell):
    def __init__(self, weights: Sequence[Parameter], limit: float) -> None:
        super().__init__(auto_prefix=False)
        self.weights, self.limit = ParameterTuple(weights), float(limit)

    def construct(self) -> bool:
        for weight in self.weights:
            ops.assign(weight, clamped(weight, self.limit))
        return True


class _ClipAfterUpdate(StepHooks):
    def __init__(self, weights: Sequence[Parameter], limit: float) -> None:
        super().__init__()
        self.clamp = Compiled(_Clamp(weights, limit))

    def after_update(self, applied: bool) -> None:
        if applied:
            self.clamp()
