"""`mobilenetv2-cifar10`, and MobileNet's train-step cell."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core import WrapCell
from zoo_vision import ImageRecipe

_SHORT = {
    "schedule.warmup": 0.1,
    "schedule.start_lr": 0.0,
    "schedule.end_lr": 0.0,
    "train.lr": 0.05,
    "model.dropout": 0.2,
}
_SMALL = _SHORT | {"data.size": 32, "model.width": 0.25}


class MobileNetStep(WrapCell):
    """MobileNet's step: a fixed loss scale of 1024, and no clipping."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"fixed-loss-scale": {"scale": 1024.0}}


class MobileNetV2Cifar10(ImageRecipe):
    """Train or fine-tune MobileNetV2 on CIFAR-10, or on your own folders of images."""

    # These are TinyMS's.
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "mobilenetv2",
        "data.name": "images",
        "recipe.label_smoothing": 0.1,
        "optimizer.name": "momentum",
        "optimizer.weight_decay": 4e-5,
        "optimizer.decay_all": True,
        "schedule.name": "cosine",
        "schedule.warmup": 2 / 60,
        "schedule.start_lr": 1e-5,
        "schedule.end_lr": 1e-5,
        "wrap_cells.mobilenet-step": True,
        "train.batch_size": 32,
        "train.epochs": 60,
        "train.lr": 1e-3,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _SMALL | {"model.max_blocks": 7, "train.epochs": 10},
        "tiny": _SMALL | {"model.max_blocks": 3, "train.batch_size": 16, "train.steps": 60, "train.eval_every": 0},
        "cpu": _SHORT
        | {
            "data.size": 96,
            "optimizer.weight_decay": 5e-4,
            "train.batch_size": 64,
            "train.epochs": 30,
            "train.budget": 120_000,
            "train.eval_every": 0,
        },
    }
