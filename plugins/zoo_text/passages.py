"""Unlabelled text as pairs of segments, for pretraining and for general distillation."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from zoo_core import UserError, generator
from zoo_datasets import Passage
from zoo_text import steps
from zoo_text.task import Joined, TextTask, sequence_columns

_SHORT_SHARE = 0.1


class PassageTask(TextTask):
    """The base of a task on unlabelled text, such as pretraining. It cuts passages into sequences.

    Its rows have the columns `ids` and `segments`. Rows that are made from text to train or score on also have
    `passage`, a number that is the same for all rows of one passage.
    """

    in_pairs = True
    """Whether each sequence is laid out as two texts."""

    reads_pairs = True
    """Whether a [SEP] in a text to predict on begins a second text."""

    def encode(self, examples: Sequence[Passage], *, labels: bool) -> dict[str, Any]:
        parts = [example.texts if labels else self._typed(example) for example in examples]
        sequences: list[Joined] = []
        cut, passages = [], []
        split = self.token_ids(examples, parts, None if labels else self.max_length)
        for example, texts in zip(examples, split, strict=True):
            before = len(sequences)
            if example.tokens is not None:
                sequences.append(self._checked_record(example.tokens, example.where))
                cut.append(len(example.tokens.ids) > self.max_length)
            elif not labels:
                sequences.append(self.tokenizer.join(texts[0], texts[1] if texts[1:] else None, self.max_length))
                cut.append(sum(map(len, texts)) + self.tokenizer.markers(pair=len(texts) > 1) > self.max_length)
            else:
                rng = generator("pairs", *example.texts)
                name = rng.integers(2**63)
                room = max(self.max_length - self.tokenizer.markers(pair=self.in_pairs), 2)
                for first, second in pairs_of(texts, room, rng):
                    one, other = (first, second) if self.in_pairs else (first + second, None)
                    sequences.append(self.tokenizer.join(one, other, self.max_length))
                    cut.append(False)
                    passages.append(name)
            self._check_positions(sequences[before:], example.where)
        if passages and len(passages) != len(sequences):
            raise UserError("The data mixes text and records. Give one or the other.")
        return sequence_columns(sequences, cut) | ({"passage": np.array(passages)} if passages else {})

    def input_steps(self, length: int) -> list[steps.Step]:
        return steps.from_whole_texts(self.tokenizer, length)

    def _typed(self, example: Passage) -> Sequence[str]:
        return example.texts[0].split("[SEP]", 1) if example.texts and self.reads_pairs else example.texts


def pairs_of(
    sentences: Sequence[Sequence[int]], room: int, rng: np.random.Generator
) -> Iterator[tuple[list[int], list[int]]]:
    """Cut a passage into runs of `room` tokens, a tenth of them shorter, and split each at the start of a sentence."""
    tokens = list(chain.from_iterable(sentences))
    starts = np.array(list(accumulate(map(len, sentences))))
    begin = 0
    while begin < len(tokens):
        end = min(begin + (int(rng.integers(2, room + 1)) if rng.random() < _SHORT_SHARE else room), len(tokens))
        inside = starts[np.searchsorted(starts, begin, side="right") : np.searchsorted(starts, end)]
        split = int(rng.choice(inside)) if len(inside) else int(rng.integers(begin + 1, max(end, begin + 2)))
        yield tokens[begin:split], tokens[split:end]
        begin = end
