"""How far a student is from its teacher. Padding counts in no term."""

from collections.abc import Mapping

import numpy as np
from mindspore import Tensor, float32, nn, ops

from zoo_bert.losses import Arrays, HostArrays, SquaredError
from zoo_core import Batch, Phase
from zoo_models.attention import same_example
from zoo_models.bert import Bert
from zoo_models.layers import Dense
from zoo_tinybert.teacher import Teacher

Trace = tuple[tuple[Tensor, ...], tuple[Tensor, ...]]


class LayerGap(nn.Cell):
    """For each token, the squared errors of its hidden states and of its attention scores, summed over the layers.

    Student layer m of M is held to teacher layer m T / M of T, rounded up; layer 0 is the embeddings.
    """

    def __init__(self, student: Bert, teacher: Bert, lift: nn.Cell | None) -> None:
        super().__init__()
        self.layers = tuple(-(-m * teacher.layers // student.layers) for m in range(student.layers + 1))
        """Of the teacher."""
        self.heads, self.width, self.lift = teacher.heads, teacher.hidden, lift

    def construct(self, student: Trace, batch: Arrays) -> tuple[Tensor, Tensor]:
        states, scores = ops.unstack(batch["teacher_states"]), ops.unstack(batch["teacher_scores"])
        hidden = self.squared(student[0][0], states[0])
        attention = None
        for layer in range(len(scores)):
            hidden = hidden + self.squared(student[0][layer + 1], states[layer + 1])
            error = student[1][layer] - scores[layer]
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


class Taught(nn.Cell):
    """A loss whose batches get the teacher's outputs before the graph runs."""

    def __init__(self, teacher: Teacher) -> None:
        super().__init__()
        self.teacher = teacher

    def complete(self, batch: Batch) -> HostArrays:
        return self.teacher(batch.places)

    def phase(self, name: str = "", epochs: int = 1, lr: float = 1e-3) -> Phase:
        return Phase(self, name, epochs, lr, begin=self.teacher.begin)


class LayerLoss(Taught):
    def __init__(self, encoder: nn.Cell, teacher: nn.Cell, sizes: Bert, gap: LayerGap) -> None:
        """Takes the student's encoder, and the teacher's whole network with its sizes."""
        super().__init__(Teacher(teacher, sizes, gap.layers))
        self.encoder, self.gap = encoder, gap

    def construct(self, batch: Arrays) -> Mapping[str, Tensor]:
        hidden, attention = self.by_token(batch)
        return {"hidden": hidden.sum(), "attention": attention.sum()}

    def by_token(self, batch: Arrays) -> tuple[Tensor, Tensor]:
        return self.gap(self.encoder.trace(batch), batch)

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

    def construct(self, student: Tensor, batch: Arrays) -> Tensor:
        if self.regression:
            return self.squared_error(student, batch)
        wanted = ops.softmax(batch["teacher_outputs"] * self.cooling, -1)
        by_class = wanted * ops.log_softmax(student * self.cooling, -1)
        return -(by_class.mean(1) * batch["counted"]).sum()


class OutputLoss(Taught):
    def __init__(self, student: nn.Cell, teacher: nn.Cell, sizes: Bert, gap: OutputGap) -> None:
        super().__init__(Teacher(teacher, sizes, outputs=True))
        self.student, self.gap = student, gap

    def construct(self, batch: Arrays) -> Mapping[str, Tensor]:
        return {"outputs": self.gap(self.student(batch), batch)}

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        return {"outputs": batch["counted"].sum()}
