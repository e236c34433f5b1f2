"""An image model as a folder for the Hugging Face hub."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zoo_core import Setup, UserError, WeightFormat, warn
from zoo_datasets import Images
from zoo_models import OneClass, OneNumber, ResNet, SeveralLabels
from zoo_vision.adapters.processors import PROCESSOR, processor_of
from zoo_vision.adapters.pytorch import renamed_back
from zoo_vision.adapters.resnet import PyTorchResNet
from zoo_vision.adapters.transformers import Tensors, TransformersImageAdapter
from zoo_vision.pretrained import images_of
from zoo_vision.task import ImageTask

_WEIGHTS = "model.safetensors"


class HuggingFaceFolder(WeightFormat):
    """A folder in transformers' layout, or in timm's for a ResNet whose shape or whose crop only timm has."""

    has_card = True

    def check(self, setup: Setup) -> None:
        if not _timm_name(setup):
            _adapter_for(setup).write_config(setup.config.model, images_of(setup).size, has_head=True)

    def files(self, setup: Setup) -> Sequence[str]:
        return ["config.json", _WEIGHTS, *([] if _timm_name(setup) else [PROCESSOR])]

    def write(self, setup: Setup, task: ImageTask, weights: Tensors, out: Path) -> Collection[str]:
        model, data = setup.config.model, images_of(setup)
        if name := _timm_name(setup):
            files = {"config.json": _timm_config(name, task, data)}
        else:
            config = _adapter_for(setup).write_config(model, data.size, has_head=task.readout is not None)
            files = {"config.json": config | (task.readout.config() if task.readout else {})}
            files[PROCESSOR] = processor_of(data)
        if (data.resizing == "torchvision") != bool(name):
            warn("The export's image processor rounds otherwise than this run, so its crop may lie one pixel away.")
        out.mkdir(parents=True)
        (out / _WEIGHTS).write_bytes(safetensors.numpy.save(_theirs(setup, task, weights), metadata={"format": "pt"}))
        for file, content in files.items():
            (out / file).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        return weights.keys()

    def changed(self, setup: Setup, task: ImageTask, written: Tensors, out: Path) -> Sequence[str]:
        """Some tensors are resized, joined or rescaled, so they are compared in that form."""
        stored = self.read_file(out / _WEIGHTS, ".safetensors")
        wanted = _theirs(setup, task, written)
        return [name for name, tensor in wanted.items() if not np.array_equal(tensor, stored.get(name, []))]


def _adapter_for(setup: Setup) -> TransformersImageAdapter:
    installed = TransformersImageAdapter.installed()
    for base in type(setup.config.model).__mro__:
        if found := [adapter for adapter in installed if adapter.model_kind is base and adapter.model_type]:
            return found[0]
    raise UserError(
        f"No installed adapter exports the model {setup.config.names['model']} to Hugging Face, only "
        f"{', '.join(adapter.model_type for adapter in installed)}. Use --format onnx."
    )


def _timm_name(setup: Setup) -> str | None:
    model, data = setup.config.model, images_of(setup)
    if isinstance(model, ResNet) and (model.bottleneck == 2 or data.resizing == "torchvision"):
        return model.published_name
    return None


def _theirs(setup: Setup, task: ImageTask, weights: Tensors) -> dict[str, np.ndarray]:
    model: Any = setup.config.model
    kept: Mapping[str, np.ndarray] = {path: each for path, each in weights.items() if path != SeveralLabels.THRESHOLDS}
    if isinstance(task.readout, OneNumber) and task.readout.scale:
        kept = OneNumber.rescaled(kept, task.readout.scale[1], task.readout.scale[0])
    if _timm_name(setup):
        found = renamed_back(kept, PyTorchResNet().layers(model))
    else:
        found = _adapter_for(setup).theirs(kept, model, task.data.size)
    return {name: np.array(tensor, order="C", copy=False) for name, tensor in found.items()}


def _timm_config(architecture: str, task: ImageTask, data: Images) -> dict[str, Any]:
    preprocessing = {
        "input_size": [3, data.size, data.size],
        "interpolation": data.interpolation,
        "crop_pct": min(data.size / (data.stored_side + 0.25), 1.0),  # timm rounds the side down
        "crop_mode": "squash" if data.resizing == "stretch" else "center",
        "mean": list(data.mean),
        "std": list(data.std),
    }
    config = {"architecture": architecture, "num_classes": task.outputs, "pretrained_cfg": preprocessing}
    config |= {"label_names": list(task.labels.names)} if task.labels else {}
    if task.readout is None or isinstance(task.readout, OneClass):
        return config
    return config | {name: value for name, value in task.readout.config().items() if name in ("problem_type", "zoo")}
