"""Words as the ids of their bytes, the way bilm-tf spells them. Shapes: U words of C characters."""

from collections.abc import Sequence

import numpy as np

__all__ = ["SENTENCE_END", "SENTENCE_START", "spell", "spell_sentences", "word_of"]

SENTENCE_START, SENTENCE_END = b"\xfe", b"\xff"
"""The markers as words. No UTF-8 text holds these bytes."""
CHARACTERS = 261
_MARKER_IDS = {SENTENCE_START: [256], SENTENCE_END: [257]}
_WORD_START, _WORD_END, _PADDING = 258, 259, 260


def spell(words: Sequence[bytes], slots: int) -> np.ndarray:
    """(U, slots) ids. A word keeps as many bytes as fit between its two markers."""
    ids = np.full((len(words), slots), _PADDING, np.int32)
    for row, word in zip(ids, words, strict=True):
        spelled = [_WORD_START, *_MARKER_IDS.get(word, word[: slots - 2]), _WORD_END]
        row[: len(spelled)] = spelled
    return ids


def word_of(ids: np.ndarray) -> bytes:
    """Reverses `spell`. Raises ValueError for ids that it cannot have made."""
    listed = ids.tolist()
    if listed[0] != _WORD_START:
        raise ValueError
    inner = listed[1 : listed.index(_WORD_END)]
    return next((word for word, marker in _MARKER_IDS.items() if marker == inner), None) or bytes(inner)


def spell_sentences(sentences: Sequence[Sequence[bytes]], steps: int, slots: int) -> np.ndarray:
    """(B, T, C) as AllenNLP has them: each id plus 1, and 0 where there is no word."""
    ids = np.zeros((len(sentences), steps, slots), np.int32)
    for sentence, words in zip(ids, sentences, strict=True):
        sentence[: len(words)] = spell(words, slots) + 1
    return ids
