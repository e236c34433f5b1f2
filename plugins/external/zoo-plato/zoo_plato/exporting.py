"""The networks as graphs over padded batches. Shapes: B dialogues, W places."""

import numpy as np
from mindspore import Tensor, int32, nn, ops

from zoo_core import Graph, UserError
from zoo_models import PreNormStack
from zoo_plato.network import DialogueStack, Generator, Plato, Ranker

_LAYOUT = (
    "Encode with pieces.model: the start id, then each turn with the end id. Pad with 0 at the end. `roles` is 1 in "
    "the last turn of the context and in every second one before it, and else 0. "
)


class _OnPaddedDialogues(nn.Cell):
    def __init__(self, network: DialogueStack) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def embed(self, ids: Tensor, types: Tensor, roles: Tensor) -> Tensor:
        positions = ops.zeros_like(ids) + ops.arange(ids.shape[1], dtype=int32)[None]
        return self.network.embed({"ids": ids, "types": types, "roles": roles, "positions": positions})


class _Judge(_OnPaddedDialogues):
    def construct(self, ids: Tensor, types: Tensor, roles: Tensor, mask: Tensor) -> Tensor:
        hidden = self.network.read(self.embed(ids, types, roles), {"sequence_ids": mask}, False)[0]
        rows = ops.arange(ids.shape[0], dtype=int32)
        sequence_ids = mask * (rows.reshape(-1, 1) + 1)
        return self.network.judge(hidden, {"starts": rows * ids.shape[1], "sequence_ids": sequence_ids, "types": types})


class _Context(_OnPaddedDialogues):
    def construct(self, ids: Tensor, roles: Tensor, mask: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.embed(ids, ops.zeros_like(ids), roles)
        if self.network.latents:
            front, width = ops.gather(self.network.latent.weight, latent, 0), hidden.shape[1]
            hidden = ops.concat((front, hidden.reshape(-1, ids.shape[1], width)), 1).reshape(-1, width)
            mask = ops.concat((ops.ones_like(latent), mask), 1)
        return PreNormStack.joined(self.network.read(hidden, {"sequence_ids": mask}, False)[1]), mask + 0


class _ResponseStep(_OnPaddedDialogues):
    def construct(self, token: Tensor, position: Tensor, past: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        ones = ops.ones_like(token)
        tokens = {"ids": token, "types": ones, "roles": ops.zeros_like(token), "positions": position}
        logs, cache = self.network.step(tokens, ops.concat((seen, ones), 1), PreNormStack.parted(past))
        return logs, PreNormStack.joined(cache)[:, :, :, past.shape[3] :]


def _ids(rng: np.random.Generator, most: int, *shape: int) -> np.ndarray:
    return rng.integers(most, size=shape, dtype=np.int32)


def _mask(rng: np.random.Generator, size: int, width: int) -> np.ndarray:
    return (np.arange(width) <= _ids(rng, width, size, 1)).astype(np.int32)


def _check_width(width: int, sizes: Plato) -> None:
    if width > sizes.max_positions:
        raise UserError(f"This model has {sizes.max_positions} positions. Give a --length of at most that.")


def ranker_graph(network: Ranker, sizes: Plato, width: int) -> dict[str, Graph]:
    def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        most = {"ids": network.mask_id, "types": 2, "roles": 2}
        return {name: _ids(rng, limit, size, width) for name, limit in most.items()} | {"mask": _mask(rng, size, width)}

    _check_width(width, sizes)
    about = _LAYOUT + "The response follows between its own two markers, with type 1. The second logit says it is true."
    free = dict.fromkeys(("ids", "types", "roles", "mask"), (1,))
    return {"ranker": Graph(cell=_Judge(network), example=example, outputs=("logits",), about=about, free_axes=free)}


def generator_graphs(network: Generator, sizes: Plato, context: int, response: int) -> dict[str, Graph]:
    places = bool(sizes.latents) + context + response

    def contexts(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        ids, roles = (_ids(rng, most, size, context) for most in (network.mask_id, 2))
        latent = _ids(rng, max(sizes.latents, 1), size, 1)
        return {"ids": ids, "roles": roles, "mask": _mask(rng, size, context), "latent": latent}

    def steps(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        past = rng.standard_normal(
            (size, 2 * sizes.layers, sizes.heads, places, sizes.hidden // sizes.heads), np.float32
        )
        token, position = (_ids(rng, most, size, 1) for most in (network.mask_id, sizes.max_positions))
        return {"token": token, "position": position, "past": past, "seen": _mask(rng, size, places)}

    _check_width(context, sizes)
    about_step = (
        f"Pad the context's `past` (axis 3) and `seen` with 0 to {places} places, or any number if that axis is free. "
        "Begin with the start id at the position after the context. Write `present` into a free place of `past`, mark "
        "it in `seen`, and go on until the end id."
    )
    return {
        "context": Graph(
            cell=_Context(network),
            example=contexts,
            outputs=("past", "seen"),
            about=_LAYOUT.strip(),
            free_axes=dict.fromkeys(("ids", "roles", "mask"), (1,)),
        ),
        "step": Graph(
            cell=_ResponseStep(network),
            example=steps,
            outputs=("log_probabilities", "present"),
            about=about_step,
            free_axes={"past": (3,), "seen": (1,)},
        ),
    }
