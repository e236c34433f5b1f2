"""`bert-clue` and `bert-glue`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_bert.step import modelzoo_step, with_bert_step
from zoo_core import Setup, Splits
from zoo_text import FineTuning

_CPU = {"train.batch_size": 32, "train.lr": 5e-5, "train.budget": 480_000, "train.eval_every": 0}
_TINYMS = modelzoo_step(2.0**32) | {
    "optimizer.name": "lamb",
    "optimizer.weight_decay": 0.0,
    "schedule.end_lr": 1e-7,
    "train.batch_size": 16,
    "train.epochs": 1,
}
_PRESETS = {**FineTuning.presets, "cpu": _CPU, "tinyms": _TINYMS}
_BASE_SIZES = {"model.layers": 12, "model.hidden": 768, "model.heads": 12, "model.ffn": 3072}
# Where CLUE's own runs differ from the defaults.
_CLUE_TASKS: Mapping[str, Mapping[str, Any]] = {
    "iflytek": {"train.batch_size": 32},
    "cmnli": {"train.batch_size": 64, "train.epochs": 2, "train.lr": 3e-5},
}


class BertClue(FineTuning):
    """Fine-tune Chinese BERT, or any other encoder, on a CLUE task, or on your own texts."""

    real_data: ClassVar[str] = "tnews"
    sample: ClassVar[str] = "headlines"
    defaults: ClassVar[Mapping[str, Any]] = {
        **with_bert_step(FineTuning.defaults),
        **_BASE_SIZES,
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
    defaults: ClassVar[Mapping[str, Any]] = {
        **with_bert_step(FineTuning.defaults),
        **_BASE_SIZES,
        "train.init_from": "google-bert/bert-base-uncased",
        "train.batch_size": 32,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = _PRESETS
