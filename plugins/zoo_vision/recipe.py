"""A recipe for any image classifier. A family adds its defaults and presets."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Lt
from mindspore import nn

from zoo_core import (
    Dataset,
    Labels,
    Model,
    Phase,
    Recipe,
    Setup,
    Splits,
    UserError,
    WeightFormat,
    Weights,
    kernels,
    load_weights,
    say,
)
from zoo_datasets import Images
from zoo_models import (
    ImageClassifier,
    OneClass,
    OneNumber,
    Readout,
    SeveralLabels,
    head_paths,
    in_head_order,
    keeps_head,
)
from zoo_vision import pretrained
from zoo_vision.exporting import HuggingFaceFolder
from zoo_vision.pretrained import images_of
from zoo_vision.samples import write_shapes
from zoo_vision.task import ImageLoss, ImageTask


class ImageRecipe(Recipe):
    """The base of a recipe that classifies images with any `ImageClassifier`.

    It reads the data, loads start weights through their adapter, and learns classes, several labels or a number. A
    subclass needs only `defaults` and `presets`.
    """

    model_kind: ClassVar[type[Model]] = ImageClassifier
    data_kind: ClassVar[type[Dataset]] = Images
    loss: ClassVar[str] = "cross-entropy for classes and for labels; squared error for numbers"
    real_data: ClassVar[str] = "cifar10"
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {"huggingface": HuggingFaceFolder()}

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
        if setup.start is not None:
            pretrained.follow_weights(setup, setup.start)
        if setup.importing:
            assert setup.start is not None
            self._import_head(setup, setup.start, data)
            return
        assert data is not None
        if images_of(setup).target_kind == OneNumber.kind:
            OneNumber.save_scale((example.label for example in data.train), setup.assets)
            return
        learned = _learn_labels(setup, data)
        _store(setup, in_head_order(learned, self._labels_of(setup, setup.start) if setup.start else None), learned)

    def _import_head(self, setup: Setup, weights: Weights, data: Splits | None) -> None:
        tensors = pretrained.tensors_of(setup, weights)
        head = ["classifier.weight"] if "classifier.weight" in tensors else _head(setup, None, 2)
        outputs = next((len(tensors[path]) for path in head if path in tensors), None)
        if outputs is None and pretrained.model_of(setup).builds_without_head:
            if data or self.labels:
                raise UserError(f"{weights.name} has no trained head. Train one with `zoo train --init-from`.")
            say(f"{weights.name} has no head, so this run predicts a vector for each image.")
            return
        trained = pretrained.task_of(setup, weights) or (OneNumber.kind if outputs == 1 else "")
        if trained or weights.options:
            found = images_of(setup).target_kind
            if data and found != (trained or OneClass.kind):
                raise UserError(
                    f"{weights.name} was trained for {trained or OneClass.kind}, but the data is for {found}. "
                    "Fine-tune it with `zoo train --init-from`."
                )
            setup.prefer({"data.task": trained} if trained else {}, weights.name)
        if images_of(setup).target_kind == OneNumber.kind:
            if scale := weights.file(OneNumber.FILE) if weights.options else None:
                shutil.copyfile(scale, setup.assets / OneNumber.FILE)
            return
        learned = _learn_labels(setup, data) if data else None
        outputs = outputs or (len(learned) if learned else 2)  # any count will do: the loader says what is missing
        labels = self._labels_of(setup, weights) or Labels.of_unnamed_outputs(outputs, learned, weights.name)
        if len(labels) != outputs or len(set(labels.names)) != outputs:
            raise UserError(
                f"{weights.name} has {outputs} outputs, but there are {len(set(labels.names))} distinct labels "
                f"({labels}). "
                "Name them all with --set recipe.labels=A,B,..., or fine-tune it with `zoo train --init-from`."
            )
        _store(setup, labels, learned)

    def task(self, setup: Setup) -> ImageTask:
        data, labels = images_of(setup), Labels.find(setup.assets) or Labels([])
        is_number = data.target_kind == OneNumber.kind
        network = setup.config.model.build(classes=len(labels) or int(is_number), size=data.size)
        readout: Readout | None = None
        if is_number:
            readout = OneNumber(OneNumber.read_scale(setup.assets / OneNumber.FILE))
        elif data.target_kind == SeveralLabels.kind:
            readout = SeveralLabels(labels, network)
        elif labels:
            readout = OneClass(labels, data.positive_in(labels), self.label_smoothing)
        return ImageTask(network, data, readout, self.mixup, self.cutmix)

    def phases(self, setup: Setup, task: ImageTask) -> Sequence[Phase]:
        assert task.readout is not None
        if self.freeze_backbone:
            _freeze_backbone(task.network, self._head_of(setup, task))
        return [Phase(ImageLoss(task.network, task.readout.criterion()))]

    def start(self, setup: Setup, task: ImageTask) -> None:
        if setup.start is not None:
            tensors = self._start_tensors(setup, task)
            load_weights(task.network, tensors, setup.start.name, new=self._new_head(setup, task))

    def _start_tensors(self, setup: Setup, task: ImageTask) -> Mapping[str, np.ndarray]:
        """The start weights by their paths in the network. A run that trains fits thresholds of its own."""
        assert setup.start is not None
        tensors = dict(pretrained.tensors_of(setup, setup.start))
        stored = tensors.pop(SeveralLabels.THRESHOLDS, None)
        if isinstance(task.readout, SeveralLabels):
            tensors[SeveralLabels.THRESHOLDS] = (
                stored if setup.importing and stored is not None else task.readout.thresholds
            )
        return tensors

    def _head_of(self, setup: Setup, task: ImageTask) -> list[str]:
        """List the weights of the head."""
        return _head(setup, task.network, task.outputs)

    def _new_head(self, setup: Setup, task: ImageTask) -> list[str]:
        """List the weights that stay random, because the head of the start weights is for other labels."""
        if setup.start is None or setup.importing:
            return []
        head, kind = self._head_of(setup, task), pretrained.task_of(setup, setup.start) or OneClass.kind
        if not task.labels or kind != task.data.target_kind:  # numbers have another scale in each run
            return head
        tensors, known = pretrained.tensors_of(setup, setup.start), self._labels_of(setup, setup.start)
        return [] if keeps_head(task.network, head, task.labels, tensors, known) else head

    def _labels_of(self, setup: Setup, weights: Weights) -> Labels | None:
        return Labels(self.labels) if self.labels else pretrained.labels_of(setup, weights)


def _learn_labels(setup: Setup, data: Splits) -> Labels:
    images, seen = images_of(setup), (example.label for example in data.whole_train)
    learn = images.learn_labels if images.target_kind == SeveralLabels.kind else images.learn_classes
    return learn(seen, data.train.origin)


def _store(setup: Setup, labels: Labels, learned: Labels | None) -> None:
    labels.save(setup.assets)
    if (images := images_of(setup)).target_kind == OneClass.kind:
        images.settle_positive(setup, labels, setup.start, learned=learned)


def _head(setup: Setup, network: nn.Cell | None, classes: int) -> list[str]:
    model, size = setup.config.model, setup.config.value("data.size")

    def build(outputs: int) -> nn.Cell:
        with kernels.blank_weights():
            return model.build(classes=outputs, size=size)

    paths = head_paths(build(classes) if network is None else network, classes, build)
    return [path for path in paths if path != SeveralLabels.THRESHOLDS]


def _freeze_backbone(network: nn.Cell, head: Sequence[str]) -> None:
    named = isinstance(getattr(network, "features", None), nn.Cell)
    for path, parameter in network.parameters_and_names():
        if path not in head and (not named or path.startswith("features.")):
            parameter.requires_grad = False
    for _, cell in network.cells_and_names():
        if hasattr(cell, "use_batch_statistics") and not cell.gamma.requires_grad:
            cell.use_batch_statistics = False
