"""MobileNetV2 weights from PyTorch's libraries."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from zoo_core import Model, Weights
from zoo_models import MobileNetV2
from zoo_vision import TimmAdapter, TorchvisionAdapter

_BLOCKS_IN_STAGES = (1, 2, 3, 4, 3, 3, 1)
_ENDS = {
    "conv_stem": "features.0.0",
    "bn1": "features.0.1",
    "conv_head": "features.18.0",
    "bn2": "features.18.1",
    "classifier": "classifier.1",
}
_FIRST_BLOCK = {"conv_dw": "0.0", "bn1": "0.1", "conv_pw": "1", "bn2": "2"}
_LATER_BLOCK = {"conv_pw": "0.0", "bn1": "0.1", "conv_dw": "1.0", "bn2": "1.1", "conv_pwl": "2", "bn3": "3"}


class TorchvisionMobileNet(TorchvisionAdapter):
    """torchvision's mobilenet_v2, at any width."""

    model_kind: ClassVar[type[Model]] = MobileNetV2
    model_name: ClassVar[str] = "mobilenetv2"
    last_resort: ClassVar[bool] = False
    architectures: ClassVar[tuple[str, ...] | None] = ()
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "features.0.0.weight": (8, 3, 3, 3),
        "features.1.conv.0.0.weight": (8, 1, 3, 3),
    }

    def options(self, weights: Weights, model: Any) -> Mapping[str, Any]:
        """Several widths round to the same channels, so the model's own is tried first."""
        tensors = self.tensors(weights)
        found = [len(tensors.get(f"features.{block}.conv.2.weight", ())) for block in range(2, 18)]
        for width in (model.width, *(step / 20 for step in range(1, 81))):
            if [channels for _, channels, _ in MobileNetV2(width=width).blocks()][1:] == found:
                return {"model.width": width, "model.max_blocks": 17}
        return {}

    def layers(self, model: MobileNetV2) -> Mapping[str, str]:
        units = {"features.0": "features.0", "features.18": "features.18"}
        layers = {"classifier.1": "classifier"}
        for block, (expansion, _, _) in enumerate(model.blocks(), 1):
            path, before = f"features.{block}", ("expand", "depthwise") if expansion > 1 else ("depthwise",)
            units |= {f"{path}.conv.{number}": f"{path}.{name}" for number, name in enumerate(before)}
            layers[f"{path}.conv.{len(before)}"] = f"{path}.project.conv"
            layers[f"{path}.conv.{len(before) + 1}"] = f"{path}.project.norm"
        for theirs, ours in units.items():
            layers |= {f"{theirs}.0": f"{ours}.conv", f"{theirs}.1": f"{ours}.norm"}
        return layers


class TimmMobileNet(TimmAdapter, TorchvisionMobileNet):
    """timm's mobilenetv2_050, mobilenetv2_100 and mobilenetv2_140."""

    # timm's EfficientNets and later MobileNets have the same names of tensors, with other activations.
    architectures: ClassVar[tuple[str, ...] | None] = tuple(
        f"mobilenetv2_{width:03}" for width in (35, 50, 75, 100, 140)
    )
    sample_shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "conv_stem.weight": (8, 3, 3, 3),
        "blocks.0.0.conv_dw.weight": (8, 1, 3, 3),
    }

    def tensors(self, weights: Weights) -> dict[str, np.ndarray]:
        """Give the tensors under torchvision's names."""
        modules = dict(_ENDS)
        blocks = [f"blocks.{stage}.{place}" for stage, count in enumerate(_BLOCKS_IN_STAGES) for place in range(count)]
        for number, block in enumerate(blocks, 1):
            layers = _FIRST_BLOCK if number == 1 else _LATER_BLOCK
            modules |= {f"{block}.{name}": f"features.{number}.conv.{place}" for name, place in layers.items()}
        split = ((name.rpartition("."), tensor) for name, tensor in super().tensors(weights).items())
        return {modules.get(module, module) + dot + leaf: tensor for (module, dot, leaf), tensor in split}
