"""Distilling on labelled text: what `tinybert-task` and `ternarybert` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from annotated_types import Gt

from zoo_bert import samples
from zoo_bert.fine_tuning import FineTuning
from zoo_bert.labelled_task import LabelledTask
from zoo_bert.pretrained import Pretrained, load_encoder_and_heads
from zoo_core import Phase, Setup, Splits
from zoo_datasets.text import tasks
from zoo_tinybert import student
from zoo_tinybert.losses import OutputGap


class LabelledDistillation(student.Distillation, FineTuning):
    temperature: Annotated[float, Gt(0)] = 1.0
    """Both models' logits are divided by this before they are compared."""

    def write_sample(self, folder: Path) -> None:
        samples.write_reviews(folder)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.importing:
            super().prepare(setup, data)
            return
        teacher = Pretrained(setup.teacher)
        self.prepare_student(setup, teacher)
        self.adopt_head(setup, teacher, data, role="teacher")

    def start(self, setup: Setup, task: LabelledTask) -> None:
        if setup.start is None:
            student.start_from_teacher(task, setup, new=None)
        else:
            super().start(setup, task)

    def phases(self, setup: Setup, task: LabelledTask) -> Sequence[Phase]:
        weights = Pretrained(setup.teacher)
        task.teacher = teacher = type(task)(setup, student.teacher_sizes(setup))
        load_encoder_and_heads(teacher.network, weights.tensors, weights.name, new=None)
        return self.losses(task, teacher)

    def losses(self, own: LabelledTask, teacher: LabelledTask) -> Sequence[Phase]:
        raise NotImplementedError

    def output_gap(self, task: LabelledTask) -> OutputGap:
        return OutputGap(self.temperature, regression=task.kind == tasks.REGRESSION)
