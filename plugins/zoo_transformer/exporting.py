"""The encoder and one decoding step as graphs. Shapes: B sentences, S source tokens, T places for the past."""

import numpy as np
from mindspore import Tensor, int32, nn, ops

from zoo_core import Graph
from zoo_models import Markers, PreNormStack, TransformerNetwork, packed_mask


class _Encoder(nn.Cell):
    def __init__(self, network: TransformerNetwork) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, ids: Tensor, mask: Tensor) -> Tensor:
        positions = ops.zeros_like(ids) + ops.arange(ids.shape[1], dtype=int32)[None]
        encoded = self.network.encode({"ids": ids, "positions": positions, "sequence_ids": mask})
        return PreNormStack.joined(self.network.decoder.memory_of(encoded, ids.shape[0]))


class _DecoderStep(nn.Cell):
    def __init__(self, network: TransformerNetwork) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(
        self, token: Tensor, position: Tensor, past: Tensor, memory: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        network, itself = self.network, ops.ones_like(token)
        seen = ops.concat((ops.cast(ops.arange(past.shape[3], dtype=int32)[None] < position, int32), itself), 1)
        hidden, cache = network.decoder(
            network.embed(token, position, 1),
            packed_mask(itself, seen, network.heads),
            PreNormStack.parted(past),
            PreNormStack.parted(memory),
            packed_mask(itself, mask, network.heads),
        )
        return network.log_probabilities(hidden), PreNormStack.joined(cache)[:, :, :, past.shape[3] :]


def translation_graphs(network: TransformerNetwork, markers: Markers, source: int, target: int) -> dict[str, Graph]:
    words, width = network.words.weight.shape

    def sources(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        mask = (np.arange(source) < rng.integers(1, source + 1, (size, 1))).astype(np.int32)
        return {"source_ids": rng.integers(words, size=mask.shape, dtype=np.int32) * mask, "source_mask": mask}

    def steps(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        def cache(places: int) -> np.ndarray:
            shape = size, 2 * len(network.decoder.layers), network.heads, places, width // network.heads
            return rng.standard_normal(shape, np.float32)

        token, position = (rng.integers(most, size=(size, 1), dtype=np.int32) for most in (words, target))
        mask = sources(size, rng)["source_mask"]
        return {
            "token": token,
            "position": position,
            "past": cache(target),
            "memory": cache(source),
            "source_mask": mask,
        }

    about_encoder = f"Encode the text with the vocabulary, end it with the id {markers.end}, and pad with 0 at the end."
    about_step = (
        f"Begin with the token {markers.start} at position 0 and any finite `past`. Write `present` into `past` at "
        f"that position of axis 3, and go on with the chosen token until that is {markers.end}."
    )
    return {
        "encoder": Graph(
            cell=_Encoder(network),
            example=sources,
            outputs=("memory",),
            about=about_encoder,
            free_axes={"source_ids": (1,), "source_mask": (1,)},
        ),
        "step": Graph(
            cell=_DecoderStep(network),
            example=steps,
            outputs=("log_probabilities", "present"),
            about=about_step,
            free_axes={"past": (3,), "memory": (3,), "source_mask": (1,)},
        ),
    }
