"""ResNet as transformers saves it, and as timm and torchvision do."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from safetensors.numpy import save_file

from zoo_core import Model, UserError, Weights
from zoo_models import ResNet
from zoo_vision.adapters.pytorch import IMAGENET, TimmAdapter, renamed_back
from zoo_vision.adapters.transformers import Fields, TransformersImageAdapter

Unit = tuple[str, str]
"""Their paths of a convolution and of its batch norm."""


def _layers(model: ResNet, stem: Unit, unit: Callable[[int, int, int | None], Unit]) -> dict[str, str]:
    """`unit` takes a stage, a block's place in it, and the number of a unit there, or None for the shortcut."""
    units = {"stem": stem}
    for number, (stage, place, *_) in enumerate(model.blocks()):
        units |= {f"blocks.{number}.units.{each}": unit(stage, place, each) for each in range(3)}
        units[f"blocks.{number}.shortcut"] = unit(stage, place, None)
    return {path: f"{ours}.{part}" for ours in units for path, part in zip(units[ours], ("conv", "norm"), strict=True)}


class ResNetAdapter(TransformersImageAdapter):
    """ResNet from Hugging Face."""

    model_kind: ClassVar[type[Model]] = ResNet
    model_type: ClassVar[str] = "resnet"
    class_name: ClassVar[str] = "ResNet"
    head: ClassVar[str] = "classifier.1"
    processor: ClassVar[str] = "ConvNext"
    required: ClassVar[Fields] = {"num_channels": 3, "hidden_act": "relu"}
    sample_sizes: ClassVar[Fields] = {"depths": (1, 1), "widths": (4, 8), "stem": 4}
    fields: ClassVar[Mapping[str, str]] = {
        "depths": "depths",
        "widths": "hidden_sizes",
        "stem": "embedding_size",
        "early_stride": "downsample_in_bottleneck",
        "first_stage_stride": "downsample_in_first_stage",
    }

    def layers(self, model: ResNet) -> Mapping[str, str]:
        def unit(stage: int, place: int, number: int | None) -> Unit:
            path = f"encoder.stages.{stage}.layers.{place}.{'shortcut' if number is None else f'layer.{number}'}"
            return f"{path}.convolution", f"{path}.normalization"

        return _layers(model, ("embedder.embedder.convolution", "embedder.embedder.normalization"), unit)

    def read_options(self, config: Fields) -> dict[str, Any]:
        found = super().read_options({"depths": (3, 4, 6, 3), "hidden_sizes": (256, 512, 1024, 2048), **config})
        return found | {"bottleneck": 0 if config.get("layer_type") == "basic" else 4}

    def write_config(self, model: ResNet, size: int, *, has_head: bool) -> dict[str, Any]:
        if model.bottleneck not in (0, 4):
            raise UserError("Hugging Face's resnet has only model.bottleneck=0 or 4. Use onnx.")
        layer_type = "bottleneck" if model.bottleneck else "basic"
        return super().write_config(model, size, has_head=has_head) | {"layer_type": layer_type}


class PyTorchResNet(TimmAdapter):
    """The plain and the wide ResNets of timm, and of torchvision, which names its weights alike."""

    model_kind: ClassVar[type[Model]] = ResNet
    model_name: ClassVar[str] = "resnet"
    architectures: ClassVar[tuple[str, ...] | None] = (
        *(f"resnet{layers}" for layers in (18, 26, 34, 50, 101, 152)),
        "wide_resnet50_2",
        "wide_resnet101_2",
    )
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "conv1.weight": (4, 3, 7, 7),
        "layer1.0.bn1.running_var": (4,),
    }

    def layers(self, model: ResNet) -> Mapping[str, str]:
        def unit(stage: int, place: int, number: int | None) -> Unit:
            path = f"layer{stage + 1}.{place}"
            if number is None:
                return f"{path}.downsample.0", f"{path}.downsample.1"
            return f"{path}.conv{number + 1}", f"{path}.bn{number + 1}"

        return _layers(model, ("conv1", "bn1"), unit) | {"fc": "classifier"}

    def options(self, weights: Weights, model: Model) -> Fields:
        tensors = self.tensors(weights)
        stages = [int(found[1]) for name in tensors if (found := re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", name))]
        last = "conv3" if "layer1.0.conv3.weight" in tensors else "conv2"
        ends = [tensors.get(f"layer{stage}.0.{last}.weight") for stage in sorted(set(stages))]
        if not stages or "conv1.weight" not in tensors or any(end is None for end in ends):
            return {}  # the loader says what is missing
        shapes = [end.shape for end in ends if end is not None]
        return {
            "model.depths": tuple(map(stages.count, sorted(set(stages)))),
            "model.widths": tuple(shape[0] for shape in shapes),
            "model.stem": len(tensors["conv1.weight"]),
            "model.bottleneck": shapes[0][0] // shapes[0][1] if last == "conv3" else 0,
            "model.early_stride": False,
            "model.first_stage_stride": False,
        }

    def defaults(self, weights: Weights, model: Model) -> Fields:
        return super().defaults(weights, model) if self.config(weights) else IMAGENET

    def write_sample(self, folder: Path) -> None:
        model = ResNet(depths=(1, 1), widths=(4, 8), stem=4)
        tensors = {path: weight.asnumpy() for path, weight in model.build(classes=2, size=32).parameters_and_names()}
        save_file(renamed_back(tensors, self.layers(model)), folder / "model.safetensors")
