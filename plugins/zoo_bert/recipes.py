"""`bert-clue` and `bert-glue`, and BERT's train-step cell."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core import Setup, Splits, WrapCell
from zoo_text import FineTuning


class BertStep(WrapCell):
    """BERT's step as Google runs it: gradients clipped to a global norm of 1."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"clip-global-norm": {"limit": 1.0}}


def with_bert_step(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Put `bert-step` in place of the plain clipping in a text recipe's defaults."""
    others = {key: value for key, value in defaults.items() if key != "wrap_cells.clip-global-norm"}
    return others | {"wrap_cells.bert-step": True}


def modelzoo_step(loss_scale: float, window: int = 1000) -> dict[str, Any]:
    """The options that turn the step into ModelZoo's and TinyMS's: clipping per tensor, under a dynamic loss scale."""
    return {
        "wrap_cells.clip-global-norm": False,
        "wrap_cells.clip-per-tensor.limit": 1.0,
        "wrap_cells.dynamic-loss-scale.start": loss_scale,
        "wrap_cells.dynamic-loss-scale.window": window,
        "schedule.decay_from_zero": True,
    }


_CPU = {"train.batch_size": 32, "train.lr": 5e-5, "train.budget": 480_000, "train.eval_every": 0}
_TINYMS = modelzoo_step(2.0**32) | {
    "optimizer.name": "lamb",
    "optimizer.weight_decay": 0.0,
    "schedule.end_lr": 1e-7,
    "train.batch_size": 16,
    "train.epochs": 1,
}
_PRESETS = {**FineTuning.presets, "cpu": _CPU, "tinyms": _TINYMS}
_BASE = {"model.layers": 12, "model.hidden": 768, "model.heads": 12, "model.ffn": 3072, "model.max_positions": 512}
_KNOWN_WEIGHTS = {"google-bert/bert-base-chinese": _BASE, "google-bert/bert-base-uncased": _BASE}
# Where CLUE's own runs differ from the defaults.
_CLUE_TASKS: Mapping[str, Mapping[str, Any]] = {
    "iflytek": {"train.batch_size": 32},
    "cmnli": {"train.batch_size": 64, "train.epochs": 2, "train.lr": 3e-5},
}


class BertClue(FineTuning):
    """Fine-tune Chinese BERT, or any other encoder, on a CLUE task, or on your own texts."""

    real_data: ClassVar[str] = "tnews"
    known_weights = _KNOWN_WEIGHTS
    sample: ClassVar[str] = "headlines"
    defaults: ClassVar[Mapping[str, Any]] = {
        **with_bert_step(FineTuning.defaults),
        "train.init_from": "google-bert/bert-base-chinese",
        "train.batch_size": 16,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = _PRESETS | {"tiny": {**_PRESETS["tiny"], "train.steps": 80}}

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        task = setup.config.value("data.task")
        if task in _CLUE_TASKS and not setup.config.preset:
            setup.prefer(_CLUE_TASKS[task], f"CLUE's runs on {task}")
        super().prepare(setup, data)


class BertGlue(FineTuning):
    """Fine-tune English BERT, or any other encoder, on a GLUE task, or on your own texts."""

    real_data: ClassVar[str] = "sst-2"
    known_weights = _KNOWN_WEIGHTS
    defaults: ClassVar[Mapping[str, Any]] = {
        **with_bert_step(FineTuning.defaults),
        "train.init_from": "google-bert/bert-base-uncased",
        "train.batch_size": 32,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = _PRESETS
