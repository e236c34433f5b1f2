"""The task of telling a dialogue's true response from another's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Batch, Batcher, Compiled, Graph, Labels, Packer, Rows, Setup, UserError, generator, metrics
from zoo_models import attention_cost, cross_entropies, word_losses
from zoo_plato.batches import Dialogue, Layout
from zoo_plato.data import SEPARATOR, Exchange
from zoo_plato.encoding import DialogueTask
from zoo_plato.exporting import ranker_graph
from zoo_plato.network import Ranker

_LABELS = Labels([0, 1])
_NOTHING = np.empty(0, np.int32)


class NspLoss(nn.Cell):
    def __init__(self, network: Ranker) -> None:
        super().__init__()
        self.network = network

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        network = self.network
        hidden = network.read(network.embed(batch), batch, False)[0]
        masked = network.head.transform(ops.gather(hidden, batch["reads"], 0))
        words = word_losses(masked, network.words.weight, network.head.bias, batch["labels"])
        pairs = cross_entropies(network.judge(hidden, batch), batch["is_true"])
        return {"pairs": (pairs * batch["present"]).sum(), "words": (words * batch["counted"]).sum()}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"pairs": batch["present"].sum(), "words": batch["counted"].sum()}


class Nsp(DialogueTask):
    """To train or to score, each row gives two pairs: with its own response, and with that of another row."""

    may_open_inputs = False
    metric_names = ("accuracy", "auc", "loss")

    def __init__(self, setup: Setup, masked: float) -> None:
        super().__init__(setup, ranker=True)
        self._masked, self._layout = masked, Layout(self.pieces.end, slot=False)
        self._forward = Compiled(self.network)

    def encode(self, examples: Sequence[Exchange], *, labels: bool) -> dict[str, Any]:
        columns = self.columns([_with_response(example) for example in examples], responses=True)
        return columns | {"paired": np.full(len(examples), labels)}

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        paired = bool(rows["paired"][0])
        if paired and len(rows) < 2:
            raise UserError("One row has no other row to take a false response from. Give more.")

        def pairs_of(chosen: np.ndarray, key: int) -> list[Dialogue]:
            return [pair for row in chosen for pair in self._pairs(rows, row, key if training else None)]

        longest = min(int(rows["length"].max()), self.data.max_context) + self.data.max_response
        largest = longest if paired else int(rows["length"].max()), 1, math.ceil(self._masked * longest)
        needs = [self._layout.needs(pairs_of(group, 0)) for group in sample]
        packer = Packer.fit(needs, largest, attention_cost(self.sizes.hidden), shared=2)

        def batches(chosen: np.ndarray, key: int) -> Sequence[Batch]:
            packs = self._layout.pack(packer, pairs_of(chosen, key))
            if not training:  # a row's two pairs may lie in different micro-batches, so these go together
                return [Batch({}, chosen, places=packs)]
            for members, arrays in packs:
                arrays["is_true"] = np.pad(1 - members % 2, (0, packer.room[1] - len(members))).astype(np.int32)
            return [Batch(arrays, chosen[members // 2]) for members, arrays in packs]

        return batches

    def _pairs(self, rows: Rows, row: int, key: int | None) -> list[Dialogue]:
        """Without a key, nothing is masked and each row has the same false response each time."""
        context, responses = rows["context"][row], [rows["response"][row]]
        rng = generator(key or 0, "false response", row)
        if rows["paired"][row]:
            responses.append(rows["response"][(row + rng.integers(1, len(rows))) % len(rows)])
        pairs = [Dialogue(context, response, _NOTHING, _NOTHING) for response in responses]
        return pairs if key is None else [self._mask(pair, rng) for pair in pairs]

    def _mask(self, pair: Dialogue, rng: np.random.Generator) -> Dialogue:
        """Mask as BERT does: of the chosen words, 80% become [MASK] and 10% another word."""
        ids = np.concatenate([pair.context, pair.response])
        words = np.flatnonzero((ids != self.pieces.start) & (ids != self.pieces.end))
        reads = rng.choice(words, math.ceil(self._masked * len(words)), replace=False)
        labels, rolls = ids[reads], rng.random(len(reads))
        others = rng.integers(max(self.pieces.start, self.pieces.end) + 1, self.pieces.size, len(reads))
        ids[reads] = np.select([rolls < 0.8, rolls < 0.9], [self.pieces.size, others], labels)
        return Dialogue(ids[: len(pair.context)], ids[len(pair.context) :], reads, labels)

    def infer(self, rows: Rows, batch: Batch) -> Sequence[tuple[np.ndarray, bool]]:
        """Give for each row how much more likely each of its responses is true than false, as a logit."""
        margins = np.zeros(sum(len(members) for members, _ in batch.places))
        for members, arrays in batch.places:
            margins[members] = np.diff(self._forward(arrays)[: len(members)])[:, 0]
        by_row = margins.reshape(len(batch.rows), -1)
        return [(pair, bool(rows["cut"][row])) for pair, row in zip(by_row, batch.rows, strict=True)]

    def score(self, rows: Rows, outputs: Sequence[tuple[np.ndarray, bool]]) -> Mapping[str, float]:
        scores = metrics.binary(np.concatenate([pair for pair, _ in outputs]), np.tile([1, 0], len(outputs)))
        return {name: scores[name] for name in self.metric_names}

    def predict(self, example: Exchange, output: tuple[np.ndarray, bool]) -> dict[str, Any]:
        probabilities = np.exp(metrics.log_softmax(np.array([0, output[0][0]])))
        return _LABELS.answer(probabilities.tolist()) | ({"truncated": True} if output[1] else {})

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        return ranker_graph(self.network, self.sizes, length or self.data.max_context + self.data.max_response)


def _with_response(example: Exchange) -> Exchange:
    """Where no response is named, the last turn is judged."""
    if example.response is not None:
        return example
    if len(example.turns) < 2:
        raise UserError(f"{example.where} has one turn. Add the response to judge, after ' {SEPARATOR} '.")
    return replace(example, turns=example.turns[:-1], response=example.turns[-1])
