"""One score for a query and a document that are read together."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from mindspore import nn

from zoo_core import Batch, Outcomes, Rows, Setup, export_steps
from zoo_datasets import TextExample
from zoo_models import BinaryCrossEntropy, Criterion, OneNumber
from zoo_text import steps
from zoo_text.batches import Packed
from zoo_text.heads.classification import activation_config
from zoo_text.heads.head import Output
from zoo_text.heads.losses import AmongCandidates, candidates
from zoo_text.search.head import SearchHead
from zoo_text.search.retrieval import Retriever
from zoo_text.search.rows import Collection, Recombined, texts_in, with_negatives

_FIRST_STAGE = "retriever_recall_at_1"


class _Retrieved(NamedTuple):
    collection: Collection
    documents: list[np.ndarray]
    """The candidates of each query, in the retriever's order."""


class Reranking(SearchHead):
    """In training, a query must pick its match out of some documents. In scoring, it reorders a retriever's best.

    Such rows keep each text apart, and have them in UTF-8 as `texts`. Any other row is one sequence of a pair.
    """

    may_open_inputs = False
    kind: ClassVar[str] = OneNumber.kind

    def build_network(self, setup: Setup) -> nn.Cell:
        self.readout = OneNumber(None, sigmoid=self.options["recipe.sigmoid"])
        self.about_outputs = self.readout.about
        self.metric_names = (*self.metric_names, *([] if self.is_scored else [_FIRST_STAGE]))
        self._retrieved: WeakKeyDictionary[Rows, _Retrieved] = WeakKeyDictionary()
        return self.classifier(1)

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        if labels and examples[0].label is None:
            columns = self._with_texts(examples)
            lengths = [np.diff(ends) for ends in columns["ends"]]
            return columns | {"cut": np.array([max(self._pair_lengths(each)) > self.max_length for each in lengths])}
        pairs = list(self.token_ids(examples, [example.texts for example in examples], self.max_length))
        room = self.max_length - self.tokenizer.markers(pair=True)
        sequences = [[self.tokenizer.join(query, document, self.max_length)] for query, document in pairs]
        columns = self.columns(examples, sequences, [sum(map(len, pair)) > room for pair in pairs])
        return columns | {"target": self.readout.encode(examples)} if labels else columns

    def encode_documents(self, examples: Sequence[TextExample]) -> dict[str, Any]:
        return self._with_texts(examples)

    def _with_texts(self, examples: Sequence[TextExample]) -> dict[str, Any]:
        texts = [(*example.texts, *example.choices) for example in examples]
        spelled = [np.frombuffer(json.dumps(each, ensure_ascii=False).encode(), np.uint8) for each in texts]
        return self.apart(examples, texts) | {"texts": spelled}

    def _pair_lengths(self, lengths: Sequence[int] | np.ndarray) -> np.ndarray:
        """Before any cut, from the lengths of a query and its documents, each with its markers."""
        markers = self.tokenizer.markers(pair=True) - 2 * self.tokenizer.markers(pair=False)
        return lengths[0] + np.asarray(lengths[1:]) + markers

    def input_steps(self, length: int) -> list[steps.Step]:
        return steps.from_whole_texts(self.tokenizer, length)

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        if "texts" in rows:
            texts = with_negatives(rows, self.mined) if training else self._with_candidates(rows)
            lengths = [np.minimum(self._pair_lengths(list(map(len, each))), self.max_length) for each in texts]
            rows = Recombined(rows, texts, lengths)
            if training:
                self._most_documents = max(map(len, lengths))
        elif training:
            self._shares = self.scores_as_shares(rows)
        return super().batcher(rows, sample, training=training)

    def _with_candidates(self, rows: Rows) -> list[list[np.ndarray]]:
        """A query's candidates go with its first row. A further row of it has only its own match, to have an output."""
        collection = Collection(rows, self.corpus)

        def spelled(source: Rows, row: int, part: int) -> str:
            return json.loads(source["texts"][row].tobytes())[part]

        retriever = Retriever(
            self.options["recipe.retriever"],
            [spelled(rows, row, 0) for row in collection.first_rows],
            [spelled(*place) for place in collection.documents],
            {"train.device": self.options["train.device"]},
        )
        nearest = list(retriever.nearest(self.options["recipe.candidates"]))
        self._retrieved[rows] = _Retrieved(collection, nearest)
        documents = [texts_in(source, row)[part] for source, row, part in collection.documents]
        texts = [texts_in(rows, row)[:2] for row in range(len(rows))]
        for row, found in zip(collection.first_rows, nearest, strict=True):
            texts[row][1:] = [documents[number] for number in found]
        return texts

    def part(self, rows: Rows, column: str, row: int, part: int) -> np.ndarray:
        if not isinstance(rows, Recombined):
            return super().part(rows, column, row, part)
        query, document = (rows.texts[row][place][1:-1].tolist() for place in (0, part + 1))
        return self.tokenizer.join(query, document, self.max_length)[column == "segments"]

    def criterion(self) -> Criterion:
        return BinaryCrossEntropy() if self.is_scored else AmongCandidates()

    def targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """A row's target stands in the slot of its first sequence, which is that of its match."""
        counted = packed.by_slot((packed.parts == 0).astype(np.float32))
        if self.is_scored:
            return {"targets": packed.by_slot(self._shares[chosen][:, None]), "counted": counted}
        counts = packed.by_slot(np.array([len(rows["ends"][row]) - 1 for row in chosen]) * (packed.parts == 0))
        arrays = candidates(np.arange(len(counts)), np.maximum(counts, 1), self._most_documents)
        return arrays | {"targets": np.zeros(len(counts), np.int32), "counted": counted}

    def decode(self, rows: Rows, row: int, outputs: Sequence[np.ndarray]) -> Any:
        """Candidates are ranked by their logits, since a sigmoid would round some to a tie."""
        return np.concatenate(outputs) if "texts" in rows else self.readout.decode(outputs[0])

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Output]) -> Outcomes | None:
        return self.readout.outcomes(rows, chosen, [output.value for output in outputs]) if "target" in rows else None

    def score_any(self, rows: Rows, outputs: Sequence[Output]) -> Callable[[np.ndarray], Mapping[str, float]]:
        if "target" in rows:
            return self.correlations(np.array([output.value for output in outputs]), rows)
        collection, nearest = self._retrieved[rows]
        ranks, before = [], []
        for query, (row, documents) in enumerate(zip(collection.first_rows, nearest, strict=True)):
            ranks.append(collection.ranks(query, documents, outputs[row].value))
            before.append(collection.ranks(query, documents, -np.arange(len(documents))))
        return lambda chosen: (
            collection.scores(ranks, chosen) | {_FIRST_STAGE: collection.scores(before, chosen)["recall_at_1"]}
        )

    def answer(self, example: TextExample, value: float) -> dict[str, Any]:
        return self.readout.answer(value)

    def answer_steps(self) -> list[steps.Step]:
        return [export_steps.mean_of_rows(), *self.readout.steps()]

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any] | None:
        if "target" not in rows:
            return None
        return self.readout.review(rows, row, output.value) | {"input": " [SEP] ".join(example.texts)}

    def exported_config(self) -> dict[str, Any]:
        return self.readout.config() | activation_config("Sigmoid" if self.readout.sigmoid else "Identity")
