"""What the adapters of image classifiers share."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors.numpy import save_file

from zoo_core import Adapter, Model, UserError, Weights, say, text_files
from zoo_models import ImageClassifier

_IMAGENET = {
    "data.crop": 224 / 256,
    "data.padding": 0.0,
    "data.mean": (0.485, 0.456, 0.406),
    "data.std": (0.229, 0.224, 0.225),
}
_IMAGENET_CLASSES = Path(__file__).with_name("imagenet.txt")


class TorchvisionAdapter(Adapter):
    """The base of an adapter for an image classifier's weights under torchvision's names.

    By default it has the model rename the tensors, in `ImageClassifier.from_torchvision`, and takes ImageNet's usual
    preprocessing. A subclass sets `model_kind`, `model_name` and `sample_shapes`, and sets `last_resort` to False.
    """

    model_kind: ClassVar[type[Model]] = ImageClassifier
    model_name: ClassVar[str] = ""
    """The registered model that `image-classifier` takes for these weights, unless the user names one."""
    last_resort: ClassVar[bool] = True
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {"classifier.weight": (2, 4)}
    """Some tensors that only this kind of checkpoint has, with shapes. The adapter recognises it by their names."""

    def tensors(self, weights: Weights) -> dict[str, np.ndarray]:
        """The tensors under torchvision's names, without the `module.` that DataParallel puts before each.

        Override it for a library that has the same layers under other names.
        """
        return {name.removeprefix("module."): tensor for name, tensor in weights.tensors.items()}

    def recognises(self, weights: Weights) -> bool:
        if self.last_resort:
            return True  # the loader names any tensor that does not belong
        return self.sample_shapes.keys() <= {name.removeprefix("module.") for name in weights.tensors}

    def options(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        assert isinstance(model, ImageClassifier)
        return model.options_of(self.tensors(weights))

    def defaults(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        return _IMAGENET if self.options(weights, model).get("data.size", 224) == 224 else {}

    def to_ours(self, weights: Weights, model: Model) -> Mapping[str, np.ndarray]:
        assert isinstance(model, ImageClassifier)
        return model.from_torchvision(self.tensors(weights))

    def labels(self, weights: Weights) -> list[str] | None:
        """The names of the outputs, if they are known: by default the lines of a labels.txt beside the weights."""
        listed = weights.file("labels.txt")
        return [name for name in map(str.strip, text_files.read_lines(listed)) if name] if listed else None

    def write_sample(self, folder: Path) -> None:
        tensors = {name: np.ones(shape, np.float32) for name, shape in self.sample_shapes.items()}
        save_file(tensors, folder / "model.safetensors")


class TimmAdapter(TorchvisionAdapter):
    """The base of an adapter for timm's weights, whose config.json gives their preprocessing and labels."""

    last_resort: ClassVar[bool] = False
    usual_crop: ClassVar[float] = 0.875
    """timm's `crop_pct` for weights that come without a config.json."""

    def config(self, weights: Weights) -> dict[str, Any]:
        """The content of timm's config.json, or an empty dict. A mirror of the hub may have only the tensors."""
        try:
            file = weights.file("config.json")
        except UserError:
            say(f"The config.json of {weights.name} could not be downloaded.", once=True)
            return {}
        return text_files.read_json(file) if file else {}

    def defaults(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        stated = self.config(weights).get("pretrained_cfg", {})
        size, interpolation = stated.get("input_size", [224])[-1], stated.get("interpolation", "bicubic")
        if stated.get("crop_mode", "center") != "center" or interpolation not in ("bilinear", "bicubic"):
            raise UserError(
                f"{weights.name} wants the crop_mode {stated.get('crop_mode')} with {interpolation} resizing. zoo cuts "
                "out the centre, and resizes bilinearly or bicubically. Give the weights file without its config.json."
            )
        return (
            _IMAGENET
            | {f"data.{name}": tuple(stated[name]) for name in ("mean", "std") if name in stated}
            | {"data.crop": min(size / math.floor(size / stated.get("crop_pct", self.usual_crop)), 1.0)}
            | {"data.interpolation": interpolation}
            | ({} if size == 224 else {"data.size": size})
        )

    def labels(self, weights: Weights) -> list[str] | None:
        if named := super().labels(weights) or self.config(weights).get("label_names"):
            return list(named)
        heads = [own for name, own in weights.tensors.items() if name.endswith(("classifier.bias", "fc.bias"))]
        if [len(head) for head in heads] != [1000]:
            return None
        say(f"{weights.name} has 1,000 outputs, which are taken as ImageNet's classes.", once=True)
        return list(text_files.read_lines(_IMAGENET_CLASSES))
