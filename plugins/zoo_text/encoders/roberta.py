"""RoBERTa and XLM-R: BERT with one segment, whose positions are numbered from after the padding's id."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge
from mindspore import nn

from zoo_core import Model
from zoo_models import Bert
from zoo_text.encoders.adapter import WORD_TABLE, Fields, Tensors
from zoo_text.encoders.bert import TOKEN_HEADS, BertLike

_POSITIONS = "encoder.embeddings.positions.weight"


class Roberta(Bert):
    """RoBERTa's encoder. Start weights decide its sizes."""

    predicts_next_sentence: ClassVar[bool] = False

    segments: Annotated[int, Ge(0)] = 1
    """Rows of the segment table. With fewer than 2, both texts of a pair are one segment."""

    def build_word_head(self) -> nn.Cell:
        return Bert.build_word_head(replace(self, activation="gelu"))


class XlmRoberta(Roberta):
    """XLM-R's encoder, which is RoBERTa's with a vocabulary for a hundred languages."""


class RobertaAdapter(BertLike):
    """RoBERTa from Hugging Face."""

    model_kind: ClassVar[type[Model]] = Roberta
    model_type: ClassVar[str] = "roberta"
    class_name: ClassVar[str] = "Roberta"
    prefix: ClassVar[str] = "roberta."
    tokenizer_class: ClassVar[str] = "RobertaTokenizer"
    heads: ClassVar[Mapping[str, Mapping[str, str]]] = {
        "ForSequenceClassification": {"pooler": "classifier.dense", "classifier": "classifier.out_proj"},
        "ForMultipleChoice": {"pooler": "roberta.pooler.dense", "classifier": "classifier"},
        "ForMaskedLM": {
            "masked_lm.dense": "lm_head.dense",
            "masked_lm.norm": "lm_head.layer_norm",
            "masked_lm": "lm_head",
        },
        **TOKEN_HEADS,
    }
    tied: ClassVar[Mapping[str, str]] = {"lm_head.decoder.weight": WORD_TABLE, "lm_head.decoder.bias": "masked_lm.bias"}

    def read_options(self, config: Fields) -> dict[str, Any]:
        found = super().read_options(config)
        return found | {"max_positions": found["max_positions"] - _unused_positions(config)}

    def write_config(self, model: Any, architecture: str, pad: int) -> dict[str, Any]:
        config = super().write_config(model, architecture, pad)
        return config | {"max_position_embeddings": model.max_positions + _unused_positions(config)}

    def ours(self, tensors: Tensors, config: Fields) -> dict[str, np.ndarray]:
        found = super().ours(tensors, config)
        if _POSITIONS in found:
            found[_POSITIONS] = found[_POSITIONS][_unused_positions(config) :]
        return found

    def theirs(self, tensors: Tensors, config: Fields) -> dict[str, np.ndarray]:
        longer = np.pad(tensors[_POSITIONS], ((_unused_positions(config), 0), (0, 0)))
        return super().theirs({**tensors, _POSITIONS: longer}, config)


class XlmRobertaAdapter(RobertaAdapter):
    """XLM-R from Hugging Face."""

    model_kind: ClassVar[type[Model]] = XlmRoberta
    model_type: ClassVar[str] = "xlm-roberta"
    class_name: ClassVar[str] = "XLMRoberta"
    tokenizer_class: ClassVar[str] = "XLMRobertaTokenizer"


def _unused_positions(config: Fields) -> int:
    return config.get("pad_token_id", 1) + 1
