"""A recipe for any image classifier. A family adds its defaults and presets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Lt
from mindspore import nn

from zoo_core import Dataset, Labels, Model, Phase, Recipe, Setup, Splits, UserError, Weights, load_weights
from zoo_datasets import Images
from zoo_models import ImageClassifier, head_paths, in_head_order, keeps_head
from zoo_vision import pretrained
from zoo_vision.samples import write_shapes
from zoo_vision.task import ImageLoss, ImageTask


class ImageRecipe(Recipe):
    """The base of a recipe that classifies images with any `ImageClassifier`.

    It reads the data, loads start weights through their adapter, and trains with cross-entropy. A subclass needs only
    `defaults` and `presets`.
    """

    model_kind: ClassVar[type[Model]] = ImageClassifier
    data_kind: ClassVar[type[Dataset]] = Images
    loss: ClassVar[str] = "cross-entropy, with optional label smoothing"
    real_data: ClassVar[str] = "cifar10"

    label_smoothing: Annotated[float, Ge(0), Lt(1)] = 0.0
    """Share of the target that is spread over the other classes."""
    mixup: Annotated[float, Ge(0)] = 0.0
    """Above 0, training blends pairs of images, by a share drawn from Beta(mixup, mixup). 0.2 is usual."""
    cutmix: Annotated[float, Ge(0)] = 0.0
    """Above 0, training pastes a patch of one image into another, with an area from Beta(cutmix, cutmix), such as 1."""
    freeze_backbone: bool = False
    """Freeze the network's cell `features`, or if it has none, all but the head. Batch norm keeps its statistics."""
    labels: tuple[str, ...] = ()
    """Names for the outputs of weights that were trained elsewhere, in order."""

    @classmethod
    def migrate(cls, run_format: int, options: dict[str, Any], assets: Path) -> None:
        """In format 1, each image of floats or 16 bits had its own range, unless `data.white` gave one."""
        super().migrate(run_format, options, assets)
        options.setdefault("data.whites", [0])

    def write_sample(self, folder: Path) -> None:
        write_shapes(folder)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if self.freeze_backbone and setup.start is None:
            raise UserError("recipe.freeze_backbone would freeze random weights. Give trained ones with --init-from.")
        if setup.importing:  # the data's labels must be among those of the weights
            setup.prefer({"data.odd_labels": "keep"}, "the imported weights")
        images = setup.config.data
        assert isinstance(images, Images)
        learned = images.learn_classes((each.label for each in data.whole_train), data.train.origin) if data else None
        found = learned
        if setup.start is not None:
            pretrained.follow_weights(setup, setup.start)
            known = self._labels_of(setup, setup.start)
            if setup.importing:
                found = self._imported_labels(setup, setup.start, known, found)
            elif found:
                found = in_head_order(found, known)
        assert found is not None
        found.save(setup.assets)
        images.settle_positive(setup, found, setup.start, learned=learned)

    def task(self, setup: Setup) -> ImageTask:
        data, labels = setup.config.data, Labels.load(setup.assets)
        assert isinstance(data, Images)
        network = setup.config.model.build(classes=len(labels), size=data.size)
        return ImageTask(network, data, labels, self.mixup, self.cutmix)

    def phases(self, setup: Setup, task: ImageTask) -> Sequence[Phase]:
        if self.freeze_backbone:
            _freeze_backbone(task.network, _head(setup, task.network, len(task.labels)))
        return [Phase(ImageLoss(task.network, self.label_smoothing))]

    def start(self, setup: Setup, task: ImageTask) -> None:
        if setup.start is not None:
            tensors = pretrained.tensors_of(setup, setup.start)
            load_weights(task.network, tensors, setup.start.name, new=self.new_head(setup, task))

    def new_head(self, setup: Setup, task: ImageTask) -> list[str]:
        """List the weights that stay random, because the head of the start weights is for other labels."""
        if setup.start is None or setup.importing:
            return []
        head, known = _head(setup, task.network, len(task.labels)), self._labels_of(setup, setup.start)
        kept = keeps_head(task.network, head, task.labels, pretrained.tensors_of(setup, setup.start), known)
        return [] if kept else head

    def _labels_of(self, setup: Setup, weights: Weights) -> Labels | None:
        return Labels(self.labels) if self.labels else pretrained.labels_of(setup, weights)

    def _imported_labels(self, setup: Setup, weights: Weights, known: Labels | None, found: Labels | None) -> Labels:
        # Without a head any count will do: the loader goes on to say what is missing.
        tensors = pretrained.tensors_of(setup, weights)
        head = ["classifier.weight"] if "classifier.weight" in tensors else _head(setup, None, 2)
        outputs = next((len(tensors[path]) for path in head if path in tensors), len(found) if found else 2)
        labels = known or Labels.of_unnamed_outputs(outputs, found, weights.name)
        if len(labels) != outputs or len(set(labels.names)) != outputs:
            raise UserError(
                f"{weights.name} has {outputs} outputs, but there are {len(set(labels.names))} distinct labels "
                f"({labels}). "
                "Name them all with --set recipe.labels=A,B,..., or fine-tune it with `zoo train --init-from`."
            )
        return labels


def _head(setup: Setup, network: nn.Cell | None, classes: int) -> list[str]:
    model, size = setup.config.model, setup.config.value("data.size")

    def build(outputs: int) -> nn.Cell:
        return model.build(classes=outputs, size=size)

    return head_paths(build(classes) if network is None else network, classes, build)


def _freeze_backbone(network: nn.Cell, head: Sequence[str]) -> None:
    named = isinstance(getattr(network, "features", None), nn.Cell)
    for path, parameter in network.parameters_and_names():
        if path not in head and (not named or path.startswith("features.")):
            parameter.requires_grad = False
    for _, cell in network.cells_and_names():
        if hasattr(cell, "use_batch_statistics") and not cell.gamma.requires_grad:
            cell.use_batch_statistics = False
