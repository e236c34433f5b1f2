"""How many tokens a new run reads at once, as its training texts need."""

import math
from typing import Any

import numpy as np

from zoo_core import Setup, Splits, evenly_spaced, say
from zoo_text.task import model_of
from zoo_text.tokenizer.tokenizer import Tokenizer

_USUAL, _STEP, _SHARE, _SAMPLE = 128, 32, 0.99, 2000
_LONGEST = 1024  # attention grows with the square of the length, so more is left for the user to choose
_TOKENS_AT_ONCE = 32 * _USUAL


def lengthen_for_long_texts(setup: Setup, data: Splits, *, joined: bool = True, most: int | None = None) -> None:
    """Raise `data.max_length` until nearly all training rows fit, within the model's positions and `most`.

    It is never lowered: batches hold no padding, so room costs short texts nothing, and later texts may be longer. A
    length below the usual one is somebody's choice. `joined` says that the texts of a row make one sequence.
    """
    length, longest = (
        setup.config.value("data.max_length"),
        min(filter(None, (model_of(setup).longest, most, _LONGEST))),
    )
    if setup.given("data.max_length") or not _USUAL <= length < longest:
        return
    tokenizer = Tokenizer.load(setup.assets)
    sample = evenly_spaced(data.train, _SAMPLE)
    lengths = np.array([_tokens(example, tokenizer, longest, joined) for example in sample] or [0])
    needed = min(math.ceil(np.quantile(lengths, _SHARE, method="higher") / _STEP) * _STEP, longest)
    if needed <= length:
        return
    setup.prefer({"data.max_length": needed}, "the lengths of the training texts")
    say(
        f"{np.mean(lengths > length):.0%} of the training rows have more than {length} tokens, so this run reads up to "
        f"{needed}. --set data.max_length={length} is quicker, and cuts them."
    )
    if joined:  # otherwise the rows of a micro-batch are each other's negatives
        _bound_memory(setup, float(np.minimum(lengths, needed).mean()))


def _bound_memory(setup: Setup, mean_length: float) -> None:
    """Splits an update into micro-batches that hold no more tokens than those of short texts can."""
    size, parts = setup.config.train.batch_size, setup.config.train.accumulate
    if any(setup.given(f"train.{name}") for name in ("batch_size", "batch_tokens", "accumulate")):
        return
    fitting = [rows for rows in range(1, size + 1) if size % rows == 0 and rows * mean_length <= _TOKENS_AT_ONCE]
    if fitting[-1] < size:
        split = {"train.batch_size": fitting[-1], "train.accumulate": parts * size // fitting[-1]}
        setup.prefer(split, "the lengths of the training texts")


def _tokens(example: Any, tokenizer: Tokenizer, limit: int, joined: bool) -> int:
    if example.tokens is not None:
        return len(example.tokens.ids)
    texts = [*example.texts, *example.choices]
    counts = [len(found.ids) for found in tokenizer.split(texts, limit, [example.where] * len(texts))]
    if not joined:
        return max(counts) + tokenizer.markers(pair=False)
    own, choices = counts[: len(example.texts)], counts[len(example.texts) :]
    return sum(own) + max(choices, default=0) + tokenizer.markers(pair=len(counts) > 1)
