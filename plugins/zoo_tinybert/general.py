"""`tinybert-general`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Batch, Compiled, Dataset, Phase, Rows, Setup, Splits, UserError, WeightFormat, export_steps, say
from zoo_datasets import Passage, PlainText
from zoo_models import TextEmbedder, TextEncoder
from zoo_text import PassageTask, Pretrained, SentenceTransformersFolder, fit_packer, load_encoder_and_heads, pack
from zoo_tinybert import student
from zoo_tinybert.losses import LayerGap, LayerLoss, lift_for
from zoo_tinybert.teacher import Arrays


class _ByToken(nn.Cell):
    def __init__(self, loss: LayerLoss) -> None:
        super().__init__()
        self.loss = loss

    def construct(self, batch: Arrays) -> tuple[Tensor, Tensor]:
        return self.loss.by_token(batch)


class _PassageVectors(PassageTask):
    """A task that gives a vector for each text, and has no score. The teacher needs no more than this."""

    may_open_inputs = False

    def __init__(self, setup: Setup, model: TextEncoder | None = None, teacher: TextEncoder | None = None) -> None:
        super().__init__(setup, model)
        pooling, normalize = setup.config.value("recipe.pooling"), setup.config.value("recipe.normalize")
        self.network = TextEmbedder(self.model, pooling, normalize=normalize)
        self.network.lift = lift_for(self.model, teacher) if teacher else None  # scoring needs it too
        self.describe_vectors(pooling, normalize=normalize)
        self.reads_pairs = not pooling
        self._embed = Compiled(self.network)

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        packer = fit_packer(rows["length"], sample, self.model.hidden)

        def batches(chosen: np.ndarray, key: int) -> list[Batch]:
            packs = pack(packer, [rows["ids"][row] for row in chosen], [rows["segments"][row] for row in chosen])
            return [Batch(p.arrays, chosen[p.members], p) for p in packs]

        return batches

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        return list(zip(self._embed(batch.arrays)[batch.places.slots], rows["cut"][batch.rows], strict=True))

    def embed(self, rows: Rows, batch: Batch) -> tuple[Sequence[Any], Sequence[np.ndarray]]:
        outputs = self.infer(rows, batch)
        return outputs, [vector for vector, _ in outputs]

    def score(self, rows: Rows, outputs: Sequence[Any]) -> Mapping[str, float]:
        return {}

    def predict(self, example: Passage, output: Any) -> dict[str, Any]:
        vector, cut = output
        return {"prediction": vector.tolist()} | ({"truncated": True} if cut else {})

    def answer_steps(self) -> list[dict[str, Any]]:
        return [export_steps.vector()]


class GeneralDistillation(_PassageVectors):
    may_open_inputs = False
    metric_names = ("loss", "hidden_loss", "attention_loss")

    def __init__(self, setup: Setup) -> None:
        self._setup, self._teacher_model = setup, student.teacher_model(setup)
        super().__init__(setup, teacher=self._teacher_model)

    @cached_property
    def loss(self) -> LayerLoss:
        """The teacher is opened only when it is needed, so that a student predicts without it."""
        if self._teacher_model is None:
            raise UserError("This student was imported, so there is no teacher to score it against.")
        weights = Pretrained(self._setup, self._setup.teacher)
        self.teacher = _PassageVectors(self._setup, self._teacher_model)
        load_encoder_and_heads(self.teacher.network, weights.tensors, weights.name, new=None)
        gap = LayerGap(self.model, self._teacher_model, self.network.lift)
        return LayerLoss(self.network.encoder, self.teacher.network, self._teacher_model, gap)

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
    """Distil a pretrained encoder into a small one on plain text, as a start for any task."""

    data_kind: ClassVar[type[Dataset]] = PlainText
    loss: ClassVar[str] = "squared error of hidden states and of attention scores, against the teacher's"
    real_data: ClassVar[str] = "YOUR_TEXT.txt"
    sample: ClassVar[str] = "documents"
    defaults: ClassVar[Mapping[str, Any]] = {
        **student.Distillation.defaults,
        "data.name": "plain-text",
        "wrap_cells.tinybert-step": True,
        "schedule.end_lr": 1e-14,
        "train.teacher": "google-bert/bert-base-uncased",
        "train.epochs": 3,
        "train.lr": 5e-5,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": {**student.Distillation.presets["demo"], "train.epochs": 6},
        "tiny": student.Distillation.presets["tiny"],
        "cpu": {"train.batch_size": 8, "train.lr": 1e-4, "train.budget": 600_000, "train.eval_every": 0},
        **student.STUDENTS,
    }
    sample_teachers: ClassVar[Mapping[str, tuple[str, Mapping[str, Any]]]] = {
        "demo": ("bert-pretrain", {"model.layers": 3, "train.steps": 150}),
        "tiny": ("bert-pretrain", {"model.layers": 2, "train.steps": 20}),
    }
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {
        **student.Distillation.weight_formats,
        "huggingface": SentenceTransformersFolder(),
    }

    pooling: Literal["", "cls", "mean"] = ""
    """A text's vector is the last layer at [CLS], or its mean. Unset, it follows the weights, or else is at [CLS]."""
    normalize: bool = False
    """Scale each vector to length 1. Unset, it follows the weights."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        start = self.start_weights(setup)
        if setup.importing:
            assert start is not None
            self._follow_pooling(setup, start)
            start.sentence_model.check_no_prompt("Import it with sentence-embedding.")
            self.prepare_encoder(setup, start, data)
        else:
            teacher = Pretrained(setup, setup.teacher)
            self._follow_pooling(setup, start, teacher)
            self.prepare_student(setup, teacher)
            self.check_unknown(setup, data)

    def _follow_pooling(self, setup: Setup, *models: Pretrained | None) -> None:
        """Take the pooling of the first model that states one."""
        for model in filter(None, models):
            try:
                if stated := model.pooling():
                    setup.prefer(stated, model.source)
                    return
            except UserError as error:
                if setup.importing and not self.pooling:
                    raise
                if not self.pooling:  # training compares layers, so it needs no pooling
                    say(f"The student's vectors will be at [CLS]. {error}")

    def task(self, setup: Setup) -> GeneralDistillation:
        return GeneralDistillation(setup)

    def phases(self, setup: Setup, task: GeneralDistillation) -> Sequence[Phase]:
        return [task.loss.phase()]

    def start(self, setup: Setup, task: GeneralDistillation) -> None:
        if setup.start is None:
            student.start_from_teacher(task, setup, new=())
            return
        start, lift = Pretrained(setup, setup.start), task.network.lift
        fits = lift is None or np.shape(start.tensors.get("lift.weight", ())) == lift.weight.shape
        load_encoder_and_heads(task.network, start.tensors, start.name, new=() if fits else ["lift."])
