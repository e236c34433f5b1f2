"""A text network as a graph for other programs: one padded sequence in each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, int32, nn, ops

from zoo_core import Graph, Rows, UserError
from zoo_models import TextEncoder, WordPredictor

_INPUTS = ("input_ids", "token_type_ids", "attention_mask")
_ABOUT = (
    "Tokenise with tokenizer.json, which lays out [CLS] first [SEP] second [SEP] or the model's like of it; without "
    "that file, with WordPiece on vocab.txt as tokenizer_config.json says. Pad with 0 at the end. attention_mask is 1 "
    "at real tokens. "
)
_ABOUT_SEGMENTS = "token_type_ids is 1 from the second text on, or all 0 if model_input_names leaves it out. "


class _OnPaddedRows(nn.Cell):
    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.pretrains = network, isinstance(network, WordPredictor)
        self.per_token = not self.pretrains and network.per_token

    def construct(self, ids: Tensor, segments: Tensor, mask: Tensor) -> Any:
        return self.outputs(ids, segments, mask)

    def outputs(self, ids: Tensor, segments: Tensor, mask: Tensor) -> Any:
        rows, length = ids.shape
        positions = ops.zeros_like(ids) + ops.arange(length, dtype=int32)[None]
        starts = (ops.arange(rows, dtype=int32) * length).reshape(-1, 1)
        tokens = {"ids": ids, "segments": segments, "sequence_ids": mask, "positions": positions, "starts": starts}
        if self.pretrains:
            tokens["masked"] = starts + positions
            logits = self.network(tokens)
            words = logits[0].reshape(rows, length, -1)
            return words if len(logits) == 1 else (words, logits[1])
        outputs = self.network(tokens)
        return outputs.reshape(rows, length, -1) if self.per_token else outputs


class _WithoutSegments(_OnPaddedRows):
    def construct(self, ids: Tensor, mask: Tensor) -> Any:  # type: ignore[override]
        return self.outputs(ids, ids, mask)


def padded_graph(network: nn.Cell, model: TextEncoder, length: int, outputs: Sequence[str], about: str) -> Graph:
    if model.longest and length > model.longest:
        raise UserError(f"This model has {model.longest} positions. Give a --length of at most that.")
    names = _input_names(model)

    def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        mask = np.arange(length) < rng.integers(1, length + 1, (size, 1))
        values = rng.integers(model.vocab_size, size=mask.shape), rng.integers(2, size=mask.shape), mask * 1
        return {
            name: (array * mask).astype(np.int32) for name, array in zip(_INPUTS, values, strict=True) if name in names
        }

    return Graph(
        cell=(_OnPaddedRows if model.reads_segments else _WithoutSegments)(network),
        example=example,
        outputs=outputs,
        about=_ABOUT + (_ABOUT_SEGMENTS if model.reads_segments else "") + about,
        free_axes=dict.fromkeys(names, (1,)),
    )


def first_sequence(
    rows: Rows, row: int, *, model: TextEncoder, length: int | None, may_have_others: bool
) -> dict[str, np.ndarray] | None:
    """A row's first sequence as the inputs of a padded graph. `length` is given if the graph's is fixed."""
    if "ids" not in rows or "segments" not in rows:  # a subclass has replaced `encode`
        return None
    ids, segments = rows["ids"][row], rows["segments"][row]
    end = int(rows["ends"][row][1]) if "ends" in rows else len(ids)
    if end > (length or end) or (end < len(ids) and not may_have_others):
        return None
    values = np.array([ids, segments, np.ones_like(ids)], np.int32)[:, :end]
    inputs = dict(zip(_INPUTS, np.pad(values, ((0, 0), (0, (length or end) - end)))[:, None], strict=True))
    return {name: inputs[name] for name in _input_names(model)}


def _input_names(model: TextEncoder) -> Sequence[str]:
    return _INPUTS if model.reads_segments else _INPUTS[::2]
