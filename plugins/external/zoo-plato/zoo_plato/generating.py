"""Replies: one candidate for each value of the latent, and the choice among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor

from zoo_models import CachedDecoder, Generated
from zoo_plato.batches import Dialogue, Layout
from zoo_plato.network import Generator

_PENALTY = 1000
_NOTHING = np.empty(0, np.int32)


class CachedSteps:
    """The network's next-token step, for each context with each latent value. It reads the contexts once."""

    def __init__(
        self, network: Generator, decoder: CachedDecoder, layout: Layout, contexts: Sequence[np.ndarray]
    ) -> None:
        each = max(network.latents, 1)
        rows = [[Dialogue(context, _NOTHING, _NOTHING, _NOTHING)] for context in contexts for _ in range(each)]
        arrays = layout.lay_out(rows, (layout.slot + max(map(len, contexts)), len(rows), 0))
        shares = Tensor(np.tile(np.eye(each, dtype=np.float32), (len(contexts), 1))) if network.latents else None
        past = network.prefix({name: Tensor(array) for name, array in arrays.items() if array.size}, shares)[1]
        decoder.begin(past, arrays["sequence_ids"] > 0, is_memory=False)
        self._decoder, self._positions = decoder, np.repeat([len(context) for context in contexts], each) - 1

    def __call__(self, parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        parents, ids = parents.ravel(), tokens.ravel()
        self._positions = self._positions[parents] + 1
        inputs = {"ids": ids, "types": np.ones_like(ids), "roles": np.zeros_like(ids), "positions": self._positions}
        return self._decoder(parents, inputs)


def choose(candidates: Sequence[Generated], texts: Sequence[str], coherence: Sequence[float] | None) -> dict[str, Any]:
    """By a ranker's probability, else by the mean log-probability. One that is unfinished or repeats itself loses."""
    listed: list[dict[str, Any]] = []
    for number, (candidate, text) in enumerate(zip(candidates, texts, strict=True)):
        tokens = candidate.tokens
        score = coherence[number] if coherence else candidate.log_probability / (len(tokens) + candidate.ended)
        trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
        flawed = not candidate.ended or len(set(trigrams)) < len(trigrams)
        listed.append({"latent": number, "text": text, "score": score - _PENALTY * flawed})
    best = max(listed, key=lambda each: each["score"])
    answer = {"prediction": best["text"]} | ({} if candidates[best["latent"]].ended else {"unfinished": True})
    return answer | {"candidates": listed} if len(listed) > 1 else answer
