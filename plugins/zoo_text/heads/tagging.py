"""Finding entities. The first piece of each word carries its tag, as in BERT's paper."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from mindspore import nn

from zoo_core import Labels, Outcomes, Rows, Setup, Splits, UserError, export_steps, metrics, say
from zoo_datasets import Span, TextExample, spans_of_tags
from zoo_models import Criterion, CrossEntropy
from zoo_text import steps
from zoo_text.batches import Packed, windows
from zoo_text.heads.head import Head, Output, data_of
from zoo_text.tokenizer.tokenizer import Tokenised

_NOT_COUNTED = -1


class Entities(NamedTuple):
    spans: list[Span]
    scores: list[float]
    summed_loss: float


class Tagging(Head):
    """Each word is tagged in the window in which it is farthest from an end."""

    may_open_inputs = False
    kind: ClassVar[str] = "tagging"
    architecture = "ForTokenClassification"
    about_outputs = "Each token gets a logit for each label."
    per_token: ClassVar[bool] = True
    has_labels: ClassVar[bool] = True
    takes_options: ClassVar[tuple[str, ...]] = ("windows", "overlap", "calibrate")
    defaults: ClassVar[Mapping[str, Any]] = {"recipe.windows": 0}

    @classmethod
    def learn_labels(cls, setup: Setup, data: Splits) -> Labels:
        counts = Counter(span.label for example in data.whole_train for span in example.label)
        data_of(setup).refuse_similar(counts, data.train.origin)
        types = sorted(counts)
        if not types:
            raise UserError(f"{data.train.origin} marks no entities, so there is nothing to learn. Check the file.")
        say(f"{len(types)} entity types: {', '.join(types)}.")
        return Labels(["O", *(f"{place}-{name}" for name in types for place in "BI")])

    def build_network(self, setup: Setup) -> nn.Cell:
        self.several, self.metric_names = self.windows != 1, data_of(setup).known.metrics
        self._types = sorted({kind for place, kind in map(_place_and_type, self.labels.names) if place != "O"})
        return super().build_network(setup)

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        """The column `words` has three numbers for each word: its token in the row, and its span of characters."""
        if encoded := [example.where for example in examples if example.tokens]:
            raise UserError(f"{encoded[0]}: tagging needs the text, which records lack. Give spans or BIO columns.")
        room, places = self.max_length - 2, [example.where for example in examples]
        limit = self.max_length * self.windows or None
        sequences, cut, words = [], [], []
        split = self.tokenizer.split([example.text for example in examples], limit, places, words=True)
        for example, found in zip(examples, split, strict=True):
            table = self._words(example, found)
            spans = windows(len(found.ids), room, self.overlap, self.windows, table[:, 0])
            sequences.append([self.tokenizer.join(found.ids[a:b], None, self.max_length) for a, b in spans])
            cut.append(spans[-1, 1] < len(found.ids))
            table = table[table[:, 0] < spans[-1, 1]]
            window = np.searchsorted((spans[1:, 0] + spans[:-1, 1]) // 2, table[:, 0], side="right")
            lengths = spans[:, 1] - spans[:, 0] + 2
            table[:, 0] += (np.cumsum(lengths) - lengths + 1 - spans[:, 0])[window].astype(np.int32)
            words.append(table)
        columns = self.columns(examples, sequences, cut) | {"words": [table.ravel() for table in words]}
        if labels:
            columns["entities"] = [_numbered(example, self._types) for example in examples]
            columns["target"] = [self._tags(*each) for each in zip(examples, words, columns["length"], strict=True)]
        return columns

    def input_steps(self, length: int) -> list[steps.Step]:
        words = "tokenizer" if self.tokenizer.has_berts_words else "characters"
        rule = (
            f"Each window of `room` tokens is a sequence. {steps.WINDOWS} {steps.AT_WORDS} {steps.WORDS[words]} It "
            "stands at its first token. From the middle of two windows' overlap on, rounded down, words belong to the "
            "later one."
        )
        values = {"room": length - 2, "overlap": self.overlap, "most": self.windows, "words": words}
        return steps.from_texts(self.tokenizer, length, export_steps.step("word_windows", rule, **values))

    def _words(self, example: TextExample, found: Tokenised) -> np.ndarray:
        """Find the words, as the file gives them if it does. Words that begin in one token become one."""
        if example.words is None:
            return self.tokenizer.words_in(example.text, found)
        assert found.offsets is not None
        real = np.flatnonzero([bool(example.text[start:end].strip()) for start, end in found.offsets.tolist()])
        firsts = np.searchsorted(found.offsets[real, 1], [start for start, _ in example.words], side="right")
        words: dict[int, list[int]] = {}
        for first, (start, end) in zip(firsts.tolist(), example.words, strict=True):
            if first < len(real) and found.offsets[real[first], 0] < end:
                words.setdefault(first, [real[first], start, end])[2] = end
        return np.array(list(words.values()), np.int32).reshape(-1, 3)

    def _tags(self, example: TextExample, words: np.ndarray, length: int) -> np.ndarray:
        tags, starts, ends = ["O"] * len(words), words[:, 1].tolist(), words[:, 2].tolist()
        for span in sorted(example.label, key=lambda span: span.start - span.end):  # of nested ones, the longest
            inside = range(bisect_right(ends, span.start), bisect_left(starts, span.end))
            if all(tags[word] == "O" for word in inside):
                for word in inside:
                    tags[word] = self._spelled("B" if word == inside[0] else "I", span.label)
        targets = np.full(length, _NOT_COUNTED, np.int32)
        numbers = {tag: self.labels.index(tag, example.where) for tag in set(tags)}
        targets[words[:, 0]] = [numbers[tag] for tag in tags]
        return targets

    def _spelled(self, place: str, label: str) -> str:
        """An imported model may have no B tags, or no prefixes at all."""
        spellings = (f"{place}-{label}", f"I-{label}", f"M-{label}", f"B-{label}", label)
        return next((tag for tag in spellings if tag in self.labels.names), spellings[0])

    def class_counts(self, rows: Rows) -> Mapping[str, float]:
        tags = rows["target"].values
        return self.labels.counts(tags[tags != _NOT_COUNTED])

    def criterion(self) -> Criterion:
        return CrossEntropy()

    def targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        targets = [self.part(rows, "target", *place) for place in zip(chosen, packed.parts, strict=True)]
        counted = packed.by_token([each != _NOT_COUNTED for each in targets], np.float32)
        return {"targets": np.maximum(packed.by_token(targets, np.int32), 0), "counted": counted}

    def decode(self, rows: Rows, row: int, outputs: Sequence[np.ndarray]) -> Entities:
        """An entity's score is the mean probability of its words' tags."""
        words = rows["words"][row].reshape(-1, 3)
        by_word = metrics.log_softmax(np.concatenate(outputs)[words[:, 0]])
        spans = spans_of_tags([self.labels.names[tag] for tag in by_word.argmax(axis=1)], words[:, 1:].tolist())
        sure, inside = np.exp(by_word.max(axis=1)), np.searchsorted(words[:, 1], [span[:2] for span in spans])
        loss = -by_word[np.arange(len(words)), rows["target"][row][words[:, 0]]].sum() if "target" in rows else 0
        return Entities(spans, [float(sure[first : max(end, first + 1)].mean()) for first, end in inside], float(loss))

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Output]) -> Outcomes:
        """An entity counts if its type and both ends are right. One that was cut off counts as missed."""
        truth = [
            frozenset(
                (start, end, self._types[kind]) for start, end, kind in rows["entities"][row].reshape(-1, 3).tolist()
            )
            for row in chosen
        ]
        return replace(
            Outcomes.of_objects("entities", [frozenset(map(tuple, output.value.spans)) for output in outputs], truth),
            losses=np.array([output.value.summed_loss for output in outputs]),
            loss_counts=np.array([len(rows["words"][row]) // 3 for row in chosen]),
        )

    def answer(self, example: TextExample, value: Entities) -> dict[str, Any]:
        scored = zip(_described(example, value.spans), value.scores, strict=True)
        return {"prediction": [entity | {"score": score} for entity, score in scored]}

    def answer_steps(self) -> list[steps.Step]:
        rule = (
            "Each word gets the one of the `tags` that has the highest logit at its first token. A tag is a place and "
            "a type. I, M, E and L go on with an entity of their type that a B, I or M at the word before left open. "
            "Any other tag but O begins an entity. Its score is the mean of the softmax of its words' tags. Offsets "
            "count code points."
        )
        return [export_steps.step("entities", rule, tags=[_place_and_type(tag) for tag in self.labels.names])]

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        truth = _described(example, sorted(example.label))
        return self.answer(example, output.value) | {"input": example.text, "truth": truth}


def _place_and_type(tag: str) -> list[str]:
    """Split a tag such as B-PER. One that has no prefix is inside an entity."""
    if not (spans := spans_of_tags([tag], [(0, 1)])):
        return ["O", ""]
    return ["I" if spans[0].label == tag else tag[0], spans[0].label]


def _described(example: TextExample, spans: Iterable[Span]) -> list[dict[str, Any]]:
    return [
        {"text": example.text[start:end], "label": label, "start": start, "end": end} for start, end, label in spans
    ]


def _numbered(example: TextExample, types: Sequence[str]) -> np.ndarray:
    if unknown := [span.label for span in example.label if span.label not in types]:
        raise UserError(
            f"{example.where}: the model does not know the entity type '{unknown[0]}'. It knows {', '.join(types)}. "
            "Mend the row, or train on data that has this type."
        )
    return np.array([(span.start, span.end, types.index(span.label)) for span in example.label], np.int32).ravel()
