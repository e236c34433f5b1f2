"""ViT and DINOv2 as transformers saves them."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from zoo_core import Model, UserError
from zoo_models import Dinov2, Vit
from zoo_vision.adapters.transformers import Fields, Tensors, TransformersImageAdapter

_PATCHES, _CLASS_TOKEN, _POSITIONS = "embeddings.patches.weight", "embeddings.class_token", "embeddings.positions"
_ATTENTION = {
    "attention.attention.query": "attention.query",
    "attention.attention.key": "attention.key",
    "attention.attention.value": "attention.value",
    "attention.output.dense": "attention.output",
}
_JOINED = "expand_and_gate"  # SwiGLU's first two layers are one in the files


class VitAdapter(TransformersImageAdapter):
    """The Vision Transformer from Hugging Face."""

    model_kind: ClassVar[type[Model]] = Vit
    model_type: ClassVar[str] = "vit"
    class_name: ClassVar[str] = "ViT"
    processor: ClassVar[str] = "ViT"
    ignored: ClassVar[str] = r"pooler\..*|embeddings\.mask_token"
    sample_sizes: ClassVar[Fields] = {"layers": 1, "hidden": 8, "heads": 2, "ffn": 16, "patch": 8, "grid": 4}
    activations: ClassVar[Mapping[str, str]] = {**TransformersImageAdapter.activations, "silu": "silu"}
    fields: ClassVar[Mapping[str, str]] = {
        "layers": "num_hidden_layers",
        "hidden": "hidden_size",
        "heads": "num_attention_heads",
        "ffn": "intermediate_size",
        "patch": "patch_size",
        "activation": "hidden_act",
        "norm_eps": "layer_norm_eps",
        "attention_bias": "qkv_bias",
    }

    def block(self, model: Vit) -> Mapping[str, str]:
        return {
            "layernorm_before": "attention_norm",
            "layernorm_after": "ffn_norm",
            "intermediate.dense": "expand",
            "output.dense": "contract",
        }

    def layers(self, model: Vit) -> Mapping[str, str]:
        return {
            "embeddings.cls_token": _CLASS_TOKEN,
            "embeddings.position_embeddings": _POSITIONS,
            "embeddings.patch_embeddings.projection": "embeddings.patches",
            "layernorm": "norm",
        } | {
            f"encoder.layer.{number}.{theirs}": f"layers.{number}.{ours}"
            for number in range(model.layers)
            for theirs, ours in {**_ATTENTION, **self.block(model)}.items()
        }

    def check(self, config: Fields, source: str) -> None:
        super().check(config, source)
        if any(np.ptp(config.get(name, 0)) for name in ("image_size", "patch_size")):
            raise UserError(f"{source} reads images or patches that are not square. Give a model for squares.")

    def read_options(self, config: Fields) -> dict[str, Any]:
        found = super().read_options(config)
        patch, size = int(np.max(found["patch"])), int(np.max(config.get("image_size", 224)))
        return found | {"patch": patch, "grid": size // patch, "gated": False, "pooling": "cls"}

    def write_config(self, model: Vit, size: int, *, has_head: bool) -> dict[str, Any]:
        if model.gated or model.pooling != "cls":
            raise UserError("Hugging Face's vit has neither model.gated nor model.pooling=cls-mean. Use onnx.")
        return super().write_config(model, size, has_head=has_head) | {"image_size": size}

    def ours(self, tensors: Tensors, model: Vit) -> dict[str, np.ndarray]:
        found = super().ours(tensors, model)
        shapes = {_PATCHES: (-1, 3 * model.patch**2), _CLASS_TOKEN: (1, -1), _POSITIONS: (-1, model.hidden)}
        return found | {path: found[path].reshape(shape) for path, shape in shapes.items() if path in found}

    def theirs(self, tensors: Tensors, model: Vit, size: int) -> dict[str, np.ndarray]:
        shaped = {
            _PATCHES: tensors[_PATCHES].reshape(-1, 3, model.patch, model.patch),
            _CLASS_TOKEN: tensors[_CLASS_TOKEN][None],
            _POSITIONS: self.exported_positions(tensors[_POSITIONS], model, size)[None],
        }
        return super().theirs({**tensors, **shaped}, model, size)

    def exported_positions(self, positions: np.ndarray, model: Vit, size: int) -> np.ndarray:
        """transformers' ViT resizes its table only if each call asks for that."""
        return model.positions_for(positions, size)


class Dinov2Adapter(VitAdapter):
    """DINOv2 from Hugging Face."""

    model_kind: ClassVar[type[Model]] = Dinov2
    model_type: ClassVar[str] = "dinov2"
    class_name: ClassVar[str] = "Dinov2"
    processor: ClassVar[str] = "Bit"
    fields: ClassVar[Mapping[str, str]] = {name: field for name, field in VitAdapter.fields.items() if name != "ffn"}

    def block(self, model: Vit) -> Mapping[str, str]:
        first, last = ("mlp.weights_in", "mlp.weights_out") if model.gated else ("mlp.fc1", "mlp.fc2")
        return {
            "norm1": "attention_norm",
            "norm2": "ffn_norm",
            first: _JOINED if model.gated else "expand",
            last: "contract",
            "layer_scale1.lambda1": "attention_gain",
            "layer_scale2.lambda1": "ffn_gain",
        }

    def read_options(self, config: Fields) -> dict[str, Any]:
        """Without a head, the user may choose the pooling."""
        found = super().read_options({"hidden_size": 768, "num_attention_heads": 12, **config})
        gated = bool(config.get("use_swiglu_ffn"))
        found |= {"gated": gated, "ffn": _ffn(found["hidden"], config.get("mlp_ratio", 4), gated)}
        found |= {"pooling": "cls-mean"} | ({"activation": "silu"} if gated else {})
        return {name: value for name, value in found.items() if name != "pooling" or self.has_head(config)}

    def write_config(self, model: Vit, size: int, *, has_head: bool) -> dict[str, Any]:
        ratios = (*range(1, 17), model.ffn / model.hidden)
        ratio = next((each for each in ratios if _ffn(model.hidden, each, model.gated) == model.ffn), None)
        if ratio is None or (model.gated and model.activation != "silu"):
            raise UserError("Hugging Face's dinov2 does not have this run's feed-forward layer. Use onnx.")
        config = TransformersImageAdapter.write_config(self, model, size, has_head=has_head)
        return config | {"image_size": model.grid * model.patch, "mlp_ratio": ratio, "use_swiglu_ffn": model.gated}

    def ours(self, tensors: Tensors, model: Vit) -> dict[str, np.ndarray]:
        found = super().ours(tensors, model)
        for path in [path for path in found if _JOINED in path]:
            found[path.replace(_JOINED, "expand")], found[path.replace(_JOINED, "gate")] = np.split(found.pop(path), 2)
        return found

    def theirs(self, tensors: Tensors, model: Vit, size: int) -> dict[str, np.ndarray]:
        found = dict(tensors)
        for path in [path for path in found if ".gate." in path]:
            both = found.pop(path.replace("gate", "expand")), found.pop(path)
            found[path.replace("gate", _JOINED)] = np.concatenate(both)
        if model.pooling == "cls" and "classifier.weight" in found:  # their head always reads the patches too
            found["classifier.weight"] = np.pad(found["classifier.weight"], ((0, 0), (0, model.hidden)))
        found["embeddings.mask_token"] = np.zeros((1, model.hidden), np.float32)
        return super().theirs(found, model, size)

    def exported_positions(self, positions: np.ndarray, model: Vit, size: int) -> np.ndarray:
        return positions


def _ffn(hidden: int, ratio: float, gated: bool) -> int:
    width = int(hidden * ratio)
    return (int(width * 2 / 3) + 7) // 8 * 8 if gated else width
