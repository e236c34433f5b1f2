"""Unlabelled text as pairs of segments, for pretraining and for general distillation."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from zoo_bert.base import max_length_of, sizes_of
from zoo_bert.encoded import checked_ids, describe_cuts
from zoo_bert.exporting import padded_graph
from zoo_bert.wordpiece import WordPiece
from zoo_core import Graph, Rows, Setup, Task, UserError, generator
from zoo_datasets.plain_text import Passage

_SHORT_SHARE = 0.1
_TRIES_FOR_ANOTHER_PASSAGE = 10


class PassageTask(Task):
    """Rows have `ids` and `segments`. Those made from text to train or score on also have `passage`."""

    def __init__(self, setup: Setup) -> None:
        self.sizes, self.max_length = sizes_of(setup), max_length_of(setup)
        self.tokenizer = WordPiece.load(setup.assets)

    def encode(self, examples: Sequence[Passage], *, labels: bool) -> dict[str, Any]:
        pieces = iter(self.tokenizer.split([text for example in examples for text in example.texts]))
        sequences, cut, passages = [], [], []
        for example in examples:
            sentences = [next(pieces).ids for _ in example.texts]
            if example.tokens is not None:
                sequences.append(
                    checked_ids(example.tokens, example.where, self.tokenizer, self.sizes, self.max_length)
                )
                cut.append(len(example.tokens.ids) > self.max_length)
            elif not labels:
                sequences.append(self._typed(sentences[0]))
                cut.append(len(sentences[0]) + 2 > self.max_length)
            else:
                dice = generator("pairs", *example.texts)
                name = dice.integers(2**63)
                for first, second in pairs_of(sentences, self.max_length - 3, dice):
                    sequences.append(self.tokenizer.join(first, second, self.max_length))
                    cut.append(False)
                    passages.append(name)
        if passages and len(passages) != len(sequences):
            raise UserError("The data mixes text and records. Give one or the other.")
        return {
            "ids": [ids for ids, _ in sequences],
            "segments": [segments for _, segments in sequences],
            "length": np.array([len(ids) for ids, _ in sequences], np.int32),
            "cut": np.array(cut, bool),
        } | ({"passage": np.array(passages)} if passages else {})

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        return padded_graph(self.network, self.sizes, length or self.max_length)

    def describe(self, rows: Rows) -> Sequence[str]:
        return describe_cuts(rows, self.max_length)

    def _typed(self, ids: list[int]) -> tuple[np.ndarray, np.ndarray]:
        if self.tokenizer.sep not in ids:
            return self.tokenizer.join(ids, None, self.max_length)
        separator = ids.index(self.tokenizer.sep)
        return self.tokenizer.join(ids[:separator], ids[separator + 1 :], self.max_length)


def pairs_of(
    sentences: Sequence[Sequence[int]], room: int, dice: np.random.Generator
) -> Iterator[tuple[list[int], list[int]]]:
    """Cuts a passage into stretches of `room` tokens, a tenth of them shorter, and each at the start of a sentence."""
    tokens = list(chain.from_iterable(sentences))
    starts = np.array(list(accumulate(map(len, sentences))))
    begin = 0
    while begin < len(tokens):
        end = min(begin + (int(dice.integers(2, room + 1)) if dice.random() < _SHORT_SHARE else room), len(tokens))
        inside = starts[(starts > begin) & (starts < end)]
        split = int(dice.choice(inside)) if len(inside) else int(dice.integers(begin + 1, max(end, begin + 2)))
        yield tokens[begin:split], tokens[split:end]
        begin = end


def with_random_second(rows: Rows, row: int, dice: np.random.Generator) -> np.ndarray | None:
    """The row's ids with text from another passage as the second segment, or None if there is none.

    It is as long as the true one, so that the length gives nothing away and the batch keeps its shape.
    """
    ids = rows["ids"][row].copy()
    second = np.flatnonzero(rows["segments"][row])[:-1]
    for other in dice.integers(len(rows), size=_TRIES_FOR_ANOTHER_PASSAGE) if len(second) else ():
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
    """False at [CLS] and at each [SEP]."""
    inside = np.ones(len(segments), bool)
    inside[[0, int((segments == 0).sum()) - 1, -1]] = False
    return inside
