"""A recipe for any image classifier. A family adds its defaults and presets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar

from annotated_types import Ge, Lt
from mindspore import nn

from zoo_core import Dataset, Labels, Model, Phase, Recipe, Setup, Splits, UserError, Weights, load_weights, say
from zoo_datasets.images import Images
from zoo_models.vision import ImageClassifier
from zoo_vision import pretrained
from zoo_vision.samples import write_shapes
from zoo_vision.task import ImageLoss, ImageTask


class ImageRecipe(Recipe):
    model_kind: ClassVar[type[Model]] = ImageClassifier
    data_kind: ClassVar[type[Dataset]] = Images
    loss: ClassVar[str] = "cross-entropy, with optional label smoothing"
    real_data: ClassVar[str] = "cifar10"

    label_smoothing: Annotated[float, Ge(0), Lt(1)] = 0.0
    """Share of the target that is spread over the other classes."""
    freeze_backbone: bool = False
    """Train only the dense layers on top of the start weights. Batch norm keeps its statistics."""
    labels: tuple[str, ...] = ()
    """Names for the outputs of weights that were trained elsewhere, in order."""

    def write_sample(self, folder: Path) -> None:
        write_shapes(folder)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if self.freeze_backbone and setup.start is None:
            raise UserError("recipe.freeze_backbone would freeze random weights. Give trained ones with --init-from.")
        found = Labels.learn((example.label for example in data.whole_train), data.train.origin) if data else None
        if setup.start is not None:
            pretrained.follow_weights(setup, setup.start)
            known = self._labels_of(setup.start)
            if setup.importing:
                found = self._imported_labels(setup, setup.start, known, found)
            elif known and found and known.same_classes(found):  # the head is kept, and with it the order
                found = known
        assert found is not None
        found.save(setup.assets)

    def task(self, setup: Setup) -> ImageTask:
        data, labels = setup.config.data, Labels.load(setup.assets)
        assert isinstance(data, Images)
        return ImageTask(setup.config.model.build(classes=len(labels), size=data.size), data, labels)

    def phases(self, setup: Setup, task: ImageTask) -> Sequence[Phase]:
        if self.freeze_backbone:
            for parameter in task.network.features.get_parameters():
                parameter.requires_grad = False
            for _, cell in task.network.features.cells_and_names():
                if isinstance(cell, nn.BatchNorm2d):
                    cell.use_batch_statistics = False
        return [Phase(ImageLoss(task.network, self.label_smoothing))]

    def start(self, setup: Setup, task: ImageTask) -> None:
        if setup.start is not None:
            known = self._labels_of(setup.start)
            keep_head = setup.importing or (known is not None and known.same_order(task.labels))
            tensors = pretrained.tensors_of(setup, setup.start)
            load_weights(task.network, tensors, setup.start.name, new=() if keep_head else ["classifier."])

    def _labels_of(self, weights: Weights) -> Labels | None:
        return Labels(self.labels) if self.labels else pretrained.labels_of(weights)

    def _imported_labels(self, setup: Setup, weights: Weights, known: Labels | None, found: Labels | None) -> Labels:
        # Without a head any count will do: the loader goes on to say what is missing.
        outputs = len(pretrained.tensors_of(setup, weights).get("classifier.weight", found or "ab"))
        # torchvision's ImageFolder numbers its classes in plain alphabetical order.
        labels = known or Labels(sorted(found.names) if found else range(outputs))
        if len(labels) != outputs or len(set(labels.names)) != outputs:
            raise UserError(
                f"{weights.name} has {outputs} outputs, but there are {len(set(labels.names))} distinct labels "
                f"({labels}). "
                "Name them all with --set recipe.labels=A,B,..., or fine-tune it with `zoo train --init-from`."
            )
        if not known:
            say(
                f"{weights.name} does not name its outputs, so they are taken as {labels}. "
                "recipe.labels gives other names."
            )
        return labels
