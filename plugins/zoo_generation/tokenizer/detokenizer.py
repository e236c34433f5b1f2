"""Turns an answer's tokens into text while it is being written."""

import re
from collections.abc import Sequence

from zoo_generation.tokenizer.vocabulary import Vocabulary

# What transformers' clean_up_tokenization_spaces replaces, in its order. Each loses its spaces.
_LOOSE = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_MAY_BECOME_LOOSE = re.compile(r"(?: [^ ]{0,2})+\Z")


class Detokenizer:
    """Gives out text once no later token can change it, so it never ends inside a character.

    `opening` is dropped from the start of the text. `context` is tokens that come before it.
    """

    def __init__(self, vocabulary: Vocabulary, *, tidies: bool, opening: str = "", context: Sequence[int] = ()) -> None:
        self._vocabulary, self._tidies, self._opening = vocabulary, tidies, opening
        self._special = set(vocabulary.special.values())
        # A token's text depends on whether it is the first, so the last tokens that were read are decoded again.
        self._context, self._unread = list(context), list[int]()
        self._held, self._has_begun = "", False

    def push(self, number: int) -> str:
        """Adds a token, and returns the text that has become final."""
        if not self._is_text(number):
            return ""
        self._unread.append(int(number))
        if self._vocabulary.is_byte(number):  # one bad byte would spoil all the bytes in a row
            return ""
        text = self._unread_text()
        if text.endswith("\ufffd"):  # it may be the start of a character
            return ""
        self._context, self._unread = self._unread, []
        return self._release(text, is_last=False)

    def flush(self, ids: Sequence[int] = ()) -> str:
        """Ends the answer, after any further tokens, and returns the rest of its text."""
        self._unread += [int(number) for number in ids if self._is_text(number)]
        text, self._unread = self._unread_text(), []
        return self._release(text, is_last=True)

    def _is_text(self, number: int) -> bool:
        """A word table may have more rows than there are tokens."""
        return 0 <= number < self._vocabulary.size and number not in self._special

    def _unread_text(self) -> str:
        known = len(self._vocabulary.text(self._context)) if self._context else 0
        return self._vocabulary.text(self._context + self._unread)[known:]

    def _release(self, text: str, *, is_last: bool) -> str:
        text = self._held + text
        if not self._has_begun:
            text = text.lstrip() if self._vocabulary.strips else text
            if not is_last and self._opening.startswith(text):
                self._held = text
                return ""
            text, self._has_begun = text.removeprefix(self._opening), True
        final = text.rstrip() if self._vocabulary.strips else text
        if self._tidies and not is_last:
            final = _MAY_BECOME_LOOSE.sub("", final)
        self._held = "" if is_last else text[len(final) :]
        if self._tidies:
            for loose in _LOOSE:
                final = final.replace(loose, loose.strip())
        return final
