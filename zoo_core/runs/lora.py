"""The weights of a run with LoRA. It holds its base once, and each checkpoint holds only what differs from that."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from zoo_core.api.lora import LoraWeights
from zoo_core.base.errors import UserError
from zoo_core.ops.lora import DOWN, UP, matrix_path
from zoo_core.runs.checkpoints import ADAPTER, BASE, WEIGHTS, Checkpoint, Damaged
from zoo_core.weights.formats import read_lazily

PLAN = "lora.json"


@dataclass(frozen=True, kw_only=True)
class LoraPlan:
    """What was decided when the run began. The base and each checkpoint have a copy, which ties them together."""

    rank: int
    alpha: float
    layers: Sequence[str]
    """The paths of the dense layers' and the convolutions' weights that have factors."""
    tables: Sequence[str]
    """The paths of the embedding tables that have factors."""
    in_full: Sequence[str]
    """The paths of the weights that train as they are."""
    source: str
    revision: str | None
    base_digest: str

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "LoraPlan":
        checkpoint.verify(PLAN)
        return cls(**json.loads((checkpoint.folder / PLAN).read_bytes()))


def read_base(base: Checkpoint) -> tuple[LoraPlan, Mapping[str, np.ndarray]]:
    """Verifies a run's base. Its tensors are read one at a time, so that a model need not be in memory twice."""
    try:
        base.verify(WEIGHTS)
        return LoraPlan.of(base), read_lazily(base.folder / WEIGHTS)
    except Damaged as damage:
        raise UserError(
            f"The base weights in {base.folder}, which every checkpoint of this LoRA run needs, are damaged: "
            f"{damage.cause}. Copy that folder again from a whole copy of the run, or from a new run with the same "
            "command and --stop-after 1."
        ) from None


def base_of(checkpoint: Checkpoint) -> Mapping[str, np.ndarray]:
    plan, weights = read_base(Checkpoint(checkpoint.folder.resolve().with_name(BASE)))
    check_plan(checkpoint, plan)
    return weights


def check_plan(checkpoint: Checkpoint, plan: LoraPlan) -> None:
    if checkpoint.weights_name != ADAPTER or LoraPlan.of(checkpoint) != plan:
        raise UserError(
            f"{checkpoint.folder} is not for the base weights of this run. Put it back into the run that it comes from."
        )


def merged_weights(checkpoints: Sequence[Checkpoint]) -> tuple[dict[str, np.ndarray], LoraWeights]:
    """Returns the mean model of some checkpoints of a run with LoRA, as ordinary weights and as an adapter."""
    plan, stored = LoraPlan.of(checkpoints[-1]), [checkpoint.read(ADAPTER) for checkpoint in checkpoints]
    weights = dict(base_of(checkpoints[-1]))
    for checkpoint in checkpoints[:-1]:
        check_plan(checkpoint, plan)
    replaced = dict.fromkeys(path for tensors in stored for path in tensors if matrix_path(path) == path)
    weights |= {path: _mean([tensors.get(path, weights[path]) for tensors in stored]) for path in replaced}
    # Side by side, the factors give the sum of the updates, which the higher rank then divides.
    rank, adapted = plan.rank * len(stored), (*plan.layers, *plan.tables)
    factors = {path: (_joined(stored, path + DOWN, 0), _joined(stored, path + UP, 1)) for path in adapted}
    for path, (down, up) in factors.items():
        update = (up @ (down * np.float32(plan.alpha / rank))).reshape(weights[path].shape)
        weights[path] = weights[path] + update.astype(weights[path].dtype, copy=False)
    return weights, LoraWeights(
        rank=rank,
        alpha=plan.alpha,
        factors={path: factors[path] for path in plan.layers if path not in replaced},
        others={path: weights[path] for path in (*replaced, *plan.tables)},
        base=plan.source,
        revision=plan.revision,
    )


def _joined(stored: Sequence[Mapping[str, np.ndarray]], path: str, axis: int) -> np.ndarray:
    return np.concatenate([tensors[path] for tensors in stored], axis)


def _mean(tensors: Sequence[np.ndarray]) -> np.ndarray:
    return tensors[0] if len(tensors) == 1 else np.asarray(np.mean(tensors, 0, np.float64), tensors[0].dtype)
