"""What a config.json means for any encoder. Each field that changes the answers is read here or by the adapter."""

from collections.abc import Collection
from typing import Any

from zoo_core import UserError, Weights
from zoo_text.tokenizer.files import SETTINGS, Files, read_object

MULTI_LABEL = "multi_label_classification"
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "gelu_fast": "gelu-tanh",
    "relu": "relu",
}
# What a field asks for when it is set.
_REFUSED = {
    "is_decoder": "attention to earlier tokens only",
    "is_encoder_decoder": "a decoder",
    "add_cross_attention": "attention to another network",
    "pruned_heads": "layers with some attention heads removed",
    "quantization_config": "quantised weights",
    "auto_map": "code of its own",
    "use_relative_position": "relative positions",
    "use_relative_positions": "relative positions",
}
_WITHOUT_CLASSIFIER = ("Model", "ForMaskedLM", "ForPreTraining", "ForNextSentencePrediction")


def files_of(weights: Weights) -> Files:
    """A library that downloads an encoder's or a tokenizer's settings also takes the files that complete them."""
    return lambda name: weights.file(name) if name in ("config.json", SETTINGS) else weights.spare_file(name)


def read_config(file: Files) -> dict[str, Any]:
    return read_object(file("config.json") or file("bert_config.json"))


class ModelConfig:
    """A model's config.json. Its `fields` are empty for weights that come without one."""

    def __init__(self, file: Files, source: str) -> None:
        self._source = source
        self.fields = fields = read_config(file)
        for name, meaning in _REFUSED.items():
            if fields.get(name):
                raise UserError(f"{source} sets {name}, so it needs {meaning}. Give a plain encoder.")
        if fields and file("adapter_config.json"):
            raise UserError(f"{source} has a PEFT adapter. Merge it into the weights first, with merge_and_unload.")

    @property
    def architecture(self) -> str:
        return str((self.fields.get("architectures") or [""])[0])

    @property
    def is_multi_label(self) -> bool:
        return self.fields.get("problem_type") == MULTI_LABEL

    def check_classifier(self, class_name: str, heads: Collection[str]) -> None:
        """Refuse a head whose answers zoo cannot give as transformers does."""
        retrain = f"Train a new head on it with --init-from {self._source}"
        if self.architecture and self.architecture.removeprefix(class_name) not in (*heads, *_WITHOUT_CLASSIFIER):
            raise UserError(
                f"{self._source} has the architecture {self.architecture}, whose head zoo does not have. {retrain}, or "
                f"if it is the head of {class_name}ForSequenceClassification, name that and its problem_type in "
                "config.json."
            )
        problem = self.fields.get("problem_type") or MULTI_LABEL
        outputs = len(self.fields.get("id2label") or ()) or self.fields.get("num_labels", 2)
        if problem not in (MULTI_LABEL, "single_label_classification") and (problem, outputs) != ("regression", 1):
            raise UserError(
                f"{self._source} has the problem_type {problem} with {outputs} outputs, and zoo predicts classes or "
                f"one number. {retrain}."
            )

    def check_masked_lm(self) -> None:
        if self.fields.get("tie_word_embeddings") is False:
            raise UserError(
                f"{self._source} predicts words with a matrix of its own (tie_word_embeddings is false), and zoo uses "
                "the word table. Give a model that ties them."
            )
