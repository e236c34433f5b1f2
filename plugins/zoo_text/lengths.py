"""How many tokens a new run reads at once, and for how many epochs, as its training texts need."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from zoo_core import Setup, Splits, evenly_spaced, say
from zoo_text.task import model_of
from zoo_text.tokenizer.tokenizer import Tokenizer

_USUAL, _STEP, _SHARE, _SAMPLE = 128, 32, 0.99, 2000
_LONGEST = 1024  # attention grows with the square of the length, so more is left for the user to choose
_TOKENS_AT_ONCE = 32 * _USUAL
FEWEST_UPDATES = 200
_SMALLEST_BATCH, _MOST_EPOCHS, _ROWS_TO_CHOOSE = 8, 40, 100


def lengthen_for_few_rows(setup: Setup, data: Splits, updates: int = FEWEST_UPDATES) -> None:
    """Proposes smaller batches and more epochs if a run would make fewer `updates`, unless its length was chosen."""
    train, preset = setup.config.train, setup.config.recipe.presets.get(setup.config.preset, {})
    if not train.epochs or any(setup.given(key) or key in preset for key in ("train.epochs", "train.steps")):
        return
    enough = updates * train.global_batch // train.epochs
    if (rows := max(sum(1 for _ in islice(data.train, enough)), 1)) >= enough:
        return
    reason = f"the {rows:,} training rows"
    setup.prefer({"train.batch_size": min(train.batch_size, max(rows // 16, _SMALLEST_BATCH))}, reason)
    batch = setup.config.train.global_batch
    epochs = min(max(math.ceil(updates * batch / rows), train.epochs), _MOST_EPOCHS)
    if epochs > train.epochs:
        # A few scored rows would pick a checkpoint by luck.
        many = bool(data.scored) and sum(1 for _ in islice(data.scored[0], _ROWS_TO_CHOOSE)) == _ROWS_TO_CHOOSE
        every = math.ceil(epochs * rows / batch / 4) if many and train.eval_every is None else 0
        setup.prefer({"train.epochs": epochs, "train.eval_every": every}, reason)
        say(f"{rows:,} rows are few, so this run takes {epochs} epochs. --epochs sets another length.")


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
    lengths = count_tokens(evenly_spaced(data.train, _SAMPLE), Tokenizer.load(setup.assets), longest, joined=joined)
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


def count_tokens(examples: Sequence[Any], tokenizer: Tokenizer, limit: int, *, joined: bool = True) -> np.ndarray:
    """The length of each example with its markers. Above `limit`, it may be too low."""
    return np.array([_tokens(example, tokenizer, limit, joined) for example in examples] or [0])


def _tokens(example: Any, tokenizer: Tokenizer, limit: int, joined: bool) -> int:
    if example.tokens is not None:
        return len(example.tokens.ids)
    texts = [*example.texts, *example.choices]
    counts = [len(found.ids) for found in tokenizer.split(texts, limit, [example.where] * len(texts))]
    if not joined:
        return max(counts) + tokenizer.markers(pair=False)
    of_texts, choices = counts[: len(example.texts)], counts[len(example.texts) :]
    return sum(of_texts) + max(choices, default=0) + tokenizer.markers(pair=len(counts) > 1)
