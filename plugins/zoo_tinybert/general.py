"""`tinybert-general`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, nn

from zoo_bert import samples
from zoo_bert.batches import fit_packer, pack
from zoo_bert.losses import Arrays
from zoo_bert.pretrained import Pretrained, load_encoder_and_heads
from zoo_bert.pretraining.pairs import PassageTask
from zoo_core import Batch, Compiled, Dataset, Phase, Rows, Setup, Splits, UserError
from zoo_datasets.plain_text import Passage, PlainText
from zoo_models.bert import Bert
from zoo_tinybert import student
from zoo_tinybert.losses import LayerGap, LayerLoss, lift_for


class _Embedder(nn.Cell):
    """The last layer at each example's first token. The lift is kept with it, since scoring needs it."""

    def __init__(self, sizes: Bert, teacher: Bert | None) -> None:
        super().__init__()
        self.encoder = sizes.build(tied=False)
        self.lift = lift_for(sizes, teacher) if teacher else None

    def construct(self, batch: Arrays) -> Tensor:
        return self.encoder(batch, batch["starts"])


class _ByToken(nn.Cell):
    def __init__(self, loss: LayerLoss) -> None:
        super().__init__()
        self.loss = loss

    def construct(self, batch: Arrays) -> tuple[Tensor, Tensor]:
        return self.loss.by_token(batch)


class _Embedding(PassageTask):
    """Gives a vector for each text, and has no score of its own. That is all that the teacher is here."""

    def __init__(self, setup: Setup, sizes: Bert | None = None, teacher: Bert | None = None) -> None:
        super().__init__(setup)
        self.network = _Embedder(sizes or self.sizes, teacher)
        self._embed = Compiled(self.network)

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        packer = fit_packer(rows["length"], sample, self.sizes.hidden)

        def batches(chosen: np.ndarray, key: int) -> list[Batch]:
            packs = pack(packer, [rows["ids"][row] for row in chosen], [rows["segments"][row] for row in chosen])
            return [Batch(p.arrays, chosen[p.members], p) for p in packs]

        return batches

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        return list(zip(self._embed(batch.arrays)[batch.places.slots], rows["cut"][batch.rows], strict=True))

    def score(self, rows: Rows, outputs: Sequence[Any]) -> Mapping[str, float]:
        return {}

    def predict(self, example: Passage, output: Any) -> dict[str, Any]:
        vector, cut = output
        return {"prediction": vector.tolist()} | ({"truncated": True} if cut else {})


class GeneralDistillation(_Embedding):
    metric_names = ("loss", "hidden_loss", "attention_loss")

    def __init__(self, setup: Setup) -> None:
        self._setup, self._teacher_sizes = setup, student.teacher_sizes(setup)
        super().__init__(setup, teacher=self._teacher_sizes)

    @cached_property
    def loss(self) -> LayerLoss:
        """The teacher is opened only when it is needed, so that a student predicts without it."""
        if self._teacher_sizes is None:
            raise UserError("This student was imported, so there is no teacher to score it against.")
        weights = Pretrained(self._setup.teacher)
        self.teacher = _Embedding(self._setup, self._teacher_sizes)
        load_encoder_and_heads(self.teacher.network, weights.tensors, weights.name, new=None)
        gap = LayerGap(self.sizes, self._teacher_sizes, self.network.lift)
        return LayerLoss(self.network.encoder, self.teacher.network, self._teacher_sizes, gap)

    @cached_property
    def _gaps(self) -> Compiled:
        return Compiled(_ByToken(self.loss))

    def encode(self, examples: Sequence[Passage], *, labels: bool) -> dict[str, Any]:
        columns = super().encode(examples, labels=labels)
        return columns | {"to_score": np.full(len(columns["ids"]), labels)}

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        if not rows["to_score"][0]:
            return super().infer(rows, batch)
        gaps = np.stack(self._gaps({**batch.arrays, **self.loss.complete(batch)}), axis=1).astype(np.float64)
        spans = zip(batch.places.starts, rows["length"][batch.rows], strict=True)
        return [gaps[start : start + length].sum(axis=0) for start, length in spans]

    def score(self, rows: Rows, outputs: Sequence[np.ndarray]) -> Mapping[str, float]:
        hidden, attention = np.sum(outputs, axis=0) / list(self.loss.gap.term_weights(rows["length"]).values())
        return {"loss": hidden + attention, "hidden_loss": hidden, "attention_loss": attention}


class TinyBertGeneral(student.Distillation):
    """Distil a pretrained BERT into a small one on plain text, as a start for any task."""

    data_kind: ClassVar[type[Dataset]] = PlainText
    loss: ClassVar[str] = "squared error of hidden states and of attention scores, against the teacher's"
    real_data: ClassVar[str] = "YOUR_TEXT.txt"
    defaults: ClassVar[Mapping[str, Any]] = student.DEFAULTS | {
        "data.name": "plain-text",
        "wrap_cells.tinybert-step": True,
        "schedule.end_lr": 1e-14,
        "train.teacher": "google-bert/bert-base-uncased",
        "train.epochs": 3,
        "train.lr": 5e-5,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": student.DEMO | {"train.epochs": 6},
        "tiny": student.TINY,
        "cpu": {"train.batch_size": 8, "train.lr": 1e-4, "train.budget": 600_000, "train.eval_every": 0},
        **student.STUDENTS,
    }
    sample_teachers: ClassVar[Mapping[str, tuple[str, Mapping[str, Any]]]] = {
        "demo": ("bert-pretrain", {"model.layers": 3, "train.steps": 150}),
        "tiny": ("bert-pretrain", {"model.layers": 2, "train.steps": 20}),
    }

    def write_sample(self, folder: Path) -> None:
        samples.write_documents(folder)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.importing:
            self.prepare_encoder(setup, Pretrained(setup.start) if setup.start else None, data)
        else:
            self.prepare_student(setup, Pretrained(setup.teacher))

    def task(self, setup: Setup) -> GeneralDistillation:
        return GeneralDistillation(setup)

    def phases(self, setup: Setup, task: GeneralDistillation) -> Sequence[Phase]:
        return [task.loss.phase()]

    def start(self, setup: Setup, task: GeneralDistillation) -> None:
        if setup.start is None:
            student.start_from_teacher(task, setup, new=())
            return
        start, lift = Pretrained(setup.start), task.network.lift
        fits = lift is None or np.shape(start.tensors.get("lift.weight", ())) == lift.weight.shape
        load_encoder_and_heads(task.network, start.tensors, start.name, new=() if fits else ["lift."])
