"""A vector for each text, learned from pairs, triplets or scored pairs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Batch, Outcomes, Rows, Setup, export_steps
from zoo_datasets import TextExample
from zoo_models import Criterion, TextEmbedder, cross_entropies, unit_length
from zoo_text import steps
from zoo_text.batches import Packed
from zoo_text.heads.head import Output
from zoo_text.heads.losses import BARRED, Arrays
from zoo_text.search.head import SearchHead
from zoo_text.search.retrieval import unit_rows
from zoo_text.search.rows import Collection, Recombined, with_negatives

_COSINES_AT_ONCE = 2**24


class InBatchNegatives(Criterion):
    """Each first text must pick its own second text out of all the later texts of the micro-batch."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def construct(self, vectors: Tensor, batch: Arrays) -> Tensor:
        unit = unit_length(vectors)
        logits = ops.matmul(unit, unit.T).float() * self.scale + batch["barred"]
        return (cross_entropies(logits, batch["targets"]) * batch["counted"]).sum()


class CosineError(Criterion):
    """The squared error of each pair's cosine against its score, as in Sentence-BERT."""

    def construct(self, vectors: Tensor, batch: Arrays) -> Tensor:
        unit = unit_length(vectors)
        error = (unit * ops.gather(unit, batch["targets"], 0)).sum(1) - batch["scores"]
        return (error * error * batch["counted"]).sum()


class TextVectors(SearchHead):
    """Every text of a row is a sequence of its own. Scored rows have the column `target`."""

    may_open_inputs = False
    kind: ClassVar[str] = "embedding"
    architecture = "Model"

    def build_network(self, setup: Setup) -> nn.Cell:
        pooling, normalize = self.options["recipe.pooling"] or "cls", self.options["recipe.normalize"]
        self.sharpness = self.options["recipe.scale"]
        self.prompts = self.options["recipe.query_prompt"], self.options["recipe.document_prompt"]
        self.describe_vectors(pooling, normalize=normalize)
        return TextEmbedder(self.model, pooling, normalize=normalize)

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        columns = self.apart(examples, list(map(self._prompted, examples)))
        if labels and examples[0].label is not None:
            columns["target"] = np.array([example.label for example in examples], np.float32)
        return columns

    def _prompted(self, example: TextExample) -> list[str]:
        """The texts of a scored pair are alike, and both count as queries."""
        first, *later = *example.texts, *example.choices
        return [
            self._with_prompt(first, example.is_document),
            *(self._with_prompt(t, not self.is_scored) for t in later),
        ]

    def _with_prompt(self, text: str, is_document: bool) -> str:
        """A user may have written the prompt, and so also have said that a lone text is a document."""
        written = tuple(filter(None, self.prompts[is_document:]))
        return text if text.startswith(written) else self.prompts[is_document] + text

    def input_steps(self, length: int) -> list[steps.Step]:
        rule = (
            "Put `document` before a document, unless it begins so. Put `query` before a query, unless it begins with "
            "one of the two that is not empty."
        )
        prompt = export_steps.step("prompt", rule, query=self.prompts[0], document=self.prompts[1])
        sequences = export_steps.step("each_text", "Each text is a sequence of its own.")
        return [*([prompt] if any(self.prompts) else []), *steps.from_texts(self.tokenizer, length, sequences)]

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        if training and self.is_scored:
            self._cosines = self.scores_as_shares(rows)
        elif training and self.mined is not None:
            texts = with_negatives(rows, self.mined)
            rows = Recombined(rows, texts, [list(map(len, each)) for each in texts])
        return super().batcher(rows, sample, training=training)

    def part(self, rows: Rows, column: str, row: int, part: int) -> np.ndarray:
        if not isinstance(rows, Recombined):
            return super().part(rows, column, row, part)
        return rows.texts[row][part] if column == "ids" else np.zeros(len(rows.texts[row][part]), np.int8)

    def _tokens_at_once(self, examples: int) -> int:
        """A batch is never split, since a micro-batch's texts are each other's negatives."""
        return 2**62

    def criterion(self) -> Criterion:
        return CosineError() if self.is_scored else InBatchNegatives(self.sharpness)

    def targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """A row's target stands in the slot of its first text, and is the slot of its second."""
        first = packed.by_slot(packed.parts == 0)
        second = np.where(first, np.arange(len(first)) + 1, np.arange(len(first))).astype(np.int32)
        arrays = {"targets": second, "counted": first.astype(np.float32)}
        if self.is_scored:
            return arrays | {"scores": packed.by_slot(self._cosines[chosen])}
        numbers: dict[bytes, int] = {}
        texts = [self.part(rows, "ids", *place).tobytes() for place in zip(chosen, packed.parts, strict=True)]
        text = packed.by_slot(np.array([numbers.setdefault(tokens, len(numbers) + 1) for tokens in texts]))
        # A text that is known to match a first text is no negative for it, whichever row it stands in.
        matches = np.eye(len(numbers) + 1, dtype=bool)
        matches[text[first], text[second[first]]] = matches[text[second[first]], text[first]] = True
        allowed = packed.by_slot(packed.parts > 0) & ~matches[np.ix_(text, text)]
        allowed[np.arange(len(first)), second] = True
        return arrays | {"barred": np.where(allowed, 0, BARRED).astype(np.float32)}

    def decode(self, rows: Rows, row: int, outputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(outputs)

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Output]) -> Outcomes | None:
        if "target" not in rows:
            return None
        return Outcomes.of_numbers(np.array([_cosine(output.value) for output in outputs]), rows["target"][chosen])

    def score_any(self, rows: Rows, outputs: Sequence[Output]) -> Callable[[np.ndarray], Mapping[str, float]]:
        """Unscored rows are a search: each query ranks all the different documents of the split and the corpus."""
        if "target" in rows:
            return self.correlations(np.array([_cosine(output.value) for output in outputs]), rows)
        collection, further = Collection(rows, self.corpus), self._corpus_vectors()
        vectors = [outputs[row].value[part] if of is rows else further[row] for of, row, part in collection.documents]
        documents, every = unit_rows(np.stack(vectors)), np.arange(len(vectors))
        queries, ranks = unit_rows(np.stack([outputs[row].value[0] for row in collection.first_rows])), []
        step = max(_COSINES_AT_ONCE // len(documents), 1)
        for start in range(0, len(queries), step):
            by_query = enumerate(queries[start : start + step] @ documents.T, start)
            ranks += [collection.ranks(query, every, cosines) for query, cosines in by_query]
        return partial(collection.scores, ranks)

    def _corpus_vectors(self) -> list[np.ndarray]:
        if not (corpus := self.corpus):
            return []
        batches = self.batches_of(corpus, np.arange(len(corpus)))
        return [output.value[0] for batch in batches for output in self.infer(corpus, batch)]

    def embed(self, rows: Rows, batch: Batch) -> tuple[Sequence[Any], Sequence[np.ndarray]]:
        outputs = self.infer(rows, batch)
        return outputs, [output.value[0] for output in outputs]

    def answer(self, example: TextExample, value: np.ndarray) -> dict[str, Any]:
        """A pair also gets its second text's vector, and their cosine."""
        pair = {"second": value[1].tolist(), "cosine": _cosine(value)} if len(value) > 1 else {}
        return {"prediction": value[0].tolist()} | pair

    def answer_steps(self) -> list[steps.Step]:
        return [export_steps.vector()]

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        case = {"input": " [SEP] ".join(example.texts), "prediction": _cosine(output.value)}
        return case | ({"truth": example.label} if "target" in rows else {"vectors": unit_rows(output.value)})


def _cosine(vectors: np.ndarray) -> float:
    first, second = unit_rows(vectors[:2].astype(np.float64))
    return float(first @ second)
