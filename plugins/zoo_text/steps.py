"""How texts become a graph's inputs, as an export's description states it. The heads add steps of their own.

Each step restates code of this package in words. scripts/predict_from_export.py follows the words, and the tests hold
it to `predict`.
"""

from typing import Any

from zoo_core import export_steps
from zoo_text.tokenizer.tokenizer import Tokenizer

Step = dict[str, Any]

WINDOWS = (
    "A window of N tokens begins at the first token. The stride is N less `overlap` times N rounded down, and at least "
    "1. Each further window begins a stride after the last, until one reaches the end, or there are `most` of them (0 "
    "is no limit)."
)
AT_WORDS = "If words begin in the second half of a stride, its end included, the window begins at the last of them."
WORDS = {
    "tokenizer": "A word is the tokens with one word id.",
    "characters": (
        "Strip each token's characters of white space at their start, and pass over those that leave none. A token "
        "goes on with the word before it if they overlap, or if they touch and neither character at the joint is "
        "punctuation, a symbol or a CJK ideograph."
    ),
}


def from_texts(tokenizer: Tokenizer, length: int, sequences: Step) -> list[Step]:
    """Give the steps from texts to rows of at most `length` tokens. `sequences` says which tokens make a row."""
    tokenize = (
        "Tokenise each text of the input with Hugging Face's `tokenizers`, without special tokens, and with "
        "`encode_special_tokens` set to `split_special_tokens`. `file` is the tokenizer, unless there is a `pipeline`: "
        "then that is, with the lines of `file` as its model's vocabulary."
    )
    lay_out = (
        "Each sequence is a row of input_ids: the ids `before`, the first text, for a pair the ids `between` and the "
        "second text, and the ids `after`. A lone text is cut to `room`. Of a pair, the first text keeps what the "
        "second leaves of `room_for_pair`, or half of that rounded up if that is more, and the second gets the rest. "
        "token_type_ids is `second_type` from the second text on, and 0 before. attention_mask is 1. Pad all three "
        "with 0 at the end, to the graph's length if that is fixed."
    )
    between = [tokenizer.sep] * (tokenizer.markers(pair=True) - tokenizer.markers(pair=False))
    markers = {"before": [tokenizer.cls], "between": between, "after": [tokenizer.sep]}
    layout = markers | {"second_type": int(tokenizer.has_segments)} | _rooms(tokenizer, length)
    return [
        export_steps.step("tokenize", tokenize, **tokenizer.description),
        sequences,
        export_steps.step("lay_out", lay_out, **layout),
    ]


def from_whole_texts(tokenizer: Tokenizer, length: int, overlap: float = 0.0, most: int = 1) -> list[Step]:
    """Give the steps for a task that reads a text or a pair, in at most `most` windows."""
    rule = (
        "A text or a pair is one sequence if `most` is 1, or if it fits into `room` (`room_for_pair`) tokens. "
        "Otherwise each window over the text is a sequence. Of a pair, the shorter text (the first, if they are equal) "
        f"is cut to half of the room, rounded down, and windows over the other fill the rest. {WINDOWS}"
    )
    sequences = export_steps.step("text_windows", rule, **_rooms(tokenizer, length), overlap=overlap, most=most)
    return from_texts(tokenizer, length, sequences)


def _rooms(tokenizer: Tokenizer, length: int) -> dict[str, int]:
    return {"room": length - tokenizer.markers(pair=False), "room_for_pair": length - tokenizer.markers(pair=True)}
