"""The words that the softmax predicts. Inputs are spelled, so only targets can be unknown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from zoo_core import UserError, text_files

FILE = "vocab.txt"
START, END, UNKNOWN = MARKERS = "<S>", "</S>", "<UNK>"
REMEDY = (
    "Its perplexity means little. Put spaces between its tokens, and train with a vocabulary of them: "
    "recipe.vocab, or a lower recipe.min_count and a larger model.vocab_size."
)


class Vocabulary:
    """A word on each line, the most frequent first: the sampled softmax draws early words more often."""

    def __init__(self, file: Path) -> None:
        self.words = []
        for number, line in enumerate(text_files.read_lines(file), 1):
            if (word := line.strip()) not in ("", "!!!MAXTERMID"):
                self.words.append(word)
            if " " in word or "\t" in word:  # no token has one, so the word would be unknown throughout
                raise UserError(f"{file}, line {number}: '{word}' is not one word. Leave out any counts or ids.")
        self._ids = {word: number for number, word in enumerate(self.words)}
        if absent := [marker for marker in MARKERS if marker not in self._ids]:
            raise UserError(f"{file} lacks {absent[0]}. Put {', '.join(MARKERS)} on its first three lines.")

    def targets(self, words: Sequence[str]) -> np.ndarray:
        """(2, words + 1): what follows each input, forward and backward."""
        ids = [self._ids.get(word, self.unknown) for word in words]
        return np.array([[*ids, self._ids[END]], [*ids[::-1], self._ids[START]]], np.int32)

    @property
    def unknown(self) -> int:
        return self._ids[UNKNOWN]


def learn(sentences: Iterable[Sequence[str]], min_count: int, most: int) -> list[str]:
    counts = Counter(word for sentence in sentences for word in sentence)
    words = [w for w, count in counts.items() if count >= min_count and w not in (*MARKERS, "<unk>", "!!!MAXTERMID")]
    return [*MARKERS, *sorted(words, key=lambda word: (-counts[word], word))][: max(most, len(MARKERS))]


def store(words: Iterable[str], folder: Path) -> None:
    (folder / FILE).write_text("".join(f"{word}\n" for word in words), encoding="utf-8")
