"""One class for a text or a pair, and what the heads on whole texts share."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from mindspore import nn

from zoo_core import Labels, Outcomes, Rows, Setup, Splits, export_steps
from zoo_datasets import TextExample
from zoo_models import Criterion, OneClass, Readout, TextClassifier, TextEncoder
from zoo_text import steps
from zoo_text.batches import Packed, windows
from zoo_text.heads.head import Head, Output, data_of
from zoo_text.task import Joined


def activation_config(name: str) -> dict[str, Any]:
    """Name an activation for sentence-transformers' CrossEncoder, which otherwise puts one output through a sigmoid."""
    module = {"Identity": "linear", "Sigmoid": "activation"}[name]
    return {"sentence_transformers": {"activation_fn": f"torch.nn.modules.{module}.{name}"}}


class WholeText(Head):
    """A head that answers once for a text or a pair. With windows, it averages their outputs.

    A subclass writes `targets_of` in place of `encode` and `targets`.
    """

    takes_options: ClassVar[tuple[str, ...]] = ("windows", "overlap", "calibrate")

    def build_network(self, setup: Setup) -> nn.Cell:
        self.several, self.metric_names = self.windows != 1, data_of(setup).known.metrics
        return self.classifier(len(self.labels) or 1)

    def targets_of(self, examples: Sequence[TextExample]) -> Any:
        """The target of each example, which becomes the column `target`."""
        raise NotImplementedError

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        texts = [[example.text] if example.second is None else [example.text, example.second] for example in examples]
        split = self.token_ids(examples, texts, self.max_length * self.windows or None)
        found = [self._sequences(example, *ids) for example, ids in zip(examples, split, strict=True)]
        columns = self.columns(examples, [sequences for sequences, _ in found], [cut for _, cut in found])
        return columns | {"target": self.targets_of(examples)} if labels else columns

    def _sequences(
        self, example: TextExample, first: list[int], second: list[int] | None = None
    ) -> tuple[list[Joined], bool]:
        """Lay out an example, and tell whether it was cut. Of a pair, the window slides over the longer text."""
        join, length = self.tokenizer.join, self.max_length
        if example.tokens is not None:
            return [self._checked_record(example.tokens, example.where)], len(example.tokens.ids) > length
        room = length - self.tokenizer.markers(pair=second is not None)
        if (too_long := len(first) + len(second or ()) > room) and self.several:
            short, long = sorted([first, second or []], key=len)
            kept = short[: room // 2]
            spans = windows(len(long), room - len(kept), self.overlap, self.windows)
            others = None if second is None else kept
            pairs = [(long[a:b], others) if long is first else (kept, long[a:b]) for a, b in spans]
            return [join(*pair, length) for pair in pairs], len(kept) < len(short) or spans[-1, 1] < len(long)
        return [join(first, second, length)], too_long

    def input_steps(self, length: int) -> list[steps.Step]:
        return steps.from_whole_texts(self.tokenizer, length, self.overlap, self.windows)

    def targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """A text's target stands in the slot of its first window."""
        arrays = {
            "targets": self._targets_by_slot(packed, rows, chosen),
            "counted": packed.by_slot((packed.parts == 0).astype(np.float32)),
        }
        if self.several:
            shares = np.zeros((packed.arrays["starts"].size,) * 2, np.float32)
            shares[packed.slots - packed.parts, packed.slots] = 1
            arrays["shares"] = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)
        return arrays

    def exported_config(self) -> dict[str, Any]:
        return super().exported_config() | activation_config("Identity")

    def use_untrained_features(self) -> None:
        """Until it is fine-tuned, an encoder's first token and its pooler say far less than the mean of its tokens."""
        if isinstance(self.network, TextClassifier):
            self.network.by_mean, self.network.pooler = True, None

    def _targets_by_slot(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        """Give the target of each slot of a packed batch."""
        return packed.by_slot(rows["target"][chosen])

    def _shown_target(self, target: np.ndarray) -> Any:
        """Give a target as the report shows it."""
        return target.item()

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        texts = " [SEP] ".join(filter(None, example.texts)) or example.where
        return self.answer(example, output.value) | {"input": texts, "truth": self._shown_target(rows["target"][row])}


class WithReadout(WholeText):
    """A head on whole texts whose targets, loss, scores and answers are those of a `Readout`."""

    def __init__(self, setup: Setup, model: TextEncoder | None = None) -> None:
        super().__init__(setup, model)
        self.readout = self._build_readout(setup)
        self.about_outputs = self.about_outputs or self.readout.about

    def _build_readout(self, setup: Setup) -> Readout:
        """Make the readout, once the network is built."""
        raise NotImplementedError

    def targets_of(self, examples: Sequence[TextExample]) -> Any:
        return self.readout.encode(examples)

    def _targets_by_slot(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        return packed.by_slot(self.readout.wanted(rows, chosen))

    def criterion(self) -> Criterion:
        return self.readout.criterion(pools=self.several)

    def decode(self, rows: Rows, row: int, outputs: Sequence[np.ndarray]) -> Any:
        return self.readout.decode(super().decode(rows, row, outputs))

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Output]) -> Outcomes:
        return self.readout.outcomes(rows, chosen, [output.value for output in outputs])

    def answer(self, example: TextExample, value: Any) -> dict[str, Any]:
        return self.readout.answer(value)

    def answer_steps(self) -> list[steps.Step]:
        return [export_steps.mean_of_rows(), *self.readout.steps()]

    def _shown_target(self, target: np.ndarray) -> Any:
        return self.readout.shown(target)

    def exported_config(self) -> dict[str, Any]:
        return super().exported_config() | self.readout.config()


class Classification(WithReadout):
    """The head that gives a text or a pair one class."""

    may_open_inputs = False
    kind: ClassVar[str] = OneClass.kind
    has_labels: ClassVar[bool] = True

    @classmethod
    def learn_labels(cls, setup: Setup, data: Splits) -> Labels:
        return data_of(setup).learn_classes((example.label for example in data.whole_train), data.whole_train.origin)

    def _build_readout(self, setup: Setup) -> Readout:
        return OneClass(self.labels, data_of(setup).positive_in(self.labels))

    def class_counts(self, rows: Rows) -> Mapping[str, float]:
        return self.labels.counts(rows["target"])
