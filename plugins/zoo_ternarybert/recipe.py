"""`ternarybert`."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le
from mindspore import Tensor

from zoo_core import Phase, Setup, Splits, UserError, WeightFormat
from zoo_ternarybert.activations import Range, quantise_activations
from zoo_ternarybert.packing import TernaryFormat
from zoo_text import Head
from zoo_tinybert import LabelledDistillation, LayerGap, OutputGap, Teacher, TeacherLoss, lift_for


class TernaryLoss(TeacherLoss):
    """TinyBERT's two phases at once, and optionally the loss against the true label."""

    def __init__(self, student: Head, teacher: Head, output_gap: OutputGap, *, with_labels: bool) -> None:
        layer_gap = LayerGap(student.model, teacher.model, lift_for(student.model, teacher.model))
        super().__init__(Teacher(teacher.network, teacher.model, layer_gap.layers, outputs=True))
        self.student, self.layer_gap = student.network, layer_gap
        self.output_gap, self.criterion, self.with_labels = output_gap, student.criterion(), with_labels

    def construct(self, batch: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        trace = self.student.encoder.trace(batch)
        outputs = self.student.read_out(trace[0][-1], batch)
        hidden, attention = self.layer_gap(trace, batch)
        terms = {
            "hidden": hidden.sum(),
            "attention": attention.sum(),
            "outputs": self.output_gap(outputs, batch),
        }
        if self.with_labels:
            terms["labels"] = self.criterion(outputs, batch)
        return terms

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        by_output = dict.fromkeys(("outputs", "labels") if self.with_labels else ("outputs",), batch["counted"].sum())
        return self.layer_gap.weights_in(batch) | by_output


class _WithoutRanges(WeightFormat):
    """One of the encoders' formats, none of which holds the ranges of activations."""

    def __init__(self, plain: WeightFormat) -> None:
        self._plain, self.has_card = plain, plain.has_card

    def write(self, setup: Setup, task: Any, weights: Mapping[str, np.ndarray], out: Path) -> Collection[str]:
        if setup.config.value("recipe.round_in_evaluation"):
            raise UserError("This format cannot quantise activations. Add --set recipe.round_in_evaluation=false.")
        return self._plain.write(setup, task, weights, out)

    def files(self, setup: Setup) -> Sequence[str]:
        return self._plain.files(setup)

    def read(self, out: Path) -> Mapping[str, np.ndarray]:
        return self._plain.read(out)


class TernaryBert(LabelledDistillation):
    """Turn a fine-tuned encoder into one with 2-bit weights and 8-bit activations, by distilling from it."""

    loss: ClassVar[str] = "squared error of hidden states and attention scores, plus soft cross-entropy"
    real_data: ClassVar[str] = "sts-b --teacher YOUR_BERT_GLUE_RUN"
    defaults: ClassVar[Mapping[str, Any]] = {
        **LabelledDistillation.defaults,
        "data.name": "labelled-text",
        "wrap_cells.ternarybert-step": True,
        "model.dropout": 0.0,
        "schedule.end_lr": 1e-14,
        "train.batch_size": 16,
        "train.epochs": 5,
        "train.lr": 5e-5,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        **LabelledDistillation.presets,
        "cpu": {"train.budget": 220_000, "train.eval_every": 0},
    }
    sample_teachers: ClassVar[Mapping[str, tuple[str, Mapping[str, Any]]]] = {
        "demo": ("bert-glue", {}),
        "tiny": ("bert-glue", {"train.steps": 80}),
    }
    packed_formats: ClassVar[Mapping[str, Any]] = {"ternary": TernaryFormat()}
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {
        name: _WithoutRanges(plain) for name, plain in LabelledDistillation.weight_formats.items()
    }

    activation_bits: Annotated[int, Ge(0), Le(16)] = 8
    """Bits of the inputs of the encoder's matrix products. 0 leaves them as they are."""
    round_in_evaluation: bool = False
    """Quantise activations when scoring and predicting too, on frozen ranges. Results then vary a little by batch."""
    with_labels: bool = False
    """Add the loss against the true label."""

    def student_layers(self, teacher_layers: int) -> int:
        return teacher_layers

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        super().prepare(setup, data)
        if setup.importing:
            setup.settle({"recipe.activation_bits": 0}, "an imported model, which has no ranges for its activations,")

    def task(self, setup: Setup) -> Head:
        task = super().task(setup)
        if self.activation_bits:
            new_range = partial(Range, self.activation_bits, round_in_evaluation=self.round_in_evaluation)
            quantise_activations(task.network, new_range)
        return task

    def losses(self, student: Head, teacher: Head) -> Sequence[Phase]:
        return [TernaryLoss(student, teacher, self.output_gap(student), with_labels=self.with_labels).phase()]
