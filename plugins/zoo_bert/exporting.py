"""BERT for other programs: a graph over padded batches, a Hugging Face folder, and ModelZoo's checkpoint."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from mindspore import Tensor, int32, nn, ops

from zoo_bert.wordpiece import SETTINGS, WordPiece
from zoo_core import Graph, Labels, Setup, UserError, WeightFormat
from zoo_models.bert import Bert, BertClassifier, BertPretrainer, BertTagger, names

_INPUTS = ("input_ids", "token_type_ids", "attention_mask")
_ABOUT = (
    "Tokenise with WordPiece on vocab.txt as tokenizer_config.json says, lay out [CLS] first [SEP] second [SEP], and "
    "pad with 0 at the end. token_type_ids is 1 from the second text on, and attention_mask is 1 at real tokens. "
)
_KINDS = {
    BertClassifier: ("BertForSequenceClassification", ("logits",), "There is a logit for each label, or one number."),
    BertTagger: ("BertForTokenClassification", ("logits",), "Each token gets a logit for each label."),
    BertPretrainer: ("BertForPreTraining", ("word_logits", "next_sentence_logits"), "Class 1 is a random second text."),
}
_ENCODER_ALONE = "BertModel", ("first_token",), "The output is the last layer at [CLS]."


class _Padded(nn.Cell):
    """One example in each row."""

    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.tags, self.pretrains = isinstance(network, BertTagger), isinstance(network, BertPretrainer)

    def construct(self, ids: Tensor, segments: Tensor, mask: Tensor) -> Any:
        rows, length = ids.shape
        positions = ops.zeros_like(ids) + ops.arange(length, dtype=int32)[None]
        starts = (ops.arange(rows, dtype=int32) * length).reshape(-1, 1)
        tokens = {"ids": ids, "segments": segments, "owners": mask, "positions": positions, "starts": starts}
        if self.pretrains:
            tokens["masked"] = starts + positions
            words, next_sentence = self.network(tokens)
            return words.reshape(rows, length, -1), next_sentence
        outputs = self.network(tokens)
        return outputs.reshape(rows, length, -1) if self.tags else outputs


def padded_graph(network: nn.Cell, sizes: Bert, length: int) -> dict[str, Graph]:
    if length > sizes.max_positions and not sizes.relative_reach:
        raise UserError(f"This model has {sizes.max_positions} positions. Give a --length of at most that.")

    def example(size: int, dice: np.random.Generator) -> dict[str, np.ndarray]:
        mask = np.arange(length) < dice.integers(1, length + 1, (size, 1))
        values = dice.integers(sizes.vocab_size, size=mask.shape), dice.integers(2, size=mask.shape), mask * 1
        return {name: (own * mask).astype(np.int32) for name, own in zip(_INPUTS, values, strict=True)}

    _, outputs, about = _KINDS.get(type(network), _ENCODER_ALONE)
    free = dict.fromkeys(_INPUTS, (1,))
    return {
        "bert": Graph(cell=_Padded(network), example=example, outputs=outputs, about=_ABOUT + about, free_axes=free)
    }


def _own_weights(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Less what a recipe has added to BERT for training."""
    return {path: own for path, own in weights.items() if names.is_bert_weight(path)}


class ModelZooCheckpoint(WeightFormat):
    def write(self, setup: Setup, task: Any, weights: Mapping[str, np.ndarray], out: Path) -> Collection[str]:
        kept = _own_weights(weights)
        self.write_ckpt(names.to_modelzoo(kept), out)
        return kept.keys()

    def read(self, out: Path) -> Mapping[str, np.ndarray]:
        return names.to_our_names(self.read_file(out, ".ckpt"))


class HuggingFaceFolder(WeightFormat):
    def write(self, setup: Setup, task: Any, weights: Mapping[str, np.ndarray], out: Path) -> Collection[str]:
        sizes, kept = setup.config.model, _own_weights(weights)
        assert isinstance(sizes, Bert)
        if sizes.relative_reach or sizes.pooled_relu:
            raise UserError("Hugging Face's BERT has neither model.relative_reach nor model.pooled_relu. Use mindir.")
        architecture = _KINDS.get(type(task.network), _ENCODER_ALONE)[0]
        out.mkdir()
        tensors = names.to_hugging_face(kept, "" if architecture == "BertModel" else "bert.")
        (out / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, metadata={"format": "pt"}))
        WordPiece.load(setup.assets).save(out)
        tokenizer = {"tokenizer_class": "BertTokenizer", "model_max_length": setup.config.value("data.max_length")}
        files = {
            SETTINGS: json.loads((out / SETTINGS).read_text(encoding="utf-8")) | tokenizer,
            "config.json": _config(sizes, architecture) | _head(setup, kept),
        }
        for name, content in files.items():
            (out / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        return kept.keys()

    def read(self, out: Path) -> Mapping[str, np.ndarray]:
        return names.to_our_names(self.read_file(out / "model.safetensors", ".safetensors"))


def _config(sizes: Bert, architecture: str) -> dict[str, Any]:
    return {
        "architectures": [architecture],
        "model_type": "bert",
        "vocab_size": sizes.vocab_size,
        "hidden_size": sizes.hidden,
        "num_hidden_layers": sizes.layers,
        "num_attention_heads": sizes.heads,
        "intermediate_size": sizes.ffn,
        "hidden_act": sizes.activation.replace("gelu-tanh", "gelu_pytorch_tanh"),
        "hidden_dropout_prob": sizes.dropout,
        "attention_probs_dropout_prob": sizes.dropout,
        "max_position_embeddings": sizes.max_positions,
        "type_vocab_size": sizes.segments,
        "layer_norm_eps": sizes.norm_eps,
    }


def _head(setup: Setup, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    if labels := Labels.find(setup.assets):
        by_id = dict(enumerate(labels.names))
        return {"id2label": by_id, "label2id": {name: number for number, name in by_id.items()}}
    return {"id2label": {0: "LABEL_0"}, "problem_type": "regression"} if "classifier.bias" in weights else {}
