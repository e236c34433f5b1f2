"""ELECTRA: BERT whose embeddings may be narrower than its blocks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from annotated_types import Ge
from mindspore import nn

from zoo_core import Model
from zoo_models import Bert
from zoo_text.encoders.adapter import WORD_TABLE, Fields
from zoo_text.encoders.bert import TOKEN_HEADS, BertLike

_SUMMARY = {"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"}


class Electra(Bert):
    """ELECTRA's encoder: a discriminator or a generator. Start weights decide its sizes."""

    predicts_next_sentence: ClassVar[bool] = False
    pooler_activation: ClassVar[str] = "gelu"

    embedding: Annotated[int, Ge(0)] = 0
    """Width of the embeddings. 0 is that of the blocks."""

    @property
    def table_width(self) -> int:
        return self.embedding or self.hidden

    def build_word_head(self) -> nn.Cell:
        return Bert.build_word_head(replace(self, activation="gelu"))


class ElectraAdapter(BertLike):
    """ELECTRA from Hugging Face. A discriminator's own head, which spots replaced tokens, is left out."""

    model_kind: ClassVar[type[Model]] = Electra
    model_type: ClassVar[str] = "electra"
    class_name: ClassVar[str] = "Electra"
    prefix: ClassVar[str] = "electra."
    required: ClassVar[Fields] = {**BertLike.required, **_SUMMARY}
    body: ClassVar[Mapping[str, str]] = {**BertLike.body, "encoder.embeddings.project": "embeddings_project"}
    heads: ClassVar[Mapping[str, Mapping[str, str]]] = {
        "ForSequenceClassification": {"pooler": "classifier.dense", "classifier": "classifier.out_proj"},
        "ForMultipleChoice": {"pooler": "sequence_summary.summary", "classifier": "classifier"},
        "ForMaskedLM": {
            "masked_lm.dense": "generator_predictions.dense",
            "masked_lm.norm": "generator_predictions.LayerNorm",
            "masked_lm": "generator_lm_head",
        },
        **TOKEN_HEADS,
    }
    tied: ClassVar[Mapping[str, str]] = {"generator_lm_head.weight": WORD_TABLE}
    ignored: ClassVar[str] = r"discriminator_predictions\..*"

    def read_options(self, config: Fields) -> dict[str, Any]:
        found, width = super().read_options(config), config.get("embedding_size", 128)
        return found | {"embedding": 0 if width == found["hidden"] else width}

    def ours(self, tensors: Any, config: Fields) -> dict[str, Any]:
        """Google's own checkpoints have a projection even where the widths are equal, and never use it."""
        found, needed = super().ours(tensors, config), self.read_options(config)["embedding"]
        return {path: tensor for path, tensor in found.items() if needed or ".project." not in path}

    def write_config(self, model: Any, architecture: str, pad: int) -> dict[str, Any]:
        return super().write_config(model, architecture, pad) | {"embedding_size": model.table_width}
