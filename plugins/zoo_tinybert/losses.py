"""How far a student is from its teacher. Padding counts in no term."""

import math
from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, float32, nn, ops

from zoo_core import Batch, Phase
from zoo_models import Dense, TextEncoder, same_example
from zoo_text import Criterion
from zoo_tinybert.teacher import Arrays, HostArrays, Teacher

Trace = tuple[tuple[Tensor, ...], tuple[Tensor, ...]]


class LayerGap(nn.Cell):
    """For each token, the squared errors of its hidden states and of its attention scores, summed over the layers.

    Student layer m of M is held to teacher layer m T / M of T, rounded up; layer 0 is the embeddings.
    """

    def __init__(self, student: TextEncoder, teacher: TextEncoder, lift: nn.Cell | None) -> None:
        super().__init__()
        self.layers = tuple(math.ceil(m * teacher.layers / student.layers) for m in range(student.layers + 1))
        """The teacher's layer for each of the student's."""
        self.heads, self.width, self.lift = teacher.heads, teacher.hidden, lift

    def construct(self, student: Trace, batch: Arrays) -> tuple[Tensor, Tensor]:
        states, scores = ops.unstack(batch["teacher_states"]), ops.unstack(batch["teacher_scores"])
        hidden = self._squared(student[0][0], states[0])
        attention = None
        for layer in range(len(scores)):
            hidden = hidden + self._squared(student[0][layer + 1], states[layer + 1])
            error = student[1][layer] - scores[layer]
            attention = error * error if attention is None else attention + error * error
        sequence_ids = batch["sequence_ids"]
        real = ops.cast(sequence_ids > 0, float32).reshape(-1)
        by_query = (attention * same_example(sequence_ids, sequence_ids, self.heads)).sum(3).sum(1)
        return hidden * real, by_query.reshape(-1) * real

    def _squared(self, state: Tensor, wanted: Tensor) -> Tensor:
        if self.lift is not None:
            state = self.lift(state)
        error = state - wanted
        return (error * error).sum(1)

    def weights_in(self, batch: HostArrays) -> dict[str, float]:
        """Give `term_weights` for the sequences of a batch."""
        return self.term_weights(np.concatenate([np.bincount(row)[1:] for row in batch["sequence_ids"]]))

    def term_weights(self, lengths: np.ndarray) -> dict[str, float]:
        """How many numbers each layer's two errors are the mean of."""
        lengths = lengths.astype(np.float64)
        return {"hidden": lengths.sum() * self.width, "attention": (lengths**2).sum() * self.heads}


def lift_for(student: TextEncoder, teacher: TextEncoder) -> Dense | None:
    """The layer that widens the student's states to the teacher's, if they differ."""
    return None if student.hidden == teacher.hidden else Dense(student.hidden, teacher.hidden)


class TeacherLoss(nn.Cell):
    """A loss whose batches get the teacher's outputs before the graph runs."""

    def __init__(self, teacher: Teacher) -> None:
        super().__init__()
        self.teacher = teacher

    def complete(self, batch: Batch) -> HostArrays:
        """The teacher's outputs, which zoo adds to the batch."""
        return self.teacher(batch.places)

    def phase(self, name: str = "", epochs: int = 1, lr: float = 1e-3) -> Phase:
        """A phase of training with this loss."""
        return Phase(self, name, epochs, lr, begin=self.teacher.begin)


class LayerLoss(TeacherLoss):
    def __init__(self, encoder: nn.Cell, teacher: nn.Cell, model: TextEncoder, gap: LayerGap) -> None:
        """Takes the student's encoder, and the teacher's whole network with its model's options."""
        super().__init__(Teacher(teacher, model, gap.layers))
        self.encoder, self.gap = encoder, gap

    def construct(self, batch: Arrays) -> Mapping[str, Tensor]:
        hidden, attention = self.by_token(batch)
        return {"hidden": hidden.sum(), "attention": attention.sum()}

    def by_token(self, batch: Arrays) -> tuple[Tensor, Tensor]:
        return self.gap(self.encoder.trace(batch), batch)

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        return self.gap.weights_in(batch)


class OutputGap(nn.Cell):
    """The head's loss against the teacher's outputs. For regression it is against the label, as published."""

    def __init__(self, criterion: Criterion, temperature: float) -> None:
        super().__init__()
        self.criterion, self.sharpness = criterion, 1 / temperature

    def construct(self, student: Tensor, batch: Arrays) -> Tensor:
        return self.criterion.imitating(student, batch, self.sharpness)


class OutputLoss(TeacherLoss):
    def __init__(self, student: nn.Cell, teacher: nn.Cell, model: TextEncoder, gap: OutputGap) -> None:
        super().__init__(Teacher(teacher, model, outputs=True))
        self.student, self.gap = student, gap

    def construct(self, batch: Arrays) -> Mapping[str, Tensor]:
        return {"outputs": self.gap(self.student(batch), batch)}

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        return {"outputs": batch["counted"].sum()}
