"""The Vision Transformer, and DINOv2. Shapes: N images, S patches along a side, G of them in the table of positions."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Ge, Gt, Lt
from mindspore import Tensor, nn, ops

from zoo_core import Dropout, UserError
from zoo_models.nn.block import LayerSizes, TransformerBlock
from zoo_models.nn.layers import Dense, add, reshape, transpose, truncated_normal
from zoo_models.nn.vision import ImageClassifier

_Size = Annotated[int, Ge(1)]
_CUBIC = -0.75  # PyTorch's. Pillow has -0.5


class Vit(ImageClassifier):
    """The Vision Transformer. Start weights decide its sizes; without any, it is ViT-base with patches of 16."""

    builds_without_head: ClassVar[bool] = True
    layer_scale: ClassVar[float | None] = None
    """Where the learned scales of each block's outputs start, if it has any."""

    layers: _Size = 12
    """Transformer blocks."""
    hidden: _Size = 768
    """Width of each token's vector."""
    heads: _Size = 12
    """Attention heads."""
    ffn: _Size = 3072
    """Width of the feed-forward layer."""
    patch: _Size = 16
    """Side of a patch, in pixels."""
    grid: _Size = 14
    """Patches along a side of the table of positions. For images of another size, the table is resized bicubically."""
    activation: Literal["gelu", "gelu-tanh", "relu", "silu"] = "gelu"
    """In the feed-forward layer."""
    gated: bool = False
    """Whether the feed-forward layer has a gate, as SwiGLU has."""
    attention_bias: bool = True
    """Whether the queries, keys and values have biases."""
    norm_eps: Annotated[float, Gt(0)] = 1e-12
    """Added to the variance in each LayerNorm."""
    pooling: Literal["cls", "cls-mean"] = "cls"
    """What the head reads: the class token, or that beside the mean of the patches."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.0
    """After the embeddings, and in the blocks."""

    def build(self, **shapes: Any) -> nn.Cell:
        if self.hidden % self.heads:
            raise UserError(f"model.hidden ({self.hidden}) must be a multiple of model.heads ({self.heads}). Set both.")
        if shapes["size"] < self.patch:
            raise UserError(f"This model needs images of at least {self.patch} pixels. Raise data.size.")
        return VitNetwork(self, shapes["classes"], shapes["size"])

    def usual_weights(self) -> str | None:
        return "google/vit-base-patch16-224" if (self.layers, self.hidden, self.patch) == (12, 768, 16) else None

    def positions_for(self, positions: np.ndarray, size: int) -> np.ndarray:
        """Resizes a table of positions, (1 + G G, hidden), as the network does for images of this size."""
        along = _bicubic(self.grid, size // self.patch)
        patches = np.einsum("ia,jb,abh->ijh", along, along, positions[1:].reshape(self.grid, self.grid, -1))
        return np.concatenate([positions[:1], patches.reshape(-1, self.hidden)])


class Dinov2(Vit):
    """DINOv2: a Vision Transformer with learned scales in its blocks. Without start weights, it is DINOv2-small."""

    layer_scale: ClassVar[float | None] = 1.0

    hidden: _Size = 384
    """Width of each token's vector."""
    heads: _Size = 6
    """Attention heads."""
    ffn: _Size = 1536
    """Width of the feed-forward layer."""
    patch: _Size = 14
    """Side of a patch, in pixels."""
    grid: _Size = 37
    """Patches along a side of the table of positions. For images of another size, the table is resized bicubically."""
    norm_eps: Annotated[float, Gt(0)] = 1e-6
    """Added to the variance in each LayerNorm."""

    def usual_weights(self) -> str | None:
        name = {(12, 384): "small", (12, 768): "base", (24, 1024): "large"}.get((self.layers, self.hidden))
        return name and f"facebook/dinov2-{name}"


class VitEmbeddings(nn.Cell):
    def __init__(self, sizes: Vit, size: int) -> None:
        super().__init__()
        self.width, self.patch, self.grid, self.side = sizes.hidden, sizes.patch, sizes.grid, size // sizes.patch
        self.has_margin = size % sizes.patch > 0
        self.patches = Dense(3 * sizes.patch**2, sizes.hidden)
        self.class_token = truncated_normal((1, sizes.hidden))
        self.positions = truncated_normal((1 + sizes.grid**2, sizes.hidden))
        along = _bicubic(self.grid, self.side)
        self.down, self.across = Tensor(along), Tensor(np.tile(along, (self.side, 1, 1)))
        self.dropout = Dropout(sizes.dropout)

    def construct(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) -> (N (1 + S S), hidden), with each image's class token first."""
        side, patch = self.side, self.patch
        if self.has_margin:
            images = images[:, :, : side * patch, : side * patch]
        pixels = transpose(reshape(images, (-1, 3, side, patch, side, patch)), (0, 2, 4, 1, 3, 5))
        patches = reshape(self.patches(reshape(pixels, (-1, 3 * patch * patch))), (-1, side * side, self.width))
        first = ops.tile(reshape(self.class_token, (1, 1, self.width)), (images.shape[0], 1, 1))
        return self.dropout(reshape(add(ops.concat((first, patches), 1), self.resized_positions()), (-1, self.width)))

    def resized_positions(self) -> Tensor:
        if self.side == self.grid:
            return self.positions
        lines = ops.mm(self.down, reshape(self.positions[1:], (self.grid, -1)))
        patches = ops.bmm(self.across, reshape(lines, (self.side, self.grid, self.width)))
        return ops.concat((self.positions[:1], reshape(patches, (-1, self.width))), 0)


class VitNetwork(nn.Cell):
    def __init__(self, sizes: Vit, classes: int, size: int) -> None:
        super().__init__()
        block = LayerSizes(
            hidden=sizes.hidden,
            heads=sizes.heads,
            ffn=sizes.ffn,
            dropout=sizes.dropout,
            ffn_dropout=0,
            activation=sizes.activation,
            gated=sizes.gated,
            norm_eps=sizes.norm_eps,
            attention_bias=sizes.attention_bias,
            attention_output_bias=True,
            layer_scale=sizes.layer_scale,
        )
        self.depth, self.by_image = sizes.layers, (-1, 1 + (size // sizes.patch) ** 2, sizes.hidden)
        self.reads_patches = sizes.pooling == "cls-mean"
        self.embeddings = VitEmbeddings(sizes, size)
        self.layers = nn.CellList([TransformerBlock(block) for _ in range(sizes.layers)])
        self.norm = block.new_norm()
        self.classifier = Dense(sizes.hidden * (1 + self.reads_patches), classes) if classes else None

    def construct(self, images: Tensor) -> Tensor:
        rows, hidden = images.shape[0], self.embeddings(images)
        for number in range(self.depth - 1):
            hidden = self.layers[number](hidden, None, rows=rows)[0]
        last = self.layers[self.depth - 1]
        if self.reads_patches:
            tokens = reshape(self.norm(last(hidden, None, rows=rows)[0]), self.by_image)
            vectors = ops.concat((tokens[:, 0], tokens[:, 1:].mean(1)), 1)
        else:  # the last block computes the class token alone
            vectors = self.norm(last(reshape(hidden, self.by_image)[:, 0], None, context=hidden, rows=rows)[0])
        return vectors if self.classifier is None else self.classifier(vectors)


def _bicubic(before: int, after: int) -> np.ndarray:
    """Returns the matrix, (after, before), that resizes along one axis as PyTorch does, without antialiasing."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    apart = np.abs(taps - centres[:, None])
    near, far = ((_CUBIC + 2) * apart - _CUBIC - 3) * apart**2 + 1, _CUBIC * (apart - 1) * (apart - 2) ** 2
    matrix = np.zeros((after, before), np.float32)
    np.add.at(matrix, (np.arange(after)[:, None], taps.clip(0, before - 1)), np.where(apart <= 1, near, far))
    return matrix
