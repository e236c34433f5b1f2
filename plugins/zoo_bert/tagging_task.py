"""Finding entities. The first piece of each word carries its tag, as in BERT's paper."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import nn
from tokenizers import Encoding

from zoo_bert.batches import Packed
from zoo_bert.labelled_task import LabelledTask
from zoo_bert.losses import CrossEntropy
from zoo_core import Batch, Rows, UserError, metrics
from zoo_datasets.text import Span, TextExample
from zoo_datasets.text.spans import TAG, spans_of_tags
from zoo_models.bert import Bert, BertTagger

_NOT_COUNTED = -1


class Output(NamedTuple):
    spans: list[Span]
    summed_loss: float
    cut: bool


def tags_for(types: Iterable[str]) -> list[str]:
    return ["O", *(f"{place}-{name}" for name in sorted(types) for place in "BI")]


class Tagging(LabelledTask):
    criterion = CrossEntropy

    def build_network(self, sizes: Bert) -> nn.Cell:
        return BertTagger(sizes, len(self.labels))

    @property
    def _types(self) -> list[str]:
        return sorted({tag[2:] if TAG.fullmatch(tag) else tag for tag in self.labels.names if tag != "O"})

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        if encoded := [example.where for example in examples if example.tokens]:
            raise UserError(f"{encoded[0]}: tagging needs the text, which records lack. Give spans or BIO columns.")
        columns, pieces = self.encode_texts(examples)
        # For each word that fits: its first token, its first character and the end of its characters.
        words = [_words(each, self.max_length - 2) for each in pieces]
        columns["words"] = [each.ravel() for each in words]
        if labels:
            types = self._types
            columns["target"] = [self._tags(*each) for each in zip(examples, words, columns["length"], strict=True)]
            columns["entities"] = [_numbered(example, types) for example in examples]
        return columns

    def _tags(self, example: TextExample, words: np.ndarray, length: int) -> np.ndarray:
        tags = ["O"] * len(words)
        for span in sorted(example.label, key=lambda span: span.start - span.end):  # of nested ones, the longest
            inside = np.flatnonzero((words[:, 1] < span.end) & (words[:, 2] > span.start))
            if all(tags[word] == "O" for word in inside):
                for word in inside:
                    tags[word] = self._spelled("B" if word == inside[0] else "I", span.label)
        targets = np.full(length, _NOT_COUNTED, np.int32)
        targets[words[:, 0]] = [self.labels.index(tag, example.where) for tag in tags]
        return targets

    def _spelled(self, place: str, label: str) -> str:
        """An imported model may have no B tags, or no prefixes at all."""
        spellings = (f"{place}-{label}", f"I-{label}", f"M-{label}", f"B-{label}", label)
        return next((tag for tag in spellings if tag in self.labels.names), spellings[0])

    def place_targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        targets = [rows["target"][row] for row in chosen]
        counted = packed.by_token([each != _NOT_COUNTED for each in targets], np.float32)
        return np.maximum(packed.by_token(targets, np.int32), 0), counted

    def infer(self, rows: Rows, batch: Batch) -> list[Output]:
        log_probabilities = metrics.log_softmax(self.forward(batch.arrays))
        outputs = []
        for start, row in zip(batch.places.starts, batch.rows, strict=True):
            words = rows["words"][row].reshape(-1, 3)
            by_word = log_probabilities[start + words[:, 0]]
            spans = spans_of_tags([self.labels.names[tag] for tag in by_word.argmax(axis=1)], words[:, 1:].tolist())
            loss = -by_word[np.arange(len(words)), rows["target"][row][words[:, 0]]].sum() if "target" in rows else 0
            outputs.append(Output(spans, float(loss), bool(rows["cut"][row])))
        return outputs

    def score(self, rows: Rows, outputs: Sequence[Output]) -> Mapping[str, float]:
        """An entity counts if its type and both ends are right. One that was cut off counts as missed."""
        types = self._types
        true = {
            (row, s, e, types[t])
            for row in range(len(rows))
            for s, e, t in rows["entities"][row].reshape(-1, 3).tolist()
        }
        found = {(row, *span) for row, output in enumerate(outputs) for span in output.spans}
        right = len(true & found)
        return {
            "f1": 2 * right / max(len(true) + len(found), 1),
            "precision": right / max(len(found), 1),
            "recall": right / max(len(true), 1),
            "loss": sum(output.summed_loss for output in outputs) / max(len(rows["words"].values) // 3, 1),
        }

    def answer(self, example: TextExample, output: Output) -> dict[str, Any]:
        found = [
            {"text": example.text[start:end], "label": label, "start": start, "end": end}
            for start, end, label in output.spans
        ]
        return {"prediction": found}

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        def listed(spans: Iterable[Span]) -> str:
            return "; ".join(f"{example.text[start:end]} ({label})" for start, end, label in sorted(spans))

        return {"input": example.text, "truth": listed(example.label), "prediction": listed(output.spans)}


def _words(pieces: Encoding, room: int) -> np.ndarray:
    words: dict[int | None, list[int]] = {}
    for token, (word, (start, end)) in enumerate(zip(pieces.word_ids, pieces.offsets, strict=True)):
        if token < room or word in words:
            words.setdefault(word, [token + 1, start, end])[2] = end
    return np.array(list(words.values()), np.int32).reshape(-1, 3)


def _numbered(example: TextExample, types: Sequence[str]) -> np.ndarray:
    if unknown := [span.label for span in example.label if span.label not in types]:
        raise UserError(
            f"{example.where}: the model does not know the entity type '{unknown[0]}'. It knows {', '.join(types)}. "
            "Mend the row, or train on data that has this type."
        )
    return np.array([(span.start, span.end, types.index(span.label)) for span in example.label], np.int32).ravel()
