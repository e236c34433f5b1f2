"""A generative network as graphs with a key-value cache. One graph reads a prompt and takes each later step too.

Shapes: B rows, N new tokens, P places of the past, S tokens of the source, L layers, G heads of keys of the width D.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from mindspore import Tensor, float32, int32, nn, ops

from zoo_core import Compiled, Graph, Rows, Setup, UserError, export_steps
from zoo_generation import generation_config
from zoo_generation.exporting.prompting import Prompting
from zoo_models import GenerativeNetwork, PreNormStack, packed_mask

_HIDDEN = -1e9
_NEW_TOKENS, _PAST_PLACES, _SOURCE_TOKENS = 3, 6, 5  # in the examples, where the lengths are free
_ABOUT_ENCODER = (
    "Pad `input_ids` at the end, where `attention_mask` is 0. The graph `decoder` takes the `memory` and that mask."
)
_MOST_ROUNDING_ERROR = 0.15  # one wrong token changes all that follow
_ABOUT_DECODER = (
    "`input_ids` are the new tokens, with any padding at the start. `past` has the keys and values of earlier tokens "
    "along axis 3. `attention_mask` covers the past and then the new tokens, and is 0 at the places to ignore. "
    "`logits` are for the token after the last. Append `present` to `past`, and go on with the chosen token as "
    "`input_ids`. At first `past` may be empty in ONNX. MindIR needs one place, such as zeros that the mask hides."
)

Inputs = dict[str, np.ndarray]


class _Encoder(nn.Cell):
    def __init__(self, network: GenerativeNetwork) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, ids: Tensor, mask: Tensor) -> Tensor:
        encoded = self.network.encode({"ids": ids, "positions": _positions(mask), "sequence_ids": mask})
        return PreNormStack.joined(self.network.decoder.memory_of(encoded, ids.shape[0]))


class _Decoder(nn.Cell):
    def __init__(self, network: GenerativeNetwork) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, ids: Tensor, mask: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        return self.read(ids, mask, past, None, None)

    def read(self, ids: Tensor, mask: Tensor, past: Tensor, memory: Any, memory_mask: Any) -> tuple[Tensor, Tensor]:
        """(B, N), (B, P + N) and (B, 2 L, G, P, D) -> (B, words) and (B, 2 L, G, N, D)."""
        network, known, positions = self.network, past.shape[3], _positions(mask)
        hidden, cache = network.decoder(
            network.embed(ids, positions[:, known:]),
            _causal_mask(mask, known),
            PreNormStack.parted(past),
            memory,
            memory_mask,
            positions[:, known:],
            positions[:, :known],
        )
        present: tuple[tuple[Tensor, Tensor], ...] = ()
        for keys, values in cache:
            present += ((keys[:, known:], values[:, known:]),)
        last = hidden.reshape(ids.shape[0], -1, hidden.shape[1])[:, -1]
        return network.logits(last), PreNormStack.joined(present)


class _DecoderWithMemory(_Decoder):
    def construct(  # type: ignore[override]
        self, ids: Tensor, mask: Tensor, past: Tensor, memory: Tensor, source_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        memory_mask = packed_mask(ops.ones_like(ids), source_mask, self.network.heads)
        return self.read(ids, mask, past, PreNormStack.parted(memory), memory_mask)


def _positions(mask: Tensor) -> Tensor:
    """Counts only the tokens, so padding may be anywhere."""
    return ops.maximum(ops.cumsum(mask, 1) - 1, 0)


def _causal_mask(mask: Tensor, known: int) -> Tensor:
    """Returns what is added to the scores, (B, 1, N, P + N). Padding sees itself, so that its outputs are defined."""
    places = ops.arange(mask.shape[1], dtype=int32)
    queries, keys = places[known:].reshape(1, 1, -1, 1), places.reshape(1, 1, 1, -1)
    earlier = ops.cast(keys < queries, float32) * ops.cast(mask, float32)[:, None, None]
    return (1 - earlier - ops.cast(keys == queries, float32)) * _HIDDEN


def generation_graphs(
    setup: Setup, network: GenerativeNetwork, prompting: Prompting, length: int | None
) -> dict[str, Graph]:
    """Returns the `decoder`, after the `encoder` if there is one. A `length` is that of every axis of tokens."""
    examples = _Examples(network, setup.config.value("model.positions"), length)
    generation = generation_config.written(setup)
    rule = (
        "Choose each token as transformers does with the `settings`, which by default is the one with the highest "
        "logit. Stop at any of the `ends`, and decode the tokens before it without special ones."
    )
    decoding = [export_steps.step("generate", rule, ends=list(prompting.tokenizer.ends), settings=generation)]
    free = {"input_ids": (1,), "attention_mask": (1,)}
    outputs, steps = ("logits", "present"), prompting.steps()
    if not prompting.has_encoder:
        decoder = Graph(
            cell=_Decoder(network),
            example=examples.for_decoder,
            outputs=outputs,
            about=_ABOUT_DECODER,
            free_axes=free | {"past": (3,)},
            preprocessing=steps,
            postprocessing=decoding,
            most_rounding_error=_MOST_ROUNDING_ERROR,
            inputs_of=examples.of_prompt,
        )
        return {"decoder": decoder}
    encoder = Graph(
        cell=_Encoder(network),
        example=examples.for_encoder,
        outputs=("memory",),
        about=_ABOUT_ENCODER,
        free_axes=free,
        preprocessing=steps,
        inputs_of=_source_of,
    )
    start = generation["decoder_start_token_id"]
    decoder = Graph(
        cell=_DecoderWithMemory(network),
        example=examples.with_memory,
        outputs=outputs,
        about=f"Begin with the token {start}. {_ABOUT_DECODER}",
        free_axes=free | {"past": (3,), "memory": (3,), "source_mask": (1,)},
        postprocessing=decoding,
        most_rounding_error=_MOST_ROUNDING_ERROR,
        inputs_of=partial(examples.of_source, encoder.cell, start),
    )
    return {"encoder": encoder, "decoder": decoder}


class _Examples:
    """Inputs for the graphs, on which an export is checked: random ones, and those of real rows."""

    def __init__(self, network: GenerativeNetwork, positions: int, length: int | None) -> None:
        if length and length > positions:
            raise UserError(f"This model has {positions} positions. Give a --length of at most that.")
        attention = network.decoder.layers[0].attention
        self._cache = 2 * len(network.decoder.layers), attention.key_heads, attention.head_width
        self._words, self._positions, self._length = network.words.weight.shape[0], positions, length

    def for_encoder(self, size: int, rng: np.random.Generator) -> Inputs:
        width = self._length or min(_SOURCE_TOKENS, self._positions)
        mask = (np.arange(width) <= rng.integers(width, size=(size, 1))).astype(np.int32)
        return {"input_ids": rng.integers(self._words, size=mask.shape, dtype=np.int32), "attention_mask": mask}

    def for_decoder(self, size: int, rng: np.random.Generator) -> Inputs:
        new, known = self._length or _NEW_TOKENS, self._length or _PAST_PLACES
        mask = rng.random((size, known + new)) < 0.7
        mask[:, -1] = True
        mask &= mask[:, ::-1].cumsum(1)[:, ::-1] <= self._positions
        return {
            "input_ids": rng.integers(self._words, size=(size, new), dtype=np.int32),
            "attention_mask": mask.astype(np.int32),
            "past": rng.standard_normal(self._cache_shape(size, known), np.float32),
        }

    def with_memory(self, size: int, rng: np.random.Generator) -> Inputs:
        mask = self.for_encoder(size, rng)["attention_mask"]
        memory = rng.standard_normal(self._cache_shape(*mask.shape), np.float32)
        return self.for_decoder(size, rng) | {"memory": memory, "source_mask": mask}

    def of_prompt(self, rows: Rows, row: int) -> Inputs:
        return self._first_call(_source_of(rows, row)["input_ids"])

    def of_source(self, encoder: nn.Cell, start: int, rows: Rows, row: int) -> Inputs:
        source = _source_of(rows, row)
        memory = Compiled(encoder, as_graph=False)(*source.values())
        return self._first_call(np.array([[start]], np.int32)) | {
            "memory": memory,
            "source_mask": source["attention_mask"],
        }

    def _first_call(self, ids: np.ndarray) -> Inputs:
        mask = np.pad(np.ones_like(ids), ((0, 0), (1, 0)))
        return {"input_ids": ids, "attention_mask": mask, "past": np.zeros(self._cache_shape(1, 1), np.float32)}

    def _cache_shape(self, size: int, places: int) -> tuple[int, ...]:
        tensors, heads, width = self._cache
        return size, tensors, heads, places, width


def _source_of(rows: Rows, row: int) -> Mapping[str, np.ndarray]:
    ids = np.asarray(rows["prompt"][row], np.int32)[None]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
