"""ELMo as a layer of another network."""

import os
from collections.abc import Sequence

from mindspore import Tensor, nn, ops

from zoo_core import Frozen, UserError, load
from zoo_models import ElmoNetwork, filled, spelling


class ElmoEmbedder(nn.Cell):
    """`encode`'s ids -> (sentences, tokens, width): a trainable mix of the layers of an `elmo-lm` run, 0 at padding.

    The mix is `gamma` times the layers weighted by the softmax of `scores`. ELMo itself is frozen, and is not saved
    with the network that holds it, unless `trainable` is set.
    """

    def __init__(self, run: str | os.PathLike[str], *, trainable: bool = False) -> None:
        super().__init__()
        network = load(run).network
        if not isinstance(network, ElmoNetwork):
            raise UserError(f"{run} is not a run of elmo-lm. Make one with `zoo import elmo-lm FOLDER --out RUN`.")
        network.softmax = None
        self.elmo = network if trainable else Frozen(network)
        self.scores, self.gamma = filled(len(network.lstms) + 1, 0), filled(1, 1)
        self.width, self._slots = 2 * network.width, network.markers.shape[1]

    def encode(self, sentences: Sequence[Sequence[str] | str], length: int | None = None) -> Tensor:
        """A sentence is its tokens, or a text with spaces between them. A fixed `length` keeps one compiled shape."""
        words = [[word.encode() for word in (each.split() if isinstance(each, str) else each)] for each in sentences]
        longest = max([1, *map(len, words)])
        if length is not None and longest > length:
            raise UserError(f"A sentence has {longest} tokens, and the length is {length}. Raise it, or cut the text.")
        return Tensor(spelling.spell_sentences(words, length or longest, self._slots))

    def construct(self, characters: Tensor) -> Tensor:
        layers = self.elmo(characters)
        return (layers * ops.reshape(ops.softmax(self.scores) * self.gamma, (1, -1, 1, 1))).sum(1)
