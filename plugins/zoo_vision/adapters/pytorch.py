"""What the adapters for weights under the names of torchvision and timm share."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors.numpy import save_file

from zoo_core import Adapter, Model, UserError, Weights, say, text_files
from zoo_models import ImageClassifier, OneNumber, SeveralLabels

IMAGENET = {
    "data.crop": 224 / 256,
    "data.padding": 0.0,
    "data.draft": False,
    "data.mean": (0.485, 0.456, 0.406),
    "data.std": (0.229, 0.224, 0.225),
}
# They act only in training, or the tensors tell them.
_HARMLESS_ARGS = ("num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last", "bn_momentum")
_NORM_TENSORS = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}
_IMAGENET_CLASSES = Path(__file__).with_name("imagenet.txt")


class TorchvisionAdapter(Adapter):
    """The base of an adapter for an image classifier's weights under torchvision's names.

    It takes ImageNet's usual preprocessing, and by itself leaves the tensors' names as they are. A subclass sets
    `model_kind`, `model_name` and `sample_shapes`, sets `last_resort` to False, and writes `layers` or `to_ours`.
    """

    model_kind: ClassVar[type[Model]] = ImageClassifier
    model_name: ClassVar[str] = ""
    """The registered model that `image-classifier` takes for these weights, unless the user names one."""
    last_resort: ClassVar[bool] = True
    architectures: ClassVar[tuple[str, ...] | None] = None
    """timm's names of the networks that it reads. If they are given, a config.json decides before any download."""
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
        if self.architectures is not None and (architecture := architecture_of(weights)):
            return architecture in self.architectures
        return self.sample_shapes.keys() <= {name.removeprefix("module.") for name in weights.tensors}

    def defaults(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        return IMAGENET if self.options(weights, model).get("data.size", 224) == 224 else {}

    def layers(self, model: Any) -> Mapping[str, str]:
        """Map torchvision's path of each layer to the network's. The path of a batch norm ends in `.norm`."""
        return {}

    def to_ours(self, weights: Weights, model: Model) -> Mapping[str, np.ndarray]:
        return renamed(self.tensors(weights), self.layers(model))

    def states_preprocessing(self, weights: Weights) -> bool:
        """Whether `defaults` come from a file of the weights."""
        return False

    def task(self, weights: Weights) -> str:
        """What the head was trained for, as `data.task` names it. It is empty if no file says."""
        return ""

    def labels(self, weights: Weights) -> list[str] | None:
        """The names of the outputs, if they are known: by default the lines of a labels.txt beside the weights."""
        listed = weights.spare_file("labels.txt")
        return [name for name in map(str.strip, text_files.read_lines(listed)) if name] if listed else None

    def write_sample(self, folder: Path) -> None:
        tensors = {name: np.ones(shape, np.float32) for name, shape in self.sample_shapes.items()}
        save_file(tensors, folder / "model.safetensors")


class TimmAdapter(TorchvisionAdapter):
    """The base of an adapter for timm's weights, whose config.json gives their preprocessing and labels."""

    last_resort: ClassVar[bool] = False
    usual_crop: ClassVar[float] = 0.875
    """timm's `crop_pct` for weights that come without a config.json."""
    model_args: ClassVar[Mapping[str, Any]] = {"in_chans": 3, "global_pool": "avg"}
    """Arguments of timm's constructor that the model has, with the one value that each may have. `options` can follow
    further ones, which have the value `...` here.
    """

    def config(self, weights: Weights) -> dict[str, Any]:
        """The content of timm's config.json, or an empty dict. Its first versions had no `pretrained_cfg` around it."""
        config = text_files.read_json(file) if (file := weights.file("config.json")) else {}
        if "pretrained_cfg" not in config and "input_size" in config:
            return {"pretrained_cfg": config, "label_names": config.get("labels"), **config}
        return config

    def defaults(self, weights: Weights, model: Model) -> Mapping[str, Any]:
        config = self.config(weights)
        self._check_model_args(config, weights.name)
        stated = config.get("pretrained_cfg", {})
        size, interpolation = stated.get("input_size", [224])[-1], stated.get("interpolation", "bicubic")
        mode = stated.get("crop_mode", "center")
        if mode not in ("center", "squash") or interpolation not in ("bilinear", "bicubic"):
            raise UserError(
                f"{weights.name} wants the crop_mode {mode} with {interpolation} resizing. zoo cuts "
                "out the centre, and resizes bilinearly or bicubically. Give the weights file without its config.json."
            )
        return (
            IMAGENET
            | {f"data.{name}": tuple(stated[name]) for name in ("mean", "std") if name in stated}
            | {"data.crop": min(size / math.floor(size / stated.get("crop_pct", self.usual_crop)), 1.0)}
            | {"data.interpolation": interpolation}
            | ({"data.resizing": "stretch"} if mode == "squash" else {})
            | ({} if size == 224 else {"data.size": size})
        )

    def states_preprocessing(self, weights: Weights) -> bool:
        return "pretrained_cfg" in self.config(weights)

    def task(self, weights: Weights) -> str:
        return task_in(self.config(weights))

    def to_ours(self, weights: Weights, model: Model) -> Mapping[str, np.ndarray]:
        return {**super().to_ours(weights, model), **thresholds_in(self.config(weights))}

    def _check_model_args(self, config: Mapping[str, Any], source: str) -> None:
        """Refuse a variant that no tensor's shape gives away, such as one with another activation or stride."""
        arguments = {"global_pool": config.get("global_pool") or "avg"} | (config.get("model_args") or {})
        for name, value in arguments.items():
            if name not in _HARMLESS_ARGS and self.model_args.get(name) not in (value, ...):
                raise UserError(
                    f"{source} was built with {name}={value!r} (config.json), which this model does not have. Give "
                    "weights of the plain architecture, or install a plugin that has this one."
                )

    def labels(self, weights: Weights) -> list[str] | None:
        if listed := super().labels(weights):
            return listed
        if isinstance(named := self.config(weights).get("label_names"), Mapping):  # by the number of each output
            if not all(map(str.isdecimal, named)):
                raise UserError(
                    f"The label_names of {weights.name} do not go by the numbers of its outputs. Name the outputs in "
                    "their order: --set recipe.labels=FIRST,SECOND,..."
                )
            return [named.get(str(number), str(number)) for number in range(max(map(int, named), default=-1) + 1)]
        if named:
            return list(named)
        heads = [tensor for name, tensor in weights.tensors.items() if name.endswith(("classifier.bias", "fc.bias"))]
        if [len(head) for head in heads] != [1000]:
            return None
        say(f"{weights.name} has 1,000 outputs, which are taken as ImageNet's classes.", once=True)
        return list(text_files.read_lines(_IMAGENET_CLASSES))


def architecture_of(weights: Weights) -> str:
    """What a config.json of timm or of transformers calls the network. It is empty if there is no such file."""
    config = text_files.read_json(file) if (file := weights.spare_file("config.json")) else None
    return str(config.get("architecture") or weights.model_type) if isinstance(config, dict) else ""


def task_in(config: Mapping[str, Any]) -> str:
    tasks = {SeveralLabels.PROBLEM_TYPE: SeveralLabels.kind, "regression": OneNumber.kind}
    return tasks.get(config.get("problem_type") or "", "")


def thresholds_in(config: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """zoo's own export notes them there."""
    stated = (config.get("zoo") or {}).get(SeveralLabels.THRESHOLDS)
    return {SeveralLabels.THRESHOLDS: np.array(stated, np.float32)} if stated else {}


def renamed(tensors: Mapping[str, np.ndarray], layers: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Gives PyTorch's tensors the network's paths. `layers` has our path for theirs, of a layer or of one tensor."""
    ours = {}
    for name, tensor in tensors.items():
        layer, _, leaf = name.rpartition(".")
        if layer not in layers:  # an unknown one keeps its name, so that the loader can report it
            ours[layers.get(name, name)] = tensor
        elif leaf != "num_batches_tracked":
            leaf = _NORM_TENSORS.get(leaf, leaf) if layers[layer].endswith(".norm") else leaf
            ours[f"{layers[layer]}.{leaf}"] = tensor
    return ours


def renamed_back(tensors: Mapping[str, np.ndarray], layers: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The reverse of `renamed`."""
    paths, leaves = ({ours: theirs for theirs, ours in table.items()} for table in (layers, _NORM_TENSORS))
    theirs = {}
    for path, tensor in tensors.items():
        layer, _, leaf = path.rpartition(".")
        theirs[f"{paths[layer]}.{leaves.get(leaf, leaf)}" if layer in paths else paths.get(path, path)] = tensor
        if leaf == "moving_mean" and layer in paths:
            theirs[f"{paths[layer]}.num_batches_tracked"] = np.zeros((), np.int64)
    return theirs
