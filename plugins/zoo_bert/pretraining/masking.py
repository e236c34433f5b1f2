"""Chooses the tokens that pretraining hides."""

from dataclasses import dataclass

import numpy as np

from zoo_bert.wordpiece import WordPiece


@dataclass(frozen=True)
class Masker:
    tokenizer: WordPiece
    share: float
    most: int
    whole_words: bool

    def count(self, lengths: np.ndarray) -> np.ndarray:
        """The most tokens that are chosen in sequences of these lengths."""
        return np.clip(np.round(lengths * self.share), 1, self.most).astype(np.int32)

    def __call__(
        self, ids: np.ndarray, is_text: np.ndarray, dice: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids to show, and the chosen positions: 80% become [MASK], 10% a random token, and 10% stay."""
        places, wanted = np.flatnonzero(is_text), int(self.count(np.array(len(ids))))
        if self.whole_words:
            begins = ~self.tokenizer.continues[ids[places]] | (np.diff(places, prepend=-1) > 1)
            words = np.split(places, np.flatnonzero(begins)[1:])
            chosen: list[int] = []
            for word in dice.permutation(len(words)):
                if len(chosen) + len(words[word]) <= wanted:
                    chosen.extend(words[word])
        else:
            chosen = dice.permutation(places)[:wanted].tolist()
        positions = np.array(sorted(chosen), np.int32)
        luck, others = dice.random(len(positions)), dice.integers(len(self.tokenizer.tokens), size=len(positions))
        shown = ids.copy()
        shown[positions] = np.where(luck < 0.8, self.tokenizer.mask, np.where(luck < 0.9, others, ids[positions]))
        return shown, positions
