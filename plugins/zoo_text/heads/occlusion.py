"""The copies of a text that explain an answer. Each lacks about half of its words.

A sure model hardly misses any one word, since others say the same.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, compress, product

import numpy as np
import regex

from zoo_core import generator
from zoo_datasets import TextExample

Span = tuple[int, int]
_WORD = regex.compile(r"\p{Han}|(?:(?!\p{Han})\w|(?<=\w)['’](?=\w))+|\p{Extended_Pictographic}")
_MOST_WORDS, _FEWEST_COPIES, _COPIES_FOR_A_WORD = 256, 128, 4


def without_words(example: TextExample, most: int) -> tuple[list[str], np.ndarray, list[TextExample]]:
    """The first different words, which of them each copy lacks, and the copies. A `most` of 0 is no limit."""
    found, names = list(map(_words_of, example.texts)), dict[str, str]()
    for text, words in zip(example.texts, found, strict=True):
        for word, spans in words.items():
            names.setdefault(word, text[slice(*spans[0])])
    chosen, copies = list(names)[: min(most or _MOST_WORDS, _MOST_WORDS)], []
    lacking = _masks(len(chosen))
    for mask in lacking:
        gone = (chain.from_iterable(words[word] for word in compress(chosen, mask)) for words in found)
        text, *second = map(_without, example.texts, gone)
        copies.append(replace(example, text=text, second=second[0] if second else None))
    return [names[word] for word in chosen], lacking, copies


def _words_of(text: str) -> dict[str, list[Span]]:
    """Where each word stands, by its case-folded form. In Chinese, each character is a word."""
    spans = defaultdict(list)
    for found in _WORD.finditer(text):
        spans[found[0].casefold()].append(found.span())
    return spans


def _masks(words: int) -> np.ndarray:
    """All there are, or random ones with their opposites, which keep what two words do together out of any third."""
    if 2**words <= _FEWEST_COPIES:
        return np.array(list(product((False, True), repeat=words))[1:], bool)
    half = generator("occlusion", words).random((max(_COPIES_FOR_A_WORD * words, _FEWEST_COPIES) // 2, words)) < 0.5
    return np.concatenate([half, ~half])


def _without(text: str, spans: Iterable[Span]) -> str:
    """A space before a word goes with it, since some tokenizers make a token of a second one."""
    ends = [0, *chain.from_iterable(sorted(spans)), len(text)]
    pieces = (text[start:end].removesuffix(" ") for start, end in zip(ends[::2], ends[1::2], strict=True))
    return "".join(pieces).lstrip(" ")
