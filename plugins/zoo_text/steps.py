"""How texts become a graph's inputs, and its outputs an answer, as an export's description states it.

Each step restates code of this package in words. scripts/predict_from_export.py follows the words, and the tests hold
it to `predict`.
"""

from collections.abc import Sequence
from typing import Any

from zoo_core import Labels, export_steps
from zoo_datasets import spans_of_tags
from zoo_text.tokenizer.tokenizer import Tokenizer

Step = dict[str, Any]
step = export_steps.step

_WINDOWS = (
    "A window of N tokens begins at the first token. The stride is N less `overlap` times N rounded down, and at least "
    "1. Each further window begins a stride after the last, until one reaches the end, or there are `most` of them (0 "
    "is no limit)."
)
_AT_WORDS = "If words begin in the second half of a stride, its end included, the window begins at the last of them."
_WORDS = {
    "tokenizer": "A word is the tokens with one word id.",
    "characters": (
        "Strip each token's characters of white space at their start, and pass over those that leave none. A token "
        "goes on with the word before it if they overlap, or if they touch and neither character at the joint is "
        "punctuation, a symbol or a CJK ideograph."
    ),
}


def tokenize(tokenizer: Tokenizer) -> Step:
    rule = (
        "Tokenise each text of the input with Hugging Face's `tokenizers`, without special tokens, and with "
        "`encode_special_tokens` set to `split_special_tokens`. `file` is the tokenizer, unless there is a `pipeline`: "
        "then that is, with the lines of `file` as its model's vocabulary."
    )
    return step("tokenize", rule, **tokenizer.description)


def each_text() -> Step:
    return step("each_text", "Each text is a sequence of its own.")


def choice_texts(gap: str, mask_token: str) -> Step:
    rule = (
        "The input has a `question`, its `choices`, and perhaps a `context`. The first text is the context, or without "
        "one the question. Each choice is a further text, which with a context follows the question and a space, and "
        "is stripped of white space. In all of them, `mask_token` replaces `gap`."
    )
    return step("choice_texts", rule, gap=gap, mask_token=mask_token)


def each_choice() -> Step:
    return step("each_choice", "The first text makes a pair with each of the others, and each pair is a sequence.")


def text_windows(tokenizer: Tokenizer, length: int, overlap: float = 0.0, most: int = 1) -> Step:
    rule = (
        "A text or a pair is one sequence if `most` is 1, or if it fits into `room` (`room_for_pair`) tokens. "
        "Otherwise each window over the text is a sequence. Of a pair, the shorter text (the first, if they are equal) "
        f"is cut to half of the room, rounded down, and windows over the other fill the rest. {_WINDOWS}"
    )
    return step("text_windows", rule, **_rooms(tokenizer, length), overlap=overlap, most=most)


def word_windows(tokenizer: Tokenizer, length: int, overlap: float, most: int) -> Step:
    words = "tokenizer" if tokenizer.has_berts_words else "characters"
    rule = (
        f"Each window of `room` tokens is a sequence. {_WINDOWS} {_AT_WORDS} {_WORDS[words]} It stands at its first "
        "token. From the middle of two windows' overlap on, rounded down, words belong to the later one."
    )
    return step("word_windows", rule, room=_rooms(tokenizer, length)["room"], overlap=overlap, most=most, words=words)


def context_windows(tokenizer: Tokenizer, length: int, overlap: float, most: int) -> Step:
    rule = (
        "The question is cut to half of `room_for_pair`, rounded down. It makes a pair with each window over the "
        f"context that fills the rest, and each pair is a sequence. {_WINDOWS} {_AT_WORDS} {_WORDS['tokenizer']}"
    )
    room = _rooms(tokenizer, length)["room_for_pair"]
    return step("context_windows", rule, room_for_pair=room, overlap=overlap, most=most)


def lay_out(tokenizer: Tokenizer, length: int) -> Step:
    rule = (
        "Each sequence is a row of input_ids: the ids `before`, the first text, for a pair the ids `between` and the "
        "second text, and the ids `after`. A lone text is cut to `room`. Of a pair, the first text keeps what the "
        "second leaves of `room_for_pair`, or half of that rounded up if that is more, and the second gets the rest. "
        "token_type_ids is `second_type` from the second text on, and 0 before. attention_mask is 1. Pad all three "
        "with 0 at the end, to the graph's length if that is fixed."
    )
    between = [tokenizer.sep] * (tokenizer.markers(pair=True) - tokenizer.markers(pair=False))
    markers = {"before": [tokenizer.cls], "between": between, "after": [tokenizer.sep]}
    return step("lay_out", rule, **markers, second_type=int(tokenizer.has_segments), **_rooms(tokenizer, length))


def _rooms(tokenizer: Tokenizer, length: int) -> dict[str, int]:
    return {"room": length - tokenizer.markers(pair=False), "room_for_pair": length - tokenizer.markers(pair=True)}


def labels_above(labels: Labels, thresholds: Sequence[float]) -> Step:
    rule = "The prediction lists the `labels` whose probability is above its threshold, and not just equal to it."
    return step("labels_above", rule, labels=list(labels.values), names=list(labels.names), thresholds=list(thresholds))


def best_choice() -> Step:
    rule = "The softmax over the sequences gives each choice's probability. The prediction is the first of the best."
    return step("best_choice", rule)


def entities(labels: Labels) -> Step:
    rule = (
        "Each word gets the one of the `tags` that has the highest logit at its first token. A tag is a place and a "
        "type. I, M, E and L go on with an entity of their type that a B, I or M at the word before left open. Any "
        "other tag but O begins an entity. Its score is the mean of the softmax of its words' tags. Offsets count code "
        "points."
    )
    spans = [spans_of_tags([tag], [(0, 1)]) for tag in labels.names]
    tags = [
        [("I" if found[0].label == tag else tag[0]), found[0].label] if found else ["O", ""]
        for tag, found in zip(labels.names, spans, strict=True)
    ]
    return step("entities", rule, tags=tags)


def span(longest: int, *, may_abstain: bool) -> Step:
    rule = (
        "Among the context's tokens that have characters, in any window, the answer is the span of at most `longest` "
        "tokens with the highest sum of its first token's start logit and its last token's end logit, stripped of "
        "white space. Its score is the product of those two after a softmax over the window's real tokens. The empty "
        "answer is scored likewise at the first token of the window where that sum is lowest, and is given if there "
        "is no span, or with `may_abstain` if its sum is higher. Offsets count code points."
    )
    return step("span", rule, longest=longest, may_abstain=may_abstain)
