"""ELMo's options and network. Shapes: U words of C characters, 2 directions, T steps, B lanes, P projection."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from annotated_types import Ge, Lt, MinLen
from mindspore import Tensor, float32, int32, nn, ops

from zoo_core import Dropout, Model
from zoo_models.elmo.characters import CharacterEncoder, fan_in_normal
from zoo_models.elmo.lstm import State, TwoLstms
from zoo_models.elmo.spelling import SENTENCE_END, SENTENCE_START, spell
from zoo_models.nn.layers import Embedding, add, filled, gather, reshape

Count = Annotated[int, Ge(1)]
_FILTERS = ((1, 32), (2, 32), (3, 64), (4, 128), (5, 256), (6, 512), (7, 1024))


class Elmo(Model):
    """ELMo: convolutions over each word's bytes, highway layers, and projected LSTMs in both directions."""

    embedding: Count = 16
    """Width of each character's vector."""
    filters: Annotated[tuple[tuple[Count, Count], ...], MinLen(1)] = _FILTERS
    """The width and the number of the filters of each convolution, such as [[1, 32], [2, 64]]."""
    activation: Literal["relu", "tanh"] = "relu"
    """After the convolutions."""
    highways: Annotated[int, Ge(0)] = 2
    """Highway layers."""
    max_characters: Annotated[int, Ge(3)] = 50
    """Slots for a word: its first UTF-8 bytes between two markers."""
    layers: Count = 2
    """LSTM layers in each direction."""
    cell: Count = 4096
    """Width of an LSTM's cell."""
    projection: Count = 512
    """Width of a word's vector and of an LSTM's output."""
    cell_clip: Annotated[float, Ge(0)] = 3.0
    """The cell is clamped to this. 0 leaves it free."""
    projection_clip: Annotated[float, Ge(0)] = 3.0
    """And the output to this."""
    residual: bool = True
    """Add its input to the output of each LSTM layer but the first."""
    vocab_size: Annotated[int, Ge(0)] = 793_471
    """Words of the softmax, and the most of a vocabulary that is learned. An imported model has none."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.1
    """On the input of each LSTM layer and on the top output."""

    def __post_init__(self) -> None:
        if max(width for width, _ in self.filters) > self.max_characters:
            raise ValueError(f"a filter is wider than a word's {self.max_characters} characters.")

    def build(self, **shapes: Any) -> nn.Cell:
        return ElmoNetwork(self, shapes.get("words", self.vocab_size))

    def slots_for(self, longest: int) -> int:
        """Returns the fewest slots that give words of up to so many bytes the same vectors as `max_characters`."""
        return min(longest + 2 + max(width for width, _ in self.filters), self.max_characters)


class OutputTable(Embedding):
    """The softmax's vector and bias for each word."""

    def __init__(self, words: int, width: int) -> None:
        super().__init__(words, width, fan_in_normal)
        self.bias = filled(words, 0)


class ElmoNetwork(nn.Cell):
    """What `Elmo` builds. `softmax` holds a vector and a bias for each word, or is None in an imported model."""

    def __init__(self, sizes: Elmo, words: int) -> None:
        super().__init__()
        self.cell_width, self.width, self.residual = sizes.cell, sizes.projection, sizes.residual
        self.encoder = CharacterEncoder(
            sizes.embedding, sizes.filters, sizes.activation, sizes.highways, sizes.projection, sizes.max_characters
        )
        clips = sizes.cell_clip, sizes.projection_clip
        self.lstms = nn.CellList([TwoLstms(sizes.cell, sizes.projection, *clips) for _ in range(sizes.layers)])
        self.dropout = Dropout(sizes.dropout)
        self.softmax = OutputTable(words, sizes.projection) if words else None
        self.markers = Tensor(spell([SENTENCE_START, SENTENCE_END], sizes.max_characters))

    def construct(self, characters: Tensor) -> Tensor:
        """Reads sentences from `spell_sentences`, each from a fresh state -> (B, layers + 1, T, 2 P)."""
        lanes, steps, slots = characters.shape
        real, ahead = ops.cast(characters[:, :, 0] > 0, float32), ops.arange(steps, dtype=int32)[None]
        last = ops.cast(real.sum(1, keepdims=True), int32) - 1
        first = reshape(ops.arange(lanes, dtype=int32) * steps, (-1, 1))
        forward, backward = first + ahead, first + ahead + (last - 2 * ahead) * ops.cast(real, int32)
        # The two markers follow the words, and each direction reads its own before the sentence.
        words = ops.concat((reshape(ops.maximum(characters - 1, 0), (-1, slots)), self.markers[:, :slots]))
        marker = ops.zeros_like(first) + lanes * steps
        places = ops.stack((ops.concat((marker, forward), 1).T, ops.concat((marker + 1, backward), 1).T))
        layers: tuple[Tensor, ...] = ()
        for layer in self.read(words, places, None)[0]:
            by_lane = reshape(layer[:, 1:].swapaxes(1, 2), (2, -1, self.width))
            both = ops.concat((gather(by_lane[0], forward, 0), gather(by_lane[1], backward, 0)), 2)
            layers += (both * real[:, :, None],)
        return ops.stack(layers, 1)

    def read(
        self, words: Tensor, places: Tensor, states: Sequence[State] | None
    ) -> tuple[tuple[Tensor, ...], tuple[State, ...]]:
        """`places`, (2, T, B), picks from `words`, (U, C). Gives the input and each layer, and the states."""
        lanes = places.shape[2]
        fresh = ops.zeros((2, lanes, self.cell_width), float32), ops.zeros((2, lanes, self.width), float32)
        layers: tuple[Tensor, ...] = (gather(self.encoder(words), places, 0),)
        after: tuple[State, ...] = ()
        for number, lstm in enumerate(self.lstms):
            outputs, state = lstm(self.dropout(layers[-1], number + 1), fresh if states is None else states[number])
            layers += (add(outputs, layers[-1]) if number > 0 and self.residual else outputs,)
            after += (state,)
        return layers, after

    def top(self, layers: Sequence[Tensor]) -> Tensor:
        """Returns what the softmax reads, (2 T B, P)."""
        return reshape(self.dropout(layers[-1], 0), (-1, self.width))
