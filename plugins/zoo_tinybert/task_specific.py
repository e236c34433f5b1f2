"""`tinybert-task`, and TinyBERT's train-step cell."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt

from zoo_core import Phase, WrapCell
from zoo_text import Head
from zoo_tinybert.losses import LayerGap, LayerLoss, OutputLoss, lift_for
from zoo_tinybert.student import STUDENTS, Distillation, LabelledDistillation


class TinyBertStep(WrapCell):
    """TinyBERT's step: a dynamic loss scale, then each gradient tensor clipped to a norm of 1."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "dynamic-loss-scale": {"start": 2.0**16, "window": 1000},
        "clip-per-tensor": {"limit": 1.0},
    }


class TinyBertTask(LabelledDistillation):
    """Distil a fine-tuned encoder into a small one: first its layers, then its outputs."""

    loss: ClassVar[str] = "first the squared error of hidden states and attention scores, then soft cross-entropy"
    real_data: ClassVar[str] = "sst-2 --teacher YOUR_BERT_GLUE_RUN"
    defaults: ClassVar[Mapping[str, Any]] = {
        **Distillation.defaults,
        "data.name": "labelled-text",
        "wrap_cells.tinybert-step": True,
        "wrap_cells.dynamic-loss-scale.window": 50,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        **Distillation.presets,
        "cpu": {"train.lr": 1e-4, "train.budget": 300_000, "train.eval_every": 0},
        **STUDENTS,
    }
    sample_teachers: ClassVar[Mapping[str, tuple[str, Mapping[str, Any]]]] = {
        "demo": ("bert-glue", {"model.layers": 3}),
        "tiny": ("bert-glue", {"model.layers": 2}),
    }

    layer_epochs: Annotated[int, Ge(1)] = 10
    """Epochs of the first phase, unless train.epochs or train.steps is set."""
    layer_lr: Annotated[float, Gt(0)] = 5e-5
    """Peak rate of the first phase, unless train.lr is set."""
    output_epochs: Annotated[int, Ge(1)] = 3
    """Epochs of the second phase, unless train.epochs or train.steps is set."""
    output_lr: Annotated[float, Gt(0)] = 2e-5
    """Peak rate of the second phase, unless train.lr is set."""

    def losses(self, task: Head, teacher: Head) -> Sequence[Phase]:
        gap = LayerGap(task.model, teacher.model, lift_for(task.model, teacher.model))
        layers = LayerLoss(task.network.encoder, teacher.network, teacher.model, gap)
        outputs = OutputLoss(task.network, teacher.network, teacher.model, self.output_gap(task))
        return [
            layers.phase("layers", self.layer_epochs, self.layer_lr),
            outputs.phase("outputs", self.output_epochs, self.output_lr),
        ]
