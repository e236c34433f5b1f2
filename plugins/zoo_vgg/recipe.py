"""`vgg16-cifar10`, and VGG's train-step cell."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core import WrapCell
from zoo_vision import ImageRecipe

_CPU = {
    "data.size": 32,
    "model.init": "kaiming",
    "optimizer.weight_decay": 5e-4,
    "optimizer.decay_all": True,
    "schedule.name": "cosine",
    "schedule.warmup": 0.1,
    "train.batch_size": 64,
    "train.lr": 0.02,
}
_SMALL = _CPU | {"model.init": "xavier", "model.dropout": 0.1}


class VggStep(WrapCell):
    """VGG's step is the plain one: no loss scale and no clipping."""


class Vgg16Cifar10(ImageRecipe):
    """Train or fine-tune VGG16 on CIFAR-10, or on your own folders of images."""

    # These are TinyMS's.
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "vgg16",
        "model.init": "normal",
        "data.name": "images",
        "optimizer.name": "momentum",
        "wrap_cells.vgg-step": True,
        "train.batch_size": 32,
        "train.epochs": 90,
        "train.lr": 0.01,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _SMALL | {"model.width": 0.125, "model.hidden": 128, "train.batch_size": 32, "train.epochs": 10},
        "tiny": _SMALL
        | {
            "model.width": 0.0625,
            "model.hidden": 64,
            "train.batch_size": 16,
            "train.steps": 60,
            "train.eval_every": 0,
        },
        "cpu": _CPU | {"train.epochs": 30, "train.budget": 100_000, "train.eval_every": 0},
        "tinyms": {"train.keep": 10},
        "modelzoo": {
            "model.init": "xavier",
            "model.dropout": 0.0,
            "optimizer.weight_decay": 5e-4,
            "schedule.name": "polynomial",
            "schedule.power": 2.0,
            "schedule.warmup": 5 / 70,
            "schedule.start_lr": 0.01,
            "train.batch_size": 64,
            "train.epochs": 70,
            "train.lr": 0.1,
        },
    }
