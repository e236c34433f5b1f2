"""A network on token ids as a graph for other programs, with the steps that pad a text as `predict` does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Compiled, Graph, Rows, export_steps, generator
from zoo_text.tokens.padding import padded

_PAD = (
    "`lengths` is the number of a row's real tokens. `ids` is those tokens, padded with 0 at the end to the graph's "
    "length if that is fixed, and else to the first of `padded_lengths` that holds them. If `reads_padding` is false, "
    "any length from the first of those up gives the same outputs, so texts of different lengths may share a batch."
)
_ROUNDING = 1e-5


class _OnIds(nn.Cell):
    """With a fixed length, the caller cannot pad each text to a length of its own. So the network is also run at each
    of the `shorter` lengths, and a text takes the outputs from the first that holds it.
    """

    def __init__(self, network: nn.Cell, shorter: Sequence[int] = ()) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.shorter = network, tuple(reversed(shorter))

    def construct(self, ids: Tensor, lengths: Tensor) -> Tensor:
        outputs = self.network({"ids": ids, "lengths": lengths})
        if self.shorter and ops.isconstant(ids.shape[1]):
            for length in self.shorter:
                if length < ids.shape[1]:
                    cut = self.network({"ids": ids[:, :length], "lengths": ops.minimum(lengths, length)})
                    outputs = ops.where((lengths <= length).reshape(-1, 1), cut, outputs)
        return outputs


def token_graph(task: Any, length: int | None) -> Graph:
    """`task` is a head on padded rows. A `length` that the network cannot take as it is, is rounded up."""
    padded_lengths, vocab_size = task.padded_lengths, task.tokenizer.size
    reads_padding = _reads_padding(task.network, padded_lengths, vocab_size)
    longest = min(length or task.max_length, task.max_length)
    width = int(padded(np.array(longest), padded_lengths))
    if length and not reads_padding and len(padded_lengths) > 1:
        width = max(length, padded_lengths[0])
    shorter = [each for each in padded_lengths if each < width] if reads_padding else []

    def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return _random_rows(rng.integers(max(shorter, default=1) + 1, width + 1, size), width, vocab_size, rng)

    def inputs_of(rows: Rows, row: int) -> dict[str, np.ndarray] | None:
        ids, lengths = rows["ids"][row], rows["length"][row : row + 1]
        if len(ids) > longest:
            return None
        room = width if length else padded(lengths, padded_lengths).item()
        return {"ids": np.pad(ids, (0, room - len(ids)))[None], "lengths": lengths}

    pad = export_steps.step("pad", _PAD, padded_lengths=padded_lengths, reads_padding=reads_padding)
    return Graph(
        cell=_OnIds(task.network, shorter),
        example=example,
        outputs=task.output_names,
        about=f"It takes token ids, laid out as [CLS] text [SEP] and padded, and their lengths. {task.about_outputs}",
        free_axes={"ids": (1,)} if len(padded_lengths) > 1 else {},
        preprocessing=[*task.input_steps(longest), pad],
        postprocessing=task.answer_steps(),
        inputs_of=inputs_of,
    )


def _random_rows(lengths: np.ndarray, width: int, vocab_size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    ids = rng.integers(1, vocab_size, (len(lengths), width)) * (np.arange(width) < lengths[:, None])
    return {"ids": ids.astype(np.int32), "lengths": lengths.astype(np.int32)}


def _reads_padding(network: nn.Cell, padded_lengths: Sequence[int], vocab_size: int) -> bool:
    """Tell whether more padding changes the trained network's outputs."""
    if len(padded_lengths) == 1:
        return False
    shortest, run = padded_lengths[0], Compiled(_OnIds(network).set_train(False), as_graph=False)
    rows = _random_rows(np.linspace(2, shortest, 8).round(), padded_lengths[-1], vocab_size, generator("padding"))
    few, many = (run(np.ascontiguousarray(ids), rows["lengths"]) for ids in (rows["ids"][:, :shortest], rows["ids"]))
    return not np.allclose(few, many, _ROUNDING, _ROUNDING)
