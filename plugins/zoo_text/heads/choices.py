"""Multiple choice: each choice is read with the question and its context, and gets one logit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from mindspore import nn

from zoo_core import Outcomes, Rows, Setup, export_steps, metrics
from zoo_datasets import TextExample
from zoo_models import Criterion
from zoo_text import steps
from zoo_text.batches import Packed
from zoo_text.heads.head import Head, Output
from zoo_text.heads.losses import BARRED, AmongCandidates, candidates

_GAP = "[MASK]"


class Choices(Head):
    """A sequence is the context, and then the question with one choice. Without a context, the question comes first."""

    may_open_inputs = False
    kind: ClassVar[str] = "choices"
    architecture = "ForMultipleChoice"
    about_outputs = (
        "Give a row for each choice: the context, then the question, a space and the choice; without a context, the "
        "question, then the choice. The row with the highest logit is chosen."
    )
    metric_names = ("accuracy", "loss")
    takes_options: ClassVar[tuple[str, ...]] = ("calibrate",)
    defaults: ClassVar[Mapping[str, Any]] = {"data.max_length": 512}
    several = True

    def build_network(self, setup: Setup) -> nn.Cell:
        return self.classifier(1)

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        texts = [self._texts(example) for example in examples]
        sequences, cut, room = [], [], self.max_length - self.tokenizer.markers(pair=True)
        for first, *seconds in self.token_ids(examples, texts, self.max_length):
            sequences.append([self.tokenizer.join(first, second, self.max_length) for second in seconds])
            cut.append(len(first) + max(map(len, seconds)) > room)
        columns = self.columns(examples, sequences, cut)
        return columns | {"target": np.array([example.label for example in examples], np.int32)} if labels else columns

    def _texts(self, example: TextExample) -> list[str]:
        first, asked = (example.second, f"{example.text} ") if example.second else (example.text, "")
        texts = [first, *((asked + choice).strip() for choice in example.choices)]
        return [text.replace(_GAP, self.tokenizer.mask_token or _GAP) for text in texts]

    def input_steps(self, length: int) -> list[steps.Step]:
        texts = (
            "The input has a `question`, its `choices`, and perhaps a `context`. The first text is the context, or "
            "without one the question. Each choice is a further text, which with a context follows the question and a "
            "space, and is stripped of white space. In all of them, `mask_token` replaces `gap`."
        )
        pairs = "The first text makes a pair with each of the others, and each pair is a sequence."
        return [
            export_steps.step("choice_texts", texts, gap=_GAP, mask_token=self.tokenizer.mask_token or _GAP),
            *steps.from_texts(self.tokenizer, length, export_steps.step("each_choice", pairs)),
        ]

    def criterion(self) -> Criterion:
        return AmongCandidates()

    def targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """A question's target stands in the slot of its first choice."""
        first = packed.parts == 0
        counts = np.array([len(rows["ends"][row]) - 1 for row in chosen]) * first
        return candidates(packed.by_slot(packed.slots), packed.by_slot(counts), packed.arrays["starts"].shape[1]) | {
            "targets": packed.by_slot(rows["target"][chosen]),
            "counted": packed.by_slot(first.astype(np.float32)),
        }

    def decode(self, rows: Rows, row: int, outputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(outputs)

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Output]) -> Outcomes:
        """The outcomes have no logits, since questions differ in their number of choices."""
        logits = np.full((len(outputs), max(len(output.value) for output in outputs)), BARRED)
        for padded, output in zip(logits, outputs, strict=True):
            padded[: len(output.value)] = output.value
        return replace(Outcomes.of_classes(logits, rows["target"][chosen]), logits=None, positive=None)

    def answer(self, example: TextExample, value: np.ndarray) -> dict[str, Any]:
        best, probabilities = int(value.argmax()), np.exp(metrics.log_softmax(value)).tolist()
        return {
            "prediction": example.choices[best],
            "choice": best,
            "probabilities": {str(number): probability for number, probability in enumerate(probabilities)},
        }

    def answer_steps(self) -> list[steps.Step]:
        rule = (
            "The softmax over the sequences gives each choice's probability. The prediction is the first of the best."
        )
        return [export_steps.step("best_choice", rule)]

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        answer = self.answer(example, output.value)
        return {
            "input": " [SEP] ".join(filter(None, example.texts)),
            "truth": example.choices[example.label],
            "prediction": answer["prediction"],
            "score": max(answer["probabilities"].values()),
            "right": answer["choice"] == example.label,
        }
