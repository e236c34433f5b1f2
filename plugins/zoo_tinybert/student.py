"""The bases of the recipes that distil. They settle a student's size, vocabulary and start against its teacher."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt

from zoo_core import Model, Phase, Setup, Splits, UserError, say, text_files
from zoo_models import TextEncoder
from zoo_text import FineTuning, Head, Pretrained, TextRecipe, TextTask, load_encoder_and_heads, model_of
from zoo_tinybert.losses import OutputGap

_TEACHER_SIZES = "teacher.json"
_MAY_DIFFER = ("layers", "dropout", "activation", "norm_eps", "pooled_relu")
"""A student that differs from its teacher in these alone can take its weights."""
_TINY = {"train.teacher": "", "train.steps": 40, "train.batch_size": 16, "train.lr": 2e-3, "train.eval_every": 0}
_DEMO = {"train.teacher": "", "train.epochs": 2, "train.lr": 1e-3}
_PUBLISHED = {"model.heads": 12, "model.pooled_relu": True}
STUDENTS = {
    "4l-312": {"model.layers": 4, "model.hidden": 312, "model.ffn": 1200} | _PUBLISHED,
    "4l-384": {"model.layers": 4, "model.hidden": 384, "model.ffn": 1536} | _PUBLISHED,
    "6l-768": {"model.layers": 6, "model.hidden": 768, "model.ffn": 3072} | _PUBLISHED,
}


class Distillation(TextRecipe):
    """The base of a recipe whose student learns from `--teacher`, which may be any text encoder."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "bert",
        "optimizer.name": "adam-weight-decay",
        "optimizer.weight_decay": 1e-4,
        "schedule.name": "polynomial",
        "schedule.warmup": 0.1,
        "train.batch_size": 32,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"demo": _DEMO, "tiny": _TINY}

    teacher_heads: Annotated[int, Ge(0)] = 0
    """The teacher's attention heads, where no file beside its weights says."""
    teacher_pooled_relu: bool = False
    """The teacher applies ReLU before its classifier. ModelZoo's TinyBERT does, and its .ckpt does not say."""

    @classmethod
    def migrate(cls, run_format: int, options: dict[str, Any], assets: Path) -> None:
        """The first runs of format 1 do not name their teacher's model, which was always BERT."""
        super().migrate(run_format, options, assets)
        file = assets / _TEACHER_SIZES
        if file.exists() and "name" not in (sizes := text_files.read_json(file)):
            file.write_text(json.dumps(sizes | {"name": "bert"}), encoding="utf-8")

    def student_layers(self, teacher_layers: int) -> int:
        """Choose the student's depth, where neither start weights nor options give it."""
        return max(teacher_layers // 3, 1)

    def prepare_student(self, setup: Setup, teacher: Pretrained) -> None:
        """Settle the student's model and sizes, and store the tokenizer and the teacher's sizes."""
        start = self.start_weights(setup)
        self.check_tokenizers(teacher, start)
        options = teacher.sizes(self.teacher_heads, "recipe.teacher_heads") | teacher.defaults()
        options |= {"model.pooled_relu": True} if self.teacher_pooled_relu else {}
        values = {key.removeprefix("model."): value for key, value in options.items() if key.startswith("model.")}
        big = _model(values | {"dropout": 0.0})
        tokenizer = self.tokenizer_of(setup, teacher)
        if start is not None:
            self.follow_sizes(setup, start)
            other_words = start.tokenizer and start.tokenizer.tokens != tokenizer.tokens
            if other_words or model_of(setup).vocab_size < tokenizer.size:
                raise UserError(
                    f"The teacher {teacher.name} has another vocabulary than {start.name}, so they would read "
                    "different tokens. Choose two models with one vocabulary, or leave --init-from out to start from "
                    "the teacher."
                )
        else:
            if not setup.given("model.name"):
                self.use_model(setup, values["name"], f"the teacher {teacher.name}")
            self._size_student(setup, big, f"the teacher {teacher.name}")
        _check_fit(model_of(setup), big)
        if big.longest and setup.config.value("data.max_length") > big.longest:
            setup.settle({"data.max_length": big.longest}, f"a teacher of {big.longest} positions")
        self.store_tokenizer(setup, tokenizer)
        (setup.assets / _TEACHER_SIZES).write_text(json.dumps(vars(big) | {"name": values["name"]}), encoding="utf-8")

    def _size_student(self, setup: Setup, teacher: TextEncoder, reason: str) -> None:
        """Whatever neither the user nor the preset has set follows the teacher."""
        preset, student = self.presets.get(setup.config.preset, {}), model_of(setup)
        wanted = vars(teacher) | {"layers": self.student_layers(teacher.layers)}
        if setup.given("model.hidden") and "model.ffn" not in preset:
            wanted["ffn"] = teacher.ffn * student.hidden // teacher.hidden
        options = {f"model.{name}": wanted[name] for name in vars(student) if name in wanted and name != "dropout"}
        setup.prefer({key: value for key, value in options.items() if key not in preset}, reason)
        # It takes the teacher's head too, which must read what it knows.
        if _same_shape(model_of(setup), teacher) and "model.pooled_relu" in options:
            setup.prefer({"model.pooled_relu": options["model.pooled_relu"]}, reason)


class LabelledDistillation(Distillation, FineTuning):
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
        self.check_unknown(setup, data)
        if data and not teacher.is_run and (sizes := teacher_model(setup)):  # a run's length is followed as it is
            self.lengthen_for_long_texts(setup, data, teacher.max_length(sizes.max_positions))

    def start(self, setup: Setup, task: Head) -> None:
        if setup.start is None:
            start_from_teacher(task, setup, new=None)
        else:
            super().start(setup, task)

    def phases(self, setup: Setup, task: Head) -> Sequence[Phase]:
        weights = Pretrained(setup, setup.teacher)
        task.teacher = teacher = type(task)(setup, teacher_model(setup))
        load_encoder_and_heads(teacher.network, teacher.imported_weights(weights.tensors), weights.name, new=None)
        return self.losses(task, teacher)

    def losses(self, task: Head, teacher: Head) -> Sequence[Phase]:
        """The phases of training, from the student's task and the teacher's."""
        raise NotImplementedError

    def output_gap(self, task: Head) -> OutputGap:
        """The loss of the student's outputs against the teacher's."""
        return OutputGap(task.criterion(), self.temperature)


def _model(values: Mapping[str, Any]) -> TextEncoder:
    """Make the model that these options describe."""
    sizes = dict(values)
    kind = Model.named(sizes.pop("name"))
    if unknown := sizes.keys() - vars(kind()).keys():
        raise UserError(f"The teacher's model has no option {min(unknown)}. Leave out what sets it.")
    model = kind(**sizes)
    assert isinstance(model, TextEncoder)
    return model


def teacher_model(setup: Setup) -> TextEncoder | None:
    """Read the model of a run's teacher. A run that was imported has none."""
    path = setup.assets / _TEACHER_SIZES
    return _model(text_files.read_json(path)) if path.exists() else None


def start_from_teacher(task: TextTask, setup: Setup, new: tuple[str, ...] | None) -> None:
    student, teacher = model_of(setup), teacher_model(setup)
    assert teacher is not None
    if not _same_shape(student, teacher):
        cause = "has another width" if type(student) is type(teacher) else "is another model"
        say(f"The student {cause} than its teacher, so it starts from random weights.")
        return
    depth = f"first {student.layers} of {teacher.layers}" if student.layers < teacher.layers else str(teacher.layers)
    say(f"The student starts from the teacher's embeddings and its {depth} layers.")
    weights = Pretrained(setup, setup.teacher)
    later = tuple(f"encoder.layers.{layer}." for layer in range(student.layers, teacher.layers))
    tensors = {
        path: tensor for path, tensor in task.imported_weights(weights.tensors).items() if not path.startswith(later)
    }
    load_encoder_and_heads(task.network, tensors, weights.name, new)


def _same_shape(student: TextEncoder, teacher: TextEncoder) -> bool:
    differing = {name for name, value in vars(teacher).items() if getattr(student, name, None) != value}
    return isinstance(student, type(teacher)) and differing <= set(_MAY_DIFFER)


def _check_fit(student: TextEncoder, teacher: TextEncoder) -> None:
    if student.heads != teacher.heads:
        raise UserError(
            f"The student has {student.heads} attention heads and the teacher {teacher.heads}, but their attention is "
            f"compared head by head. Choose a student with {teacher.heads} heads (--set model.heads={teacher.heads}, "
            "or no --init-from and no size), or another teacher."
        )
    if student.layers > teacher.layers:
        raise UserError(
            f"The student has {student.layers} layers and the teacher only {teacher.layers}. "
            "Choose a smaller student (--set model.layers=N), or a larger teacher."
        )
