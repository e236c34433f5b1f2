"""MPNet: RoBERTa without segments, and with T5's relative bias besides its table of positions."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from zoo_core import Model
from zoo_models import RelativeBias
from zoo_text.encoders.adapter import Fields
from zoo_text.encoders.bert import BertLike
from zoo_text.encoders.roberta import Roberta, RobertaAdapter

_BUCKETS, _REACH, _PAD = 32, 128, 1  # transformers takes these whatever config.json says
_ATTENTION = {"query": "q", "key": "k", "value": "v", "output": "o"}


class MpNet(Roberta):
    """MPNet's encoder. Start weights decide its sizes."""

    segments: Annotated[int, Ge(0)] = 0
    """Rows of the segment table. MPNet has none."""

    def build_relative_bias(self) -> RelativeBias:
        return RelativeBias(self.heads, _BUCKETS, _REACH, causal=False)


class MpNetAdapter(RobertaAdapter):
    """MPNet from Hugging Face."""

    model_kind: ClassVar[type[Model]] = MpNet
    model_type: ClassVar[str] = "mpnet"
    class_name: ClassVar[str] = "MPNet"
    prefix: ClassVar[str] = "mpnet."
    tokenizer_class: ClassVar[str] = "MPNetTokenizer"
    fields: ClassVar[Mapping[str, str]] = {name: field for name, field in BertLike.fields.items() if name != "segments"}
    required: ClassVar[Fields] = {"relative_attention_num_buckets": _BUCKETS, "pad_token_id": _PAD}
    fixed: ClassVar[Fields] = {**BertLike.fixed, "segments": 0}
    body: ClassVar[Mapping[str, str]] = {
        **BertLike.body,
        **{
            f"encoder.layers.N.attention.{ours}": f"encoder.layer.N.attention.attn.{_ATTENTION[ours]}"
            for ours in _ATTENTION
        },
        "encoder.layers.N.attention_norm": "encoder.layer.N.attention.LayerNorm",
        "encoder.relative": "encoder.relative_attention_bias",
    }
    heads: ClassVar[Mapping[str, Mapping[str, str]]] = {
        **RobertaAdapter.heads,
        "ForMultipleChoice": {"pooler": "mpnet.pooler.dense", "classifier": "classifier"},
    }

    def write_config(self, model: Any, architecture: str, pad: int) -> dict[str, Any]:
        return super().write_config(model, architecture, _PAD)
