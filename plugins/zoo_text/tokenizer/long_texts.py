"""Tokenises as much of a long text as is wanted, with the result that tokenising all of it would give.

`tokenizers` takes about 100 bytes for each character that it is shown, so it is shown a window at a time.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import cast

import numpy as np
import tokenizers
from tokenizers import Encoding, models, normalizers, pre_tokenizers

from zoo_core import UserError

WINDOW, _LARGEST_WINDOW = 2**16, 2**20
_CHARACTERS_FOR_A_TOKEN = 8
_KEPT = 200
_LETTER = r"[^\W_\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"  # BERT makes a word of each Chinese character
_RUN = re.compile("|".join(rf"(?<!{kind}){kind}{{{3 * _KEPT},}}" for kind in (_LETTER, r"[ \t\r\n]")))


def words_of(encoding: Encoding, count: int | None = None) -> np.ndarray:
    """Give each word in the first `count` tokens as its first token, and the start and the end of its characters."""
    words: dict[int | None, list[int]] = {}
    for token, (word, (start, end)) in enumerate(zip(encoding.word_ids[:count], encoding.offsets, strict=False)):
        words.setdefault(word, [token, start, end])[2] = end
    return np.array(list(words.values()), np.int32).reshape(-1, 3)


def offsets_of(encoding: Encoding) -> np.ndarray:
    return np.array(encoding.offsets, np.int32).reshape(-1, 2)


class LongTexts:
    """Tokenises a long text a window at a time, so that memory does not grow with the text."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self._backend, model, normalizer = backend, backend.model, backend.normalizer
        added = [token.content for token in backend.get_added_tokens_decoder().values()]
        if normalizer:
            added += [normalizer.normalize_str(token) for token in added]
        # So many words at the end of a window may be a part of something longer: a word or an added token.
        self._margin = 1 + max(map(len, added), default=0)
        has_berts_words = isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        self._is_berts = has_berts_words and isinstance(normalizer, normalizers.BertNormalizer)
        self._ignores_runs = (
            self._is_berts
            and isinstance(model, models.WordPiece)
            and model.max_input_chars_per_word + self._margin < _KEPT
            and not any(token.isalnum() or token.isspace() for token in added)
        )

    def first_window(self, limit: int | None) -> int:
        """Give the size of the first window, in characters."""
        return WINDOW if limit is None else min(_CHARACTERS_FOR_A_TOKEN * (limit + self._margin), _LARGEST_WINDOW)

    def start(self, text: str, limit: int, where: str) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The ids, words and offsets of a start that has at least `limit` tokens and ends with a word, or of all."""
        text, places, removed = self._without_runs(text)
        encoding, count = self._window(text, 0, self.first_window(limit), limit, where)
        words, offsets = words_of(encoding, count), offsets_of(encoding)[:count]
        for characters in (words[:, 1:], offsets):
            characters += removed[np.searchsorted(places, characters, side="right")]
        return encoding.ids[:count], words, offsets

    def parts(self, text: str, where: str) -> Iterator[list[int]]:
        """Give all the ids, a window at a time."""
        text, begin = self._without_runs(text)[0], 0
        while True:
            encoding, count = self._window(text, begin, WINDOW, 1, where)
            yield encoding.ids[:count]
            if count is None:
                return
            begin += encoding.offsets[count - 1][1]

    def _window(self, text: str, begin: int, size: int, least: int, where: str) -> tuple[Encoding, int | None]:
        """Tokenise a window. Count the tokens, at least `least`, that no later text can change; None at the end."""
        while True:
            encoding = self._backend.encode(text[begin : begin + size], add_special_tokens=False)
            if begin + size >= len(text):
                return encoding, None
            words, offsets = cast(list[int], encoding.word_ids), encoding.offsets
            count = bisect_right(words, words[-1] - self._margin) if words else 0
            while count and not self._may_end(text, begin + offsets[count - 1][1], begin + offsets[count][0]):
                count = bisect_left(words, words[count - 1])
            if count >= least:
                return encoding, count
            if size >= _LARGEST_WINDOW:
                raise UserError(
                    f"{where}: the text goes on for {size:,} characters with hardly a break between words. "
                    "Shorten it, or remove that row."
                )
            size = min(4 * size, _LARGEST_WINDOW)

    def _may_end(self, text: str, end: int, next_start: int) -> bool:
        """One character may become several words, and other normalisers leave an accent out of a word's offsets."""
        return end <= next_start and (self._is_berts or text[end].isspace())

    def _without_runs(self, text: str) -> tuple[str, np.ndarray, np.ndarray]:
        """To BERT a long run of letters is one [UNK], and one of spaces is nothing, so the middle of each can go.

        Also gives the places of those cuts in the shorter text, and how much was removed before each and after all.
        """
        if len(text) <= WINDOW or not self._ignores_runs:
            return text, np.array([]), np.zeros(1, np.int32)
        kept, begin, places, removed = [], 0, [], [0]
        for run in _RUN.finditer(text):
            kept.append(text[begin : run.start() + _KEPT])
            places.append(run.start() + _KEPT - removed[-1])
            removed.append(removed[-1] + run.end() - run.start() - 2 * _KEPT)
            begin = run.end() - _KEPT
        return "".join([*kept, text[begin:]]), np.array(places), np.array(removed, np.int32)
