"""The options that every text encoder has, and the layers that heads ask it for."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Lt
from mindspore import Tensor, nn

from zoo_core import Model, UserError

Tokens = Mapping[str, Tensor]


class EncoderCell(nn.Cell):
    """The base of the cell that a `TextEncoder` builds. Keep the word table at `embeddings.words`, and the blocks in
    `layers`.

    Its input is a dict of integer tensors for R rows of W tokens, each of which holds several sequences. `ids`,
    `segments`, `positions` (counted within each sequence) and `sequence_ids` (from 1; 0 is padding) are (R, W).
    """

    def __init__(self) -> None:
        super().__init__()
        self.stock_attention, self.stock_attention_in_training = False, False
        self.scores_whole_rows = False
        """Whether it keeps a number for each pair of tokens in a row, as a relative bias does. Wide rows then cost."""

    def construct(self, tokens: Tokens, reads: Tensor | None = None) -> Tensor:
        """Returns the last layer at every token, (R W, hidden), or at `reads`, (R, S) places in the flat rows."""
        raise NotImplementedError

    def trace(self, tokens: Tokens) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Returns, for distillation, the output of the embeddings and of each block, and the attention scores.

        The last of those outputs is what `construct` gives.
        """
        raise NotImplementedError

    def needs_stock_attention(self) -> bool:
        """Returns what to pass to a mask as `stock`. The fused kernel has no products for a quantiser to replace."""
        return self.stock_attention or (self.stock_attention_in_training and self.training)


class TextEncoder(Model):
    """The base of a model that maps packed tokens to hidden states. Any such model gets every text task."""

    predicts_next_sentence: ClassVar[bool] = False
    """Whether pretraining also asks if the second text follows the first."""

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
    """The most tokens in a sequence."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.1
    """Everywhere: embeddings, attention, blocks and head."""

    @property
    def text_pooling(self) -> str:
        """How a classifier sums a text up, `cls` or `mean`."""
        return "cls"

    @property
    def reads_segments(self) -> bool:
        """Whether it tells the two texts of a pair apart by `segments`."""
        return False

    @property
    def longest(self) -> int | None:
        """The most tokens that it can read at once, if there is a limit."""
        return self.max_positions

    def build(self, **shapes: Any) -> nn.Cell:
        """Returns the cell of `build_encoder`. Pass `tied=False` if no head uses the word table as its output layer."""
        if self.hidden % self.heads:  # checked only now, since start weights or a teacher may settle either
            raise UserError(f"model.hidden ({self.hidden}) must be a multiple of model.heads ({self.heads}). Set both.")
        return self.build_encoder(tied=shapes.get("tied", True))

    def build_encoder(self, *, tied: bool) -> EncoderCell:
        """Make the encoder's cell. `tied` says that a head may use the word table as its output layer."""
        raise NotImplementedError

    def build_pooler(self, *, per_token: bool) -> nn.Cell | None:
        """Returns the layer between the encoder and a classifier of texts, or of tokens. It keeps the width."""
        return None

    def build_word_head(self) -> nn.Cell:
        """Builds the cell that maps hidden states and the word table to the logits of words, for pretraining."""
        raise NotImplementedError
