"""How far a student is from its teacher. Padding counts in no term."""

from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, float32, nn, ops

from zoo_bert.losses import Arrays, HostArrays, SquaredError
from zoo_core import Frozen
from zoo_models.attention import same_example
from zoo_models.bert import Bert
from zoo_models.layers import Dense

Trace = tuple[tuple[Tensor, ...], tuple[Tensor, ...]]


class Traced(nn.Cell):
    """An encoder's hidden states and attention scores."""

    def __init__(self, encoder: nn.Cell) -> None:
        super().__init__()
        self.encoder = encoder

    def construct(self, batch: Arrays) -> Trace:
        return self.encoder.trace(batch)


class LayerGap(nn.Cell):
    """For each token, the squared errors of its hidden states and of its attention scores, summed over the layers.

    Student layer m of M is held to teacher layer m T / M of T, rounded up; layer 0 is the embeddings.
    """

    def __init__(self, student: Bert, teacher: Bert, lift: nn.Cell | None) -> None:
        super().__init__()
        self.pairs = tuple((m, -(-m * teacher.layers // student.layers)) for m in range(student.layers + 1))
        self.heads, self.width, self.lift = teacher.heads, teacher.hidden, lift

    def construct(self, student: Trace, teacher: Trace, batch: Arrays) -> tuple[Tensor, Tensor]:
        hidden = self.squared(student[0][0], teacher[0][0])
        attention = None
        for own, theirs in self.pairs[1:]:
            hidden = hidden + self.squared(student[0][own], teacher[0][theirs])
            error = student[1][own - 1] - teacher[1][theirs - 1]
            attention = error * error if attention is None else attention + error * error
        owners = batch["owners"]
        real = ops.cast(owners > 0, float32).reshape(-1)
        by_query = (attention * same_example(owners, owners, self.heads)).sum(3).sum(1)
        return hidden * real, by_query.reshape(-1) * real

    def squared(self, state: Tensor, wanted: Tensor) -> Tensor:
        if self.lift is not None:
            state = self.lift(state)
        error = state - wanted
        return (error * error).sum(1)

    def term_weights(self, lengths: np.ndarray) -> dict[str, float]:
        """How many numbers each layer's two errors are the mean of."""
        lengths = lengths.astype(np.float64)
        return {"hidden": lengths.sum() * self.width, "attention": (lengths**2).sum() * self.heads}


def lengths_in(batch: HostArrays) -> np.ndarray:
    return np.concatenate([np.bincount(owners)[1:] for owners in batch["owners"]])


def lift_for(student: Bert, teacher: Bert) -> Dense | None:
    """The layer that widens the student's states to the teacher's, if they differ."""
    return None if student.hidden == teacher.hidden else Dense(student.hidden, teacher.hidden)


class LayerLoss(nn.Cell):
    def __init__(self, student: nn.Cell, teacher: nn.Cell, gap: LayerGap) -> None:
        """Takes the two encoders."""
        super().__init__()
        self.student, self.teacher, self.gap = Traced(student), Frozen(Traced(teacher)), gap

    def construct(self, batch: Arrays) -> Mapping[str, Tensor]:
        hidden, attention = self.by_token(batch)
        return {"hidden": hidden.sum(), "attention": attention.sum()}

    def by_token(self, batch: Arrays) -> tuple[Tensor, Tensor]:
        return self.gap(self.student(batch), self.teacher(batch), batch)

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        return self.gap.term_weights(lengths_in(batch))


class OutputGap(nn.Cell):
    """Cross-entropy against the teacher's probabilities, divided by the number of classes as published.

    For regression it is the squared error against the label, also as published.
    """

    def __init__(self, temperature: float, *, regression: bool) -> None:
        super().__init__()
        self.cooling, self.regression = 1 / temperature, regression
        self.squared_error = SquaredError()

    def construct(self, student: Tensor, teacher: Tensor, batch: Arrays) -> Tensor:
        if self.regression:
            return self.squared_error(student, batch)
        by_class = ops.softmax(teacher * self.cooling, -1) * ops.log_softmax(student * self.cooling, -1)
        return -(by_class.mean(1) * batch["counted"]).sum()


class OutputLoss(nn.Cell):
    def __init__(self, student: nn.Cell, teacher: nn.Cell, gap: OutputGap) -> None:
        super().__init__()
        self.student, self.teacher, self.gap = student, Frozen(teacher), gap

    def construct(self, batch: Arrays) -> Mapping[str, Tensor]:
        return {"outputs": self.gap(self.student(batch), self.teacher(batch), batch)}

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        return {"outputs": batch["counted"].sum()}
