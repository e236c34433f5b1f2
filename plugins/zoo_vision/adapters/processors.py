"""transformers' preprocessor_config.json, as the options of `Images` and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_datasets import Images

PROCESSOR = "preprocessor_config.json"
_FILTERS = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_CLIP = {
    "size": 224,
    "resample": 3,
    "do_center_crop": True,
    "crop_size": 224,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# What each kind of processor takes for a field that the file lacks.
_KINDS: Mapping[str, Mapping[str, Any]] = {
    "ViT": _HALVES | {"size": 224, "resample": 2},
    "DeiT": _HALVES | {"size": 256, "resample": 3, "do_center_crop": True, "crop_size": 224},
    "ConvNext": _HALVES | {"size": 384, "resample": 3, "crop_pct": 224 / 256},
    "Bit": _CLIP,
    "CLIP": _CLIP,
}
_STRETCHING = ("ViT", "DeiT")
_CONVNEXT_STRETCHES_FROM = 384


def options_of(processor: Mapping[str, Any], usual_kind: str) -> dict[str, Any]:
    """The `data` options that prepare an image as the processor does. It raises ValueError with what zoo lacks."""
    named = processor.get("image_processor_type") or processor.get("feature_extractor_type") or usual_kind
    kind = named.partition("ImageProcessor")[0].removesuffix("FeatureExtractor")
    if kind not in _KINDS:
        raise ValueError(f"the processor {named}")
    fields = {**_KINDS[kind], **{name: value for name, value in processor.items() if value is not None}}
    if not fields.get("do_resize", True):
        raise ValueError("images that are not resized")
    if fields["resample"] not in _FILTERS:
        raise ValueError(f"the filter {fields['resample']} of Pillow")
    size, side, stretches = _geometry(fields, kind)
    white = 255 * fields.get("rescale_factor", 1 / 255) if fields.get("do_rescale", True) else 255
    mean, std = (fields["image_mean"], fields["image_std"]) if fields.get("do_normalize", True) else (0, 1)
    return {
        "data.size": size,
        "data.crop": size / side,
        "data.resizing": "stretch" if stretches else "transformers",
        "data.interpolation": _FILTERS[fields["resample"]],
        "data.mean": tuple((np.broadcast_to(mean, 3) / white).round(9).tolist()),
        "data.std": tuple((np.broadcast_to(std, 3) / white).round(9).tolist()),
    }


def _geometry(fields: Mapping[str, Any], kind: str) -> tuple[int, int, bool]:
    """The network's side, the side that an image is resized to first, and whether that makes it square."""
    stated = fields["size"]
    has_edge = kind not in _STRETCHING if isinstance(stated, int) else "shortest_edge" in stated
    side = _side(stated)
    if kind == "ConvNext":
        stretches = side >= _CONVNEXT_STRETCHES_FROM
        return side, side if stretches else int(side / fields["crop_pct"]), stretches
    if not fields.get("do_center_crop"):
        if has_edge:
            raise ValueError("images that are not square")
        return side, side, True
    if (size := _side(fields.get("crop_size", side))) > side:
        raise ValueError("a crop that is larger than the image")
    return size, side, not has_edge


def _side(size: Any) -> int:
    sides = set(filter(None, size.values() if isinstance(size, Mapping) else np.ravel(size).tolist()))
    if len(sides) != 1:
        raise ValueError("images that are not square")
    return int(sides.pop())


def processor_of(data: Images) -> dict[str, Any]:
    """The reverse of `options_of`. This kind of processor has every geometry that zoo has."""
    side = data.stored_side
    return {
        "image_processor_type": "BitImageProcessor",
        "do_convert_rgb": True,
        "do_resize": True,
        "size": {"height": side, "width": side} if data.resizing == "stretch" else {"shortest_edge": side},
        "resample": next(number for number, name in _FILTERS.items() if name == data.interpolation),
        "do_center_crop": True,
        "crop_size": {"height": data.size, "width": data.size},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": list(data.mean),
        "image_std": list(data.std),
    }
