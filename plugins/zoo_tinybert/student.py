"""Settles a student against its teacher: its size, its vocabulary, and where its weights start."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from zoo_bert.base import BertRecipe, max_length_of, model_options, sizes_of
from zoo_bert.pretrained import Pretrained, load_encoder_and_heads
from zoo_core import Setup, Task, UserError, say, text_files
from zoo_models.bert import Bert

_TEACHER_SIZES = "teacher.json"
_SHAPE = ("hidden", "heads", "ffn", "vocab_size", "max_positions", "segments", "relative_reach")

DEFAULTS = {
    "model.name": "bert",
    "optimizer.name": "adam-weight-decay",
    "optimizer.weight_decay": 1e-4,
    "schedule.name": "polynomial",
    "schedule.warmup": 0.1,
    "train.batch_size": 32,
}
TINY = {"train.teacher": "", "train.steps": 40, "train.batch_size": 16, "train.lr": 2e-3, "train.eval_every": 0}
DEMO = {"train.teacher": "", "train.epochs": 2, "train.lr": 1e-3}
STUDENTS = {
    name: model_options({"layers": layers, "hidden": hidden, "heads": 12, "ffn": ffn, "pooled_relu": True})
    for name, (layers, hidden, ffn) in {
        "4l-312": (4, 312, 1200),
        "4l-384": (4, 384, 1536),
        "6l-768": (6, 768, 3072),
    }.items()
}


class Distillation(BertRecipe):
    teacher_heads: Annotated[int, Ge(0)] = 0
    """The teacher's attention heads, where no file beside its weights says."""
    teacher_pooled_relu: bool = False
    """The teacher applies ReLU before its classifier. ModelZoo's TinyBERT does, and its .ckpt does not say."""

    def student_layers(self, teacher_layers: int) -> int:
        """Where neither start weights nor options give the depth."""
        return max(teacher_layers // 3, 1)

    def prepare_student(self, setup: Setup, teacher: Pretrained) -> None:
        values = teacher.sizes(self.teacher_heads, "recipe.teacher_heads") | teacher.habits()
        values["pooled_relu"] |= self.teacher_pooled_relu
        big = Bert(**values, dropout=0.0)
        tokenizer = self.tokenizer_of(teacher)
        if setup.start is not None:
            start = Pretrained(setup.start)
            self.follow_sizes(setup, start)
            other_words = start.tokenizer and start.tokenizer.tokens != tokenizer.tokens
            if other_words or sizes_of(setup).vocab_size < len(tokenizer.tokens):
                raise UserError(
                    f"The teacher {teacher.name} has another vocabulary than {start.name}, so they would read "
                    "different tokens. Choose two models with one vocabulary, or leave --init-from out to start from "
                    "the teacher."
                )
        else:
            self._size_student(setup, big)
        _check_fit(sizes_of(setup), big)
        if max_length_of(setup) > big.max_positions and not big.relative_reach:
            setup.settle({"data.max_length": big.max_positions}, f"a teacher of {big.max_positions} positions")
        self.store_tokenizer(setup, tokenizer)
        (setup.assets / _TEACHER_SIZES).write_text(json.dumps(asdict(big)), encoding="utf-8")

    def _size_student(self, setup: Setup, teacher: Bert) -> None:
        """Whatever neither the user nor the preset has set follows the teacher."""
        preset = self.presets.get(setup.config.preset, {})
        wanted = asdict(replace(teacher, layers=self.student_layers(teacher.layers)))
        if setup.given("model.hidden") and "model.ffn" not in preset:
            wanted["ffn"] = teacher.ffn * sizes_of(setup).hidden // teacher.hidden
        options = model_options({name: value for name, value in wanted.items() if name != "dropout"})
        setup.prefer({key: value for key, value in options.items() if key not in preset})
        if _same_shape(sizes_of(setup), teacher):  # it takes the teacher's head too, which must read what it knows
            setup.prefer({"model.pooled_relu": teacher.pooled_relu})


def teacher_sizes(setup: Setup) -> Bert | None:
    """None for a run that was imported."""
    path = setup.assets / _TEACHER_SIZES
    return Bert(**text_files.read_json(path)) if path.exists() else None


def start_from_teacher(task: Task, setup: Setup, new: tuple[str, ...] | None) -> None:
    student, teacher = sizes_of(setup), teacher_sizes(setup)
    assert teacher is not None
    if not _same_shape(student, teacher):
        say("The student has another width than its teacher, so it starts from random weights.")
        return
    depth = f"first {student.layers} of {teacher.layers}" if student.layers < teacher.layers else str(teacher.layers)
    say(f"The student starts from the teacher's embeddings and its {depth} layers.")
    weights = Pretrained(setup.teacher)
    load_encoder_and_heads(task.network, _first_layers(weights.tensors, student.layers), weights.name, new)


def _first_layers(tensors: Mapping[str, np.ndarray], count: int) -> dict[str, Any]:
    return {
        name: t
        for name, t in tensors.items()
        if not name.startswith("encoder.layers.") or int(name.split(".")[2]) < count
    }


def _same_shape(student: Bert, teacher: Bert) -> bool:
    return all(getattr(student, name) == getattr(teacher, name) for name in _SHAPE)


def _check_fit(student: Bert, teacher: Bert) -> None:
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
