"""What some BERT weights say about themselves: sizes, tokenizer, and any trained head."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from mindspore import nn

from zoo_bert.wordpiece import WordPiece
from zoo_core import Labels, UserError, Weights, load_weights, text_files
from zoo_datasets.text import tasks
from zoo_models.bert import Bert
from zoo_models.bert.names import is_modelzoo, to_our_names

HEADS = ("pooler.", "classifier.", "masked_lm.", "next_sentence.", "lift.")
"""What stands on top of the encoder. Whatever of it a network does not need may be left over."""
_RANGES = ("range.low", "range.high")
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "gelu_fast": "gelu-tanh",
    "relu": "relu",
}


def load_encoder_and_heads(
    network: nn.Cell, tensors: Mapping[str, np.ndarray], source: str, new: Sequence[str] | None
) -> None:
    """The heads in `new` stay random, as do those that the tensors lack. With None, every head must be there."""
    own = [head for head in HEADS if getattr(network, head.rstrip("."), None) is not None]
    lacking = [head for head in own if not any(name.startswith(head) for name in tensors)]
    fresh = [] if new is None else [*new, *lacking]
    # The ranges of quantised activations are measured in training, so either side may be without them.
    ranges = {
        path: tensors.get(path, p.asnumpy()) for path, p in network.parameters_and_names() if path.endswith(_RANGES)
    }
    tensors = {name: tensor for name, tensor in tensors.items() if not name.endswith(_RANGES)} | ranges
    load_weights(network, tensors, source, new=fresh, spare=[head for head in HEADS if head not in own])


@dataclass(frozen=True)
class Head:
    kind: str
    outputs: int
    labels: Labels | None
    """None if the weights do not name their outputs."""


class Pretrained:
    def __init__(self, weights: Weights) -> None:
        self.name, self._weights = weights.name, weights
        file = None if weights.options else weights.file("config.json") or weights.file("bert_config.json")
        self._config: Mapping[str, Any] = text_files.read_json(file) if file else {}
        kind = self._config.get("model_type", "bert"), self._config.get("position_embedding_type", "absolute")
        if kind != ("bert", "absolute"):
            raise UserError(
                f"{self.name} is a '{kind[0]}' model with {kind[1]} positions, not a plain BERT. Give a BERT."
            )

    @property
    def is_run(self) -> bool:
        return self._weights.options is not None

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        """By our names."""
        tensors = self._weights.tensors
        return dict(tensors) if self.is_run else to_our_names(tensors)

    @cached_property
    def tokenizer(self) -> WordPiece | None:
        return WordPiece.find(self._weights.file)

    def sizes(self, heads: int | None, heads_option: str) -> dict[str, Any]:
        """The options of `Bert` that the weights decide. `heads` stands in where no file gives their number."""
        vocab_size, hidden = self._shape("encoder.embeddings.words.weight")
        if options := self._weights.options:
            names = [field.name for field in fields(Bert) if field.name != "dropout"]
            return {name: options[f"model.{name}"] for name in names if f"model.{name}" in options}
        depths = [int(found[1]) + 1 for name in self.tensors if (found := re.match(r"encoder\.layers\.(\d+)", name))]
        sizes = {
            "vocab_size": vocab_size,
            "hidden": hidden,
            "layers": self._config.get("num_hidden_layers") or max(depths, default=1),
            "ffn": self._shape("encoder.layers.0.expand.weight")[0],
            "max_positions": self._shape("encoder.embeddings.positions.weight")[0],
            "segments": self._shape("encoder.embeddings.segments.weight")[0],
            "relative_reach": 0,
            "heads": self._config.get("num_attention_heads") or heads,
        }
        if not sizes["heads"]:
            raise UserError(
                f"{self.name} does not say how many attention heads it has. Put its config.json beside it, "
                f"or add --set {heads_option}=N (BERT-base has 12)."
            )
        return sizes

    def habits(self) -> dict[str, Any]:
        """The options of `Bert` that foreign weights were most likely trained with, and that the user may overrule."""
        if self.is_run:
            return {}
        if is_modelzoo(self._weights.tensors) and "model_type" not in self._config:
            return {"activation": "gelu-tanh", "norm_eps": 1e-7, "pooled_relu": False}
        activation = self._config.get("hidden_act", "gelu")
        if activation not in _ACTIVATIONS:
            raise UserError(
                f"{self.name} uses the activation '{activation}'. zoo's BERT has {', '.join(_ACTIVATIONS)}."
            )
        eps = self._config.get("layer_norm_eps", 1e-12)
        return {"activation": _ACTIVATIONS[activation], "norm_eps": eps, "pooled_relu": False}

    @cached_property
    def head(self) -> Head | None:
        if "classifier.weight" not in self.tensors:
            return None
        outputs = len(self.tensors["classifier.weight"])
        tags = "pooler.weight" not in self.tensors or "TokenClassification" in str(self._config.get("architectures"))
        kind = tasks.TAGGING if tags else tasks.REGRESSION if outputs == 1 else tasks.CLASSIFICATION
        if self.is_run and (file := self._weights.file(Labels.FILE)):
            return Head(kind, outputs, Labels.load(file.parent))
        names = [self._config.get("id2label", {}).get(str(number)) for number in range(outputs)]
        named = all(name is not None and not re.fullmatch(r"LABEL_\d+", str(name)) for name in names)
        return Head(kind, outputs, Labels(names) if named else None)

    def _shape(self, name: str) -> tuple[int, ...]:
        if name in self.tensors and self.tensors[name].ndim == 2:
            return self.tensors[name].shape
        ours = sum(
            each.startswith("encoder.") for each in self.tensors if each not in self._weights.tensors or self.is_run
        )
        examples = ", ".join(list(self._weights.tensors)[:3])
        cause = (
            f"{ours} are a BERT encoder's, but {name} is missing" if ours else f"none matches BERT's, such as {name}"
        )
        raise UserError(
            f"{self.name} has {len(self._weights.tensors)} tensors ({examples}, ...): {cause}. "
            "Give the weights of a whole BERT."
        )
