"""`image-classifier`: transfer learning on a user's own photos."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
from mindspore import nn

from zoo_core import Phase, Rows, Setup, Splits, kernels, load_weights, say
from zoo_models import OneClass, Vit
from zoo_vision import pretrained
from zoo_vision.features import Features, Survey
from zoo_vision.recipe import ImageRecipe
from zoo_vision.task import ImageTask


class _Effort(NamedTuple):
    """What a default run spends, so that a few hundred photos take under five minutes on two cores."""

    images: int
    """Fine-tuning aims to see so many, within `fewest_epochs` and `_MOST_EPOCHS`."""
    fewest_epochs: int
    rows_for_head: int
    good_enough: float
    """With this held-out accuracy of the head, so short a fine-tuning gains nothing."""


_OF_CONVOLUTIONS, _OF_TRANSFORMERS = _Effort(4000, 3, 5000, 0.95), _Effort(900, 1, 2000, 0.8)
_MOST_EPOCHS = 20
_FOR_TRANSFORMERS = {"train.lr": 3e-5, "train.batch_size": 8, "train.eval_batch_size": 4}
_TRAINED_BLOCKS = 4
# A run has at least one update. At this rate it leaves the fitted head as good as unchanged.
_HEAD_ALONE = {"recipe.freeze_backbone": True, "train.epochs": None, "train.steps": 1, "train.lr": 1e-6}
# A user who gives one of these has decided how to fine-tune.
_CHOICES = ("train.epochs", "train.steps", "train.lr", "train.lora", "train.freeze", "recipe.freeze_backbone")
_CHOICES_OF_RATES = ("train.groups", "train.layer_decay")
_SHAPE_FEATURES = (
    "data.size",
    "data.crop",
    "data.interpolation",
    "data.resizing",
    "data.mean",
    "data.std",
    "train.convert",
    "train.precision",
    "train.device",
)
_SMALL = {
    "train.init_from": "scratch",
    "data.size": 32,
    "data.min_area": 0.6,
    "model.name": "mobilenetv2",
    "model.width": 0.25,
    "recipe.label_smoothing": 0.0,
    "train.lr": 5e-3,
}


class ImageClassifierRecipe(ImageRecipe):
    """Learn classes, labels or a number from your own photos, on a pretrained network."""

    real_data: ClassVar[str] = "YOUR_FOLDER_OF_CLASS_FOLDERS"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "dinov2",
        "data.name": "images",
        "data.min_area": 0.35,
        "data.flip": False,
        "data.resizing": "transformers",
        "recipe.label_smoothing": 0.1,
        "optimizer.name": "adamw",
        "optimizer.weight_decay": 0.05,
        "schedule.name": "cosine",
        "schedule.warmup": 0.1,
        "train.init_from": "facebook/dinov2-small",
        "train.batch_size": 32,
        "train.lr": 3e-4,
        "train.eval_every": 0,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _SMALL | {"model.max_blocks": 7, "train.epochs": 10},
        "tiny": _SMALL | {"model.max_blocks": 3, "train.batch_size": 16, "train.steps": 60},
        "cpu": {"train.budget": 100_000},
    }

    fit_head: bool = True
    """Before fine-tuning, fit a new head to the pretrained network's features by logistic or ridge regression."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        _choose_model(setup)
        super().prepare(setup, data)
        is_transformer = isinstance(setup.config.model, Vit)
        if is_transformer:  # small batches stay in the caches
            setup.prefer({"train.eval_batch_size": _FOR_TRANSFORMERS["train.eval_batch_size"]}, "a Transformer")
        if data is None or setup.importing or setup.config.preset in ("demo", "tiny"):
            return
        if setup.start is None:
            setup.prefer({"train.lr": 3e-4 if is_transformer else 2e-3, "train.epochs": 60}, "training from scratch")
            return
        effort = _effort(setup)
        rows = max(sum(1 for _ in islice(data.train, effort.images)), 1)
        epochs = min(max(effort.images // rows, effort.fewest_epochs), _MOST_EPOCHS)
        setup.prefer({"train.epochs": epochs}, "the number of training images")
        if is_transformer:
            setup.prefer(_FOR_TRANSFORMERS, "a pretrained Transformer")
        self._suit_to_images(setup, data)

    def _suit_to_images(self, setup: Setup, data: Splits) -> None:
        """Decides on held-out training images how much of the network trains, and whether mirroring is safe."""
        is_open = not any(map(setup.given, (*_CHOICES, *_CHOICES_OF_RATES)))
        survey = self._survey(setup, data) if is_open or not setup.given("data.flip") else None
        if survey and is_open and survey.has_all_rows and isinstance(survey.task.readout, OneClass):
            accuracy = survey.accuracy()
            say(f"A head on these features gets {accuracy:.0%} of held-out training images right.")
            if accuracy >= _effort(setup).good_enough and self.fit_head and self._new_head(setup, survey.task):
                say("That leaves little to gain, so only the head is trained. --epochs N fine-tunes all the network.")
                setup.prefer(_HEAD_ALONE, "the held-out accuracy of the head")
                return
        if is_open and isinstance(model := setup.config.model, Vit) and model.layers > _TRAINED_BLOCKS:
            frozen = "embeddings", *(f"layers.{number}" for number in range(model.layers - _TRAINED_BLOCKS))
            setup.prefer({"train.freeze": frozen}, "a short fine-tuning")
            say(f"The last {_TRAINED_BLOCKS} blocks are fine-tuned. --epochs N fine-tunes all the network.")
        if survey and not setup.given("data.flip"):
            is_safe = survey.mirroring_is_safe()
            setup.prefer({"data.flip": is_safe}, "the held-out scores of mirror images")
            say(
                "Mirror images keep their labels, so training mirrors half of the images."
                if is_safe
                else "Mirror images may not keep their labels, so none is mirrored. data.flip overrules this."
            )

    def _survey(self, setup: Setup, data: Splits) -> Survey | None:
        assert setup.start is not None
        task = self.task(setup)
        if setup.config.train.convert:
            kernels.convert(task.network)
        head = self._head_of(setup, task)
        fitted = {path: weight.asnumpy() for path, weight in task.network.parameters_and_names() if path in head}
        load_weights(task.network, {**self._start_tensors(setup, task), **fitted}, setup.start.name)
        task.network.set_train(False)
        return Survey.of(task, _last_layer(task, head), _features(setup), data) if head else None

    def search_space(self, defaults: Mapping[str, Any]) -> dict[str, str | Sequence[Any]]:
        """Where only the head is trained by default, the trials fine-tune."""
        if all(defaults[key] == value for key, value in _HEAD_ALONE.items()):
            rate = (
                _FOR_TRANSFORMERS["train.lr"]
                if defaults["model.name"] in ("vit", "dinov2")
                else self.defaults["train.lr"]
            )
            defaults = {**defaults, "train.lr": rate / 2, "train.steps": None, "train.epochs": 2}
        space = super().search_space(defaults)
        return space | ({"train.freeze": [defaults["train.freeze"], []]} if defaults["train.freeze"] else {})

    def phases(self, setup: Setup, task: ImageTask) -> Sequence[Phase]:
        def initialize(rows: Rows) -> None:
            if self.fit_head and (head := self._new_head(setup, task)):
                _features(setup).fit_head(task, _last_layer(task, head), rows)

        return [replace(phase, initialize=initialize) for phase in super().phases(setup, task)]


def _choose_model(setup: Setup) -> None:
    """The model follows the weights, or the weights follow the model."""
    if setup.given("train.init_from"):
        if setup.start is not None:
            pretrained.follow_model(setup, setup.start)
        else:
            setup.prefer({"model.name": "mobilenetv2"}, "training from scratch")
    elif setup.config.train.init_from != "scratch":
        if not (usual := pretrained.model_of(setup).usual_weights()):
            say(
                "No pretrained weights are known for this model, so it starts from random ones, which needs many "
                "thousands of images. --init-from gives it others.",
                style="yellow",
            )
        setup.prefer({"train.init_from": usual or "scratch"}, f"the model {setup.config.names['model']}")


def _effort(setup: Setup) -> _Effort:
    return _OF_TRANSFORMERS if isinstance(setup.config.model, Vit) else _OF_CONVOLUTIONS


def _features(setup: Setup) -> Features:
    assert setup.start is not None
    config = setup.config
    sizes = {name: value for name, value in vars(config.model).items() if name not in config.model.training_options}
    options = [config.value(key) for key in _SHAPE_FEATURES]
    known = _known_features(setup.start.fingerprint, repr([type(config.model), sizes, options]))
    return Features(_effort(setup).rows_for_head, config.train.seed, known)


@lru_cache(maxsize=1)
def _known_features(*backbone: object) -> dict[bytes, np.ndarray]:
    """`prepare` computes what the head needs, and each further fold or trial needs the same."""
    return {}


def _last_layer(task: ImageTask, head: Sequence[str]) -> nn.Cell:
    return dict(task.network.cells_and_names())[head[-1].rpartition(".")[0]]
