"""The language model's loss: a sampled softmax over segments of text, with the LSTMs' state carried between them."""

from collections.abc import Mapping

import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from zoo_models import ElmoNetwork, log_partition, word_losses

gather, reshape = ops.Gather(), ops.Reshape()


def draw_negatives(targets: np.ndarray, words: int, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """`count` distinct words, drawn log-uniformly, and the log of how often each word is expected among them."""
    drawn = np.empty(0, np.int64)
    while len(firsts := np.sort(np.unique(drawn, return_index=True)[1])) < count:
        more = np.exp(rng.random(max(len(drawn), 2 * count)) * np.log(words + 1)).astype(np.int64) - 1
        drawn = np.append(drawn, np.minimum(more, words - 1))
    negatives, tries = drawn[firsts[:count]], firsts[count - 1] + 1

    def log_expected(ids: np.ndarray) -> np.ndarray:
        chance = np.log1p(1 / (ids + 1)) / np.log(words + 1)
        return np.log(-np.expm1(tries * np.log1p(-chance))).astype(np.float32)

    return {
        "negatives": negatives.astype(np.int32),
        "negatives_expected": log_expected(negatives),
        "targets_expected": log_expected(targets),
        "among_negatives": np.isin(targets, negatives),
    }


def sampled_losses(hidden: Tensor, table: nn.Cell, batch: Mapping[str, Tensor]) -> Tensor:
    """Cross-entropy over each row's target and the negatives. A target that was drawn too counts once."""
    negatives, targets = batch["negatives"], batch["targets"]
    total = log_partition(hidden, table(negatives), gather(table.bias, negatives, 0) - batch["negatives_expected"])
    logits = (table(targets) * hidden).sum(1) + gather(table.bias, targets, 0)
    excess = total - (logits - batch["targets_expected"])
    return ops.where(batch["among_negatives"], excess, ops.softplus(excess))


class LanguageModelLoss(nn.Cell):
    def __init__(self, network: ElmoNetwork, lanes: int, *, sampled: bool) -> None:
        super().__init__()
        self.network, self.sampled, self.depth = network, sampled, len(network.lstms)
        assert network.softmax is not None
        network.softmax.sparse = sampled
        shape = lanes, self.depth, 2, network.cell_width + network.width
        self.carried = Parameter(Tensor(np.zeros(shape, np.float32)), requires_grad=False)
        self.store = ops.ScatterUpdate()

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        network, split = self.network, self.network.cell_width
        before = gather(self.carried, batch["lanes"], 0).transpose(1, 2, 0, 3)
        states = [(before[layer, :, :, :split], before[layer, :, :, split:]) for layer in range(self.depth)]
        layers, later = network.read(batch["words"], batch["places"], states)
        after = ops.stack([ops.concat(state, 2) for state in later]).transpose(2, 0, 1, 3)
        self.store(self.carried, batch["lanes"], ops.stop_gradient(after))

        hidden = network.top(layers)
        table: nn.Cell = network.softmax
        if self.sampled:
            return {"words": sampled_losses(hidden, table, batch).sum()}
        return {"words": word_losses(hidden, table.weight, table.bias, reshape(batch["targets"], (-1,))).sum()}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"words": batch["targets"].size}
