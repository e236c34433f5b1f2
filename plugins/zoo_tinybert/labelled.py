"""Distilling on labelled text: what `tinybert-task` and `ternarybert` share."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from annotated_types import Gt

from zoo_core import Phase, Setup, Splits
from zoo_text import FineTuning, Head, Pretrained, load_encoder_and_heads
from zoo_tinybert import student
from zoo_tinybert.losses import OutputGap


class LabelledDistillation(student.Distillation, FineTuning):
    """The base of a recipe that distils a fine-tuned teacher, with any head. A subclass writes `losses`."""

    fine_tuning_recipe: ClassVar[str] = "bert-glue"

    temperature: Annotated[float, Gt(0)] = 1.0
    """Both models' logits are divided by this before they are compared."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.importing:
            super().prepare(setup, data)
            return
        teacher = Pretrained(setup, setup.teacher)
        teacher.check_head()
        self.check_tokenizers(teacher)
        self.head_for(setup).propose(setup, teacher)
        self.prepare_student(setup, teacher)
        self.adopt_head(setup, teacher, data, role="teacher")

    def start(self, setup: Setup, task: Head) -> None:
        if setup.start is None:
            student.start_from_teacher(task, setup, new=None)
        else:
            super().start(setup, task)

    def phases(self, setup: Setup, task: Head) -> Sequence[Phase]:
        weights = Pretrained(setup, setup.teacher)
        task.teacher = teacher = type(task)(setup, student.teacher_model(setup))
        load_encoder_and_heads(teacher.network, teacher.imported_weights(weights.tensors), weights.name, new=None)
        return self.losses(task, teacher)

    def losses(self, task: Head, teacher: Head) -> Sequence[Phase]:
        """The phases of training, from the student's task and the teacher's."""
        raise NotImplementedError

    def output_gap(self, task: Head) -> OutputGap:
        """The loss of the student's outputs against the teacher's."""
        return OutputGap(task.criterion(), self.temperature)
