"""What the adapters for all models that transformers saved have in common: reading and checking config.json."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core import Adapter, UserError, Weights
from zoo_text.tokenizer.files import SETTINGS, Files, read_object

Fields = Mapping[str, Any]
# What a field asks for when it is set.
_REFUSED = {
    "add_cross_attention": "attention to another network",
    "pruned_heads": "layers with some attention heads removed",
    "quantization_config": "quantised weights",
    "auto_map": "code of its own",
}


class TransformersAdapter(Adapter):
    """The base of the adapters for one `model_type` of transformers."""

    fields: ClassVar[Mapping[str, str]]
    """Each option of the model, and its field in config.json."""
    required: ClassVar[Fields] = {}
    """Fields that the model cannot follow, with the only value that they may have."""
    activations: ClassVar[Mapping[str, str]] = {
        "gelu": "gelu",
        "gelu_python": "gelu",
        "gelu_new": "gelu-tanh",
        "gelu_pytorch_tanh": "gelu-tanh",
        "gelu_fast": "gelu-tanh",
        "relu": "relu",
    }
    """The activations that the model has: their names, and ours."""

    def recognises(self, weights: Weights) -> bool:
        return read_config(weights.file).get("model_type") == self.model_type

    def check(self, config: Fields, source: str) -> None:
        """Refuse what the model cannot follow. It is called before the weights are downloaded."""
        for name, value in self.required.items():
            if config.get(name) not in (value, None):
                raise UserError(
                    f"{source} sets {name} to {config[name]!r}, and zoo's {self.model_type} has only {value!r}. "
                    "Give a model without that setting."
                )
        if (activation := config.get(self.fields.get("activation", ""), "gelu")) not in list(self.activations):
            raise UserError(f"{source} uses the activation '{activation}'. zoo has {', '.join(self.activations)}.")

    def read_options(self, config: Fields) -> dict[str, Any]:
        """The model's options, by their plain names, from config.json."""
        usual = self.model_kind()
        found = {name: config.get(field, getattr(usual, name)) for name, field in self.fields.items()}
        return found | ({"activation": self.activations[found["activation"]]} if "activation" in found else {})

    def _fields_of(self, model: Any) -> dict[str, Any]:
        fields = {field: getattr(model, name) for name, field in self.fields.items()}
        if "activation" in self.fields:
            fields[self.fields["activation"]] = model.activation.replace("gelu-tanh", "gelu_pytorch_tanh")
        return fields

    @staticmethod
    def plain_config(weights: Weights, kind: str, refused: Mapping[str, str] | None = None) -> dict[str, Any]:
        """Read config.json, and refuse what none of zoo's models can follow. Without the file there are no fields.

        `kind` is what the error calls such a model. `refused` has more fields, each with what it asks for when set.
        """
        fields = read_config(files_of(weights))
        for name, meaning in {**(refused or {}), **_REFUSED}.items():
            if fields.get(name):
                raise UserError(f"{weights.name} sets {name}, so it needs {meaning}. Give a plain {kind}.")
        if fields and weights.spare_file("adapter_config.json"):
            raise UserError(
                f"{weights.name} has a PEFT adapter. Merge it into the weights first, with merge_and_unload."
            )
        return fields


def files_of(weights: Weights) -> Files:
    """A library that downloads a model's or a tokenizer's settings also takes the files that complete them."""
    return lambda name: weights.file(name) if name in ("config.json", SETTINGS) else weights.spare_file(name)


def read_config(file: Files) -> dict[str, Any]:
    return read_object(file("config.json") or file("bert_config.json"))
