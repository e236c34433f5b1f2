"""Chooses the tokens that pretraining hides, and the second texts that it swaps."""

from dataclasses import dataclass

import numpy as np

from zoo_core import Rows
from zoo_text import Tokenizer

_TRIES_FOR_ANOTHER_PASSAGE = 10


@dataclass(frozen=True)
class Masker:
    tokenizer: Tokenizer
    share: float
    most: int
    whole_words: bool

    def count(self, lengths: np.ndarray) -> np.ndarray:
        """The most tokens that are chosen in sequences of these lengths."""
        return np.clip(np.round(lengths * self.share), 1, self.most).astype(np.int32)

    def __call__(self, ids: np.ndarray, is_text: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The ids to show, and the chosen positions: 80% become [MASK], 10% a random token, and 10% stay."""
        places, wanted = np.flatnonzero(is_text), int(self.count(np.array(len(ids))))
        if self.whole_words:
            begins = ~self.tokenizer.continues[ids[places]] | (np.diff(places, prepend=-1) > 1)
            words = np.split(places, np.flatnonzero(begins)[1:])
            chosen: list[int] = []
            for word in rng.permutation(len(words)):
                if len(chosen) + len(words[word]) <= wanted:
                    chosen.extend(words[word])
        else:
            chosen = rng.permutation(places)[:wanted].tolist()
        positions = np.array(sorted(chosen), np.int32)
        luck, others = rng.random(len(positions)), rng.integers(self.tokenizer.size, size=len(positions))
        shown = ids.copy()
        assert self.tokenizer.mask is not None
        shown[positions] = np.where(luck < 0.8, self.tokenizer.mask, np.where(luck < 0.9, others, ids[positions]))
        return shown, positions


def with_random_second(rows: Rows, row: int, rng: np.random.Generator) -> np.ndarray | None:
    """The row's ids with text from another passage as the second segment, or None if there is none.

    It is as long as the true one, so that the length gives nothing away and the batch keeps its shape.
    """
    ids = rows["ids"][row].copy()
    second = np.flatnonzero(rows["segments"][row])[:-1]
    if not len(second):
        return None
    for other in rng.integers(len(rows), size=_TRIES_FOR_ANOTHER_PASSAGE):
        if rows["passage"][other] != rows["passage"][row]:
            found = _text_of(rows, other)[int((rows["segments"][other] == 0).sum()) - 2 :]
            while len(found) < len(second):
                other = (other + 1) % len(rows)
                found = np.concatenate([found, _text_of(rows, other)])
            ids[second] = found[: len(second)]
            return ids
    return None


def _text_of(rows: Rows, row: int) -> np.ndarray:
    return rows["ids"][row][is_text(rows["segments"][row])]


def is_text(segments: np.ndarray) -> np.ndarray:
    """Mark all places but those of [CLS] and of each [SEP]."""
    inside = np.ones(len(segments), bool)
    inside[[0, int((segments == 0).sum()) - 1, -1]] = False
    return inside
