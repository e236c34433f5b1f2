"""Refuses training data that would make a wrong model: answers that it has no room for, or no tokens for."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from zoo_core import Setup, UserError, a_few, evenly_spaced, warn
from zoo_datasets import Conversation, refuse_unknown, unknown_share
from zoo_generation.prompts import Prompts
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer

OTHER_MODEL = "Use a model that has tokens for any text: the recipe chat, or --init-from facebook/bart-base."
_ROWS_FOR_UNKNOWN, _CHARACTERS_FOR_UNKNOWN = 1000, 1000


def check_training_data(setup: Setup, examples: Iterable[Conversation], tokenizer: GenerativeTokenizer) -> None:
    """Scored rows need no check, since an answer is compared with the whole of its reference."""
    if setup.config.value("data.text"):
        return
    _check_spelling(setup, examples, tokenizer)
    _check_inputs(setup, examples, tokenizer)
    if not setup.config.value("recipe.cut_answers"):
        _check_lengths(setup, examples, tokenizer)


def _check_spelling(setup: Setup, examples: Iterable[Conversation], tokenizer: GenerativeTokenizer) -> None:
    characters, rows, lossy, first = Counter[str](), 0, 0, ""
    for example in examples:
        rows += 1
        if lost := tokenizer.unspellable(example.answer or ""):
            characters.update(lost)
            lossy, first = lossy + 1, first or example.where
    if not lossy:
        return
    listed = a_few((repr(character) for character, _ in characters.most_common()), 8)
    fault = (
        f"{lossy:,} of {rows:,} training answers have characters that this model has no token for, so it could never "
        f"write them: {listed}. The first is in {first}."
    )
    if lossy > setup.config.value("recipe.max_unspellable") * rows:
        raise UserError(f"{fault} {OTHER_MODEL} To train without them, add --set recipe.max_unspellable=1.")
    warn(fault)


def _check_inputs(setup: Setup, examples: Iterable[Conversation], tokenizer: GenerativeTokenizer) -> None:
    if tokenizer.unknown is None:
        return
    texts = (turn.content for example in evenly_spaced(examples, _ROWS_FOR_UNKNOWN) for turn in example.turns)
    ids = np.array([number for text in texts for number in tokenizer.encode(text[:_CHARACTERS_FOR_UNKNOWN])])
    refuse_unknown(setup, unknown_share(ids, tokenizer.unknown), "<unk>", OTHER_MODEL, is_learned=False)


def _check_lengths(setup: Setup, examples: Iterable[Conversation], tokenizer: GenerativeTokenizer) -> None:
    """One message tells of all such rows, and of a length at which every one of them fits."""
    prompts = wider = Prompts.of(setup, tokenizer)
    positions, count, first, all_fit = setup.config.value("model.positions"), 0, "", True
    for example in examples:
        if not prompts.cuts_answer(example):
            continue
        count, first = count + 1, first or example.where
        while all_fit and wider.cuts_answer(example):
            all_fit = wider.max_length < positions
            wider = Prompts.of(setup, tokenizer, min(2 * wider.max_length, positions))
    if not count:
        return
    rows = "that row" if count == 1 else "those rows"
    others = "" if count == 1 else f", and so are {count - 1:,} more"
    longer = f"Add --set data.max_length={wider.max_length}, or shorten"
    if not all_fit:
        longer = f"The model takes at most {positions:,} tokens, so shorten"
    raise UserError(
        f"{first}: the answer is too long for data.max_length={prompts.max_length}{others}. {longer} or remove {rows}. "
        "To learn only the start of such an answer, add --set recipe.cut_answers=true."
    )
