"""`image-classifier`: transfer learning on a user's own photos."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, ClassVar

from zoo_core import Phase, Rows, Setup, Splits, say
from zoo_vision import pretrained
from zoo_vision.head import fit_head
from zoo_vision.recipe import ImageRecipe
from zoo_vision.task import ImageTask

# Fine-tuning aims to see this many images, within these bounds on the epochs.
_IMAGES, _FEWEST_EPOCHS, _MOST_EPOCHS = 4000, 3, 20
_FROM_SCRATCH = {"train.lr": 2e-3, "train.epochs": 60}
_SMALL = {
    "train.init_from": "scratch", "data.size": 32, "data.min_area": 0.6,
    "model.width": 0.25, "recipe.label_smoothing": 0.0, "train.lr": 5e-3,
}  # fmt: skip


class ImageClassifierRecipe(ImageRecipe):
    """Classify your own photos: fit a head on a pretrained network's features, then fine-tune all of it."""

    real_data: ClassVar[str] = "YOUR_FOLDER_OF_CLASS_FOLDERS"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "mobilenetv2",
        "data.name": "images",
        "data.min_area": 0.35,
        "recipe.label_smoothing": 0.1,
        "optimizer.name": "adamw",
        "optimizer.weight_decay": 0.05,
        "schedule.name": "cosine",
        "schedule.warmup": 0.1,
        "train.init_from": "timm/mobilenetv2_100.ra_in1k",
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
    """Before fine-tuning, fit a new head to the pretrained network's features by logistic regression."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.given("train.init_from"):
            if setup.start is not None:
                pretrained.follow_model(setup, setup.start)
        elif setup.config.train.init_from != "scratch":
            if not (usual := pretrained.model_of(setup).usual_weights()):
                say(
                    "No pretrained weights are known for this model, so it starts from random ones, which needs many "
                    "thousands of images. --init-from gives it others.",
                    style="yellow",
                )
            setup.prefer({"train.init_from": usual or "scratch"})
        super().prepare(setup, data)
        if data is not None and not setup.importing and setup.config.preset not in ("demo", "tiny"):
            if setup.start is None:
                setup.prefer(_FROM_SCRATCH)
            else:
                rows = max(sum(1 for _ in islice(data.train, _IMAGES)), 1)
                setup.prefer({"train.epochs": min(max(round(_IMAGES / rows), _FEWEST_EPOCHS), _MOST_EPOCHS)})

    def phases(self, setup: Setup, task: ImageTask) -> Sequence[Phase]:
        def initialize(rows: Rows) -> None:
            if self.fit_head and setup.start is not None and (head := self._new_head(setup, task)):
                fit_head(task, head, setup.config.train.seed, rows)

        return [replace(phase, initialize=initialize) for phase in super().phases(setup, task)]
