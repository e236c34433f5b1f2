"""A vector for each text, learned from pairs, triplets or scored pairs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Batch, Outcomes, Rows, Setup, UserError, export_steps, metrics
from zoo_datasets import TextExample
from zoo_models import TextEmbedder, cross_entropies, unit_length
from zoo_text import steps
from zoo_text.batches import Packed
from zoo_text.heads.head import Head, Output
from zoo_text.heads.losses import BARRED, Arrays, Criterion

_ROWS_AT_ONCE = 512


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


class TextVectors(Head):
    """Every text of a row is a sequence of its own. Scored rows have the column `target`."""

    may_open_inputs = False
    kind: ClassVar[str] = "embedding"
    architecture = "Model"
    several = True

    def build_network(self, setup: Setup) -> nn.Cell:
        pooling, normalize = self.options["recipe.pooling"] or "cls", self.options["recipe.normalize"]
        self.is_scored, self.sharpness = bool(self.options["data.label"]), self.options["recipe.scale"]
        self.metric_names = ("spearman", "pearson") if self.is_scored else ("mrr", "accuracy")
        self.describe_vectors(pooling, normalize=normalize)
        return TextEmbedder(self.model, pooling, normalize=normalize)

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        texts = [(*example.texts, *example.choices) for example in examples]
        ids = list(self.token_ids(examples, texts, self.max_length))
        sequences = [[self.tokenizer.join(text, None, self.max_length) for text in group] for group in ids]
        columns = self.columns(examples, sequences, [max(map(len, group)) > self.max_length - 2 for group in ids])
        if labels and examples[0].label is not None:
            columns["target"] = np.array([example.label for example in examples], np.float32)
        return columns

    def input_steps(self, length: int) -> list[steps.Step]:
        sequences = export_steps.step("each_text", "Each text is a sequence of its own.")
        return steps.from_texts(self.tokenizer, length, sequences)

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        if training and self.is_scored:  # the lowest score stands for a cosine of 0, and the highest for 1
            self._score_range = low, high = float(rows["target"].min()), float(rows["target"].max())
            if low == high:
                raise UserError(f"Every pair has the score {low:g}. If they all match, remove the column of scores.")
        return super().batcher(rows, sample, training=training)

    def tokens_at_once(self, examples: int) -> int:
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
            low, high = self._score_range
            return arrays | {"scores": packed.by_slot((rows["target"][chosen] - low) / (high - low))}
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
        """Unscored rows are a search: each first text ranks all the different later texts of the split."""
        if "target" in rows:
            predicted = np.array([_cosine(output.value) for output in outputs])

            def correlations(chosen: np.ndarray) -> dict[str, float]:
                found = metrics.regression(predicted[chosen], rows["target"][chosen])
                return {name: found[name] for name in ("spearman", "pearson")}

            return correlations
        later: dict[bytes, np.ndarray] = {}
        for row, output in enumerate(outputs):
            for part in range(1, len(output.value)):
                later.setdefault(self.part(rows, "ids", row, part).tobytes(), output.value[part])
        numbers = {text: number for number, text in enumerate(later)}
        matches = [numbers[self.part(rows, "ids", row, 1).tobytes()] for row in range(len(outputs))]
        firsts = _unit(np.stack([output.value[0] for output in outputs]))
        candidates, ranks = _unit(np.stack(list(later.values()))), []
        for start in range(0, len(firsts), _ROWS_AT_ONCE):
            cosines = firsts[start : start + _ROWS_AT_ONCE] @ candidates.T
            right = cosines[np.arange(len(cosines)), matches[start : start + _ROWS_AT_ONCE]]
            ranks += (cosines >= right[:, None]).sum(axis=1).tolist()
        parts = {"mrr": 1 / np.array(ranks), "accuracy": np.array(ranks) == 1}
        return lambda chosen: {name: float(each[chosen].mean()) for name, each in parts.items()}

    def answer(self, example: TextExample, value: np.ndarray) -> dict[str, Any]:
        """A pair also gets its second text's vector, and their cosine."""
        pair = {"second": value[1].tolist(), "cosine": _cosine(value)} if len(value) > 1 else {}
        return {"prediction": value[0].tolist()} | pair

    def answer_steps(self) -> list[steps.Step]:
        return [export_steps.vector()]

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        case = {"input": " [SEP] ".join(example.texts), "prediction": _cosine(output.value)}
        return case | ({"truth": example.label} if "target" in rows else {"vectors": _unit(output.value)})


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _cosine(vectors: np.ndarray) -> float:
    first, second = _unit(vectors[:2].astype(np.float64))
    return float(first @ second)
