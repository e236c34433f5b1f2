"""What an encoder's weights say about themselves: its model, its tokenizer, and any trained head."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from mindspore import nn

from zoo_core import Labels, Setup, UserError, Weights, load_weights
from zoo_datasets import LabelledText
from zoo_models import OneNumber, SeveralLabels, run_labels
from zoo_text.encoders.adapter import WORD_TABLE, EncoderAdapter, checked_config
from zoo_text.encoders.bert import shape_of
from zoo_text.sentence_transformers import SentenceModel
from zoo_text.tokenizer.files import PIPELINE, SETTINGS, VOCAB, read_object
from zoo_text.tokenizer.tokenizer import Tokenizer
from zoo_text.transformers_adapter import files_of

MULTI_LABEL, THRESHOLDS = SeveralLabels.PROBLEM_TYPE, SeveralLabels.THRESHOLDS
Scale = tuple[float, float]
"""The mean and the deviation of the training targets."""
_WITHOUT_CLASSIFIER = ("Model", "ForMaskedLM", "ForPreTraining", "ForNextSentencePrediction")
_HEADS = ("pooler.", "classifier.", "masked_lm.", "next_sentence.", "lift.")
# Training measures or fits these, so either side may be without them.
_MEASURED = ("range.low", "range.high", "temperature", THRESHOLDS)
_KINDS = {"ForTokenClassification": "tagging", "ForQuestionAnswering": "questions", "ForMultipleChoice": "choices"}


def load_encoder_and_heads(
    network: nn.Cell, tensors: Mapping[str, np.ndarray], source: str, new: Sequence[str] | None
) -> None:
    """Load tensors into a text network by their paths. The encoder must be complete; heads that the network lacks may
    be left over.

    `new` lists the heads that stay random, such as `classifier.`; so do those that the tensors lack. With None, every
    head of the network must be there. `source` names the weights in errors.
    """
    present = [head for head in _HEADS if getattr(network, head.rstrip("."), None) is not None]
    lacking = [head for head in present if not any(name.startswith(head) for name in tensors)]
    fresh = [] if new is None else [*new, *lacking]
    measured = {path: weight.asnumpy() for path, weight in network.parameters_and_names() if path.endswith(_MEASURED)}
    measured |= {path: tensors[path] for path in measured if path in tensors}
    tensors = {name: tensor for name, tensor in tensors.items() if not name.endswith(_MEASURED)} | measured
    load_weights(network, tensors, source, new=fresh, spare=[head for head in _HEADS if head not in present])


@dataclass(frozen=True)
class TrainedHead:
    kind: str
    outputs: int
    labels: Labels | None
    """The names of the outputs, or None if the weights do not give them."""


class Pretrained:
    """The start weights or the teacher of a text recipe: a run, or whatever an adapter recognises.

    Only `tensors`, `sizes` and `head` read the weights, so all else can refuse before a download.
    """

    def __init__(self, setup: Setup, weights: Weights) -> None:
        self.name, self.weights, self._setup = weights.name, weights, setup
        self.options: Mapping[str, Any] = weights.options or {}
        """The options of the run, if these are the weights of one."""
        self.is_run = weights.options is not None
        """Whether these are the weights of one of zoo's runs."""
        self.source = f"the run {self.name}" if self.is_run else self.name
        """What to name as the reason for an option that follows these weights."""
        self._adapter = None if self.is_run else setup.adapter(weights)
        self.config = checked_config(weights)
        """The fields of config.json."""
        self.sentence_model = SentenceModel(weights)
        self._architecture = str((self.config.get("architectures") or [""])[0])
        if isinstance(self._adapter, EncoderAdapter):
            self._adapter.check(self.config, self.name)

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        """The tensors under zoo's paths. A run's temperature and target scale are worked into its classifier."""
        if self._adapter is None:
            return plain_weights(self.weights.tensors, OneNumber.read_scale(self.weights.file(OneNumber.FILE)))
        found = dict(self._adapter.to_ours(self.weights, self._setup.config.model))
        stated = self.stated(THRESHOLDS)
        return found | ({THRESHOLDS: np.array(stated, np.float32)} if stated else {})

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The tokenizer that comes with the weights, if any does."""
        file = files_of(self.weights)
        if self.is_run:
            stored = file(SETTINGS) and (file(PIPELINE) or file(VOCAB))
            return Tokenizer.load(stored.parent) if stored else None
        kind = self.config.get("tokenizer_class") or getattr(self._adapter, "tokenizer_class", None)
        tokenizer = Tokenizer.find(file, self.name, kind)
        if tokenizer and tokenizer.size > self.config.get("vocab_size", tokenizer.size):
            raise UserError(
                f"The tokenizer of {self.name} has {tokenizer.size:,} tokens, with any added ones, but its vocab_size "
                f"is {self.config['vocab_size']:,}. Give the model with the tokenizer that it was trained with."
            )
        if tokenizer and self.sentence_model.lowercase:
            return tokenizer.with_case(lowercase=True, strip_accents=False)
        return tokenizer

    def stated(self, option: str) -> Any:
        """Give a `recipe` option as the run has it or as zoo's export noted it, or else None."""
        return self.options.get(f"recipe.{option}", (self.config.get("zoo") or {}).get(option))

    def max_length(self, positions: int) -> int:
        """The most tokens that a model from elsewhere is meant to read, up to its `positions`."""
        settings = read_object(self.weights.file(SETTINGS))
        stated = self.sentence_model.max_length or settings.get("model_max_length") or settings.get("max_len")
        return int(min(stated, positions)) if isinstance(stated, int | float) else positions

    def pooling(self) -> dict[str, Any]:
        """Give `recipe.pooling` and `recipe.normalize`, if the weights say how a text becomes a vector."""
        keys = "recipe.pooling", "recipe.normalize"
        if self.is_run:
            return {key: self.options[key] for key in keys} if any(map(self.options.get, keys)) else {}
        return dict(zip(keys, self.sentence_model.pooling() or (), strict=False))

    def check_head(self) -> None:
        """Refuse a classifier whose answers zoo would get wrong."""
        if isinstance(self._adapter, EncoderAdapter) and self._adapter.model_type:
            self._check_classifier(self._adapter)
        if len(self.config.get("id2label") or ()) == 1:  # it may be a cross-encoder
            self.sentence_model.check_whole()
        self.sentence_model.has_sigmoid(self.config)

    def _check_classifier(self, adapter: EncoderAdapter) -> None:
        retrain, architecture = f"Train a new head on it with --init-from {self.name}", self._architecture
        if architecture and architecture.removeprefix(adapter.class_name) not in (*adapter.heads, *_WITHOUT_CLASSIFIER):
            raise UserError(
                f"{self.name} has the architecture {architecture}, whose head zoo does not have. {retrain}, or if it "
                f"is the head of {adapter.class_name}ForSequenceClassification, name that and its problem_type in "
                "config.json."
            )
        problem = self.config.get("problem_type") or MULTI_LABEL
        outputs = len(self.config.get("id2label") or ()) or self.config.get("num_labels", 2)
        if problem not in (MULTI_LABEL, "single_label_classification") and (problem, outputs) != ("regression", 1):
            raise UserError(
                f"{self.name} has the problem_type {problem} with {outputs} outputs, and zoo predicts classes or one "
                f"number. {retrain}."
            )

    @property
    def has_sigmoid(self) -> bool:
        """Whether each output of the classifier goes through a sigmoid."""
        return self.options.get("recipe.sigmoid", False) or self.sentence_model.has_sigmoid(self.config)

    def sizes(self, heads: int | None, heads_option: str) -> dict[str, Any]:
        """The options of the model that the weights decide, with `model.name`, by dotted key.

        `heads` stands in where no file gives their number.
        """
        shape_of(WORD_TABLE, self.tensors, self.weights)  # refuses weights that are not an encoder's
        if self._adapter is None:
            return {key: value for key, value in self.options.items() if re.match(r"model\.(?!dropout$)", key)}
        config = self._setup.config
        sizes = {"model.name": config.value("model.name"), "model.heads": heads}
        sizes |= self._adapter.options(self.weights, config.model)
        if not sizes["model.heads"]:
            raise UserError(
                f"{self.name} does not say how many attention heads it has. Put its config.json beside it, "
                f"or add --set {heads_option}=N (BERT-base has 12)."
            )
        return sizes

    def defaults(self) -> dict[str, Any]:
        """The options that foreign weights were most likely trained with, and that the user may overrule."""
        return dict(self._adapter.defaults(self.weights, self._setup.config.model)) if self._adapter else {}

    @cached_property
    def head(self) -> TrainedHead | None:
        """The `kind`, the number of `outputs` and the `labels` of the trained head, or None if there is no head."""
        if "classifier.weight" not in self.tensors:
            return None
        outputs = len(self.tensors["classifier.weight"])
        if self.is_run:
            kind = LabelledText(task=self.options.get("data.task", "regression" if outputs == 1 else "")).known.kind
            return TrainedHead(kind, outputs, run_labels(self.weights))
        names: list[Any] = [(self.config.get("id2label") or {}).get(str(number)) for number in range(outputs)]
        named = all(name is not None and not re.fullmatch(r"LABEL_\d+", str(name)) for name in names)
        labels = Labels(names) if named and len(set(names)) == outputs else None
        return TrainedHead(self._foreign_kind(outputs), outputs, labels)

    def _foreign_kind(self, outputs: int) -> str:
        if kinds := [kind for ending, kind in _KINDS.items() if self._architecture.endswith(ending)]:
            return kinds[0]
        if not any(path.startswith("pooler.") for path in self.tensors):  # only a head on tokens has none
            return "tagging"
        if self.config.get("problem_type") == MULTI_LABEL or THRESHOLDS in self.tensors:
            return "multi-label"
        if outputs == 1:
            return "regression"
        return "multi-label" if self._setup.importing and self.has_sigmoid else "classification"


def plain_weights(weights: Mapping[str, np.ndarray], scale: Scale | None) -> dict[str, np.ndarray]:
    """Weights that give the same outputs in a network with neither a scale nor a temperature."""
    plain = dict(weights)
    if scale is None and "temperature" not in plain:
        return plain
    mean, deviation = scale or (0.0, 1.0)
    return OneNumber.rescaled(plain, deviation / float(plain.pop("temperature", [1])[0]), mean)
