"""BERT's options."""

from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Lt
from mindspore import nn

from zoo_core import Model, UserError


class Bert(Model):
    """BERT's encoder. Start weights decide its sizes; without any, it is BERT-base."""

    layers: Annotated[int, Ge(1)] = 12
    """Transformer blocks."""
    hidden: Annotated[int, Ge(1)] = 768
    """Width of each token's vector."""
    heads: Annotated[int, Ge(1)] = 12
    """Attention heads."""
    ffn: Annotated[int, Ge(1)] = 3072
    """Width of the feed-forward layer."""
    vocab_size: Annotated[int, Ge(8)] = 21128
    """Rows of the word table, and the most tokens of a vocabulary that is learned."""
    max_positions: Annotated[int, Ge(8)] = 512
    """Rows of the position table."""
    segments: Annotated[int, Ge(2)] = 2
    """Rows of the segment table."""
    relative_reach: Annotated[int, Ge(0)] = 0
    """Above 0, relative positions clipped to this distance replace the position table, as in NEZHA."""
    activation: Literal["gelu", "gelu-tanh", "relu"] = "gelu"
    """In the feed-forward layer."""
    norm_eps: Annotated[float, Gt(0)] = 1e-12
    """Added to the variance in each LayerNorm."""
    pooled_relu: bool = False
    """Apply ReLU to the pooled vector before the classifier, as ModelZoo's TinyBERT and TernaryBERT do."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.1
    """Everywhere: embeddings, attention, blocks and head."""

    def build(self, **shapes: Any) -> nn.Cell:
        from zoo_models.bert.encoder import BertEncoder

        if self.hidden % self.heads:  # checked only now, since start weights or a teacher may settle either
            raise UserError(f"model.hidden ({self.hidden}) must be a multiple of model.heads ({self.heads}). Set both.")
        return BertEncoder(self, tied=shapes.get("tied", True))
