"""The task of answering a dialogue."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Batch, Batcher, Compiled, Graph, Packer, Rows, Setup, TrainedModel, UserError, generator, load
from zoo_models import CachedDecoder, Decoding, Generated, Markers, attention_cost, word_losses
from zoo_plato.batches import Dialogue, Layout
from zoo_plato.data import SEPARATOR, Exchange
from zoo_plato.encoding import DialogueTask
from zoo_plato.exporting import generator_graphs
from zoo_plato.network import Generator, Ranker

_MOST_HYPOTHESES, _PENALTY = 320, 1000
_NOTHING = np.empty(0, np.int32)


class TokenLosses(nn.Cell):
    """Each of `reads` gets the loss of the next token and, with a latent, of that token as a word of the bag."""

    def __init__(self, network: Generator) -> None:
        super().__init__()
        self.network = network

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        network, table = self.network, self.network.words.weight
        hidden, latent_logits = network(batch)
        read = network.head.transform(ops.gather(hidden, batch["reads"], 0))
        losses = {"tokens": word_losses(read, table, network.head.bias, batch["labels"]) * batch["counted"]}
        if network.latents:
            bags = ops.log_softmax(network.bag(ops.gather(hidden, batch["starts"], 0), table), -1)
            logs_of_labels = ops.gather(bags.reshape(-1), batch["readers"] * table.shape[0] + batch["labels"], 0)
            losses["bag"] = -logs_of_labels * batch["counted"]
            losses["entropy"] = (ops.softmax(latent_logits) * ops.log_softmax(latent_logits)).sum(1) * batch["present"]
        return losses


class DialogLoss(nn.Cell):
    def __init__(self, network: Generator, entropy: float) -> None:
        super().__init__()
        self.losses, self.has_latent, self.entropy = TokenLosses(network), bool(network.latents), entropy

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        losses = self.losses(batch)
        sums = {"tokens": losses["tokens"].sum()}
        if self.has_latent:
            sums["bag"], sums["entropy"] = losses["bag"].sum(), losses["entropy"].sum() * self.entropy
        return sums

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        tokens = batch["counted"].sum()
        return {"tokens": tokens} | ({"bag": tokens, "entropy": batch["present"].sum()} if self.has_latent else {})


class Dialog(DialogueTask):
    may_open_inputs = False
    metric_names = ("loss", "perplexity")

    def __init__(self, setup: Setup, decoding: Decoding, ranker: str) -> None:
        super().__init__(setup, ranker=False)
        self._decoding, self._ranker_run, self._seed = decoding, ranker, setup.config.train.seed
        self._layout = Layout(self.pieces.end, slot=bool(self.sizes.latents))
        self._losses = Compiled(TokenLosses(self.network))
        self._decoder = self.network.decoder_with_cache()

    def encode(self, examples: Sequence[Exchange], *, labels: bool) -> dict[str, Any]:
        return self.columns(examples, responses=labels)

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        if "response" not in rows:
            beam = self._decoding.beam if self._decoding.decoding == "beam" else 1
            size = max(_MOST_HYPOTHESES // (max(self.sizes.latents, 1) * beam), 1)
            return lambda chosen, key: [Batch({}, chosen[at : at + size]) for at in range(0, len(chosen), size)]
        needs = [self._layout.needs([_dialogue(rows, row) for row in group]) for group in sample]
        largest = int(rows["length"].max()) + self._layout.slot
        packer = Packer.fit(
            needs, (largest, 1, min(largest, self.data.max_response)), attention_cost(self.sizes.hidden), shared=2
        )

        def batches(chosen: np.ndarray, key: int) -> Sequence[Batch]:
            packs = self._layout.pack(packer, [_dialogue(rows, row) for row in chosen])
            if training and self.sizes.latents:
                for members, arrays in packs:
                    noise = [generator(key, "gumbel", row).gumbel(size=self.sizes.latents) for row in chosen[members]]
                    arrays["gumbel"] = np.pad(np.array(noise, np.float32), ((0, packer.room[1] - len(noise)), (0, 0)))
            return [Batch(arrays, chosen[members]) for members, arrays in packs]

        return batches

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        """Rows with responses give the summed losses of the tokens and of the bag, and others give the candidates."""
        if "response" in rows:
            losses, readers = self._losses(batch.arrays), batch.arrays["readers"]
            sums = [np.bincount(readers, losses.get(name, np.zeros(len(readers)))) for name in ("tokens", "bag")]
            return list(np.stack(sums, axis=1))
        contexts, each = [rows["context"][row] for row in batch.rows], max(self.sizes.latents, 1)
        rng = [generator(self._seed, context.tobytes().hex(), n) for context in contexts for n in range(each)]
        markers = Markers(start=self.pieces.start, end=self.pieces.end, banned=[*self.pieces.special, self.pieces.size])
        steps = CachedSteps(self.network, self._decoder, self._layout, contexts)
        found = self._decoding.generate(steps, markers, rng, np.full(len(rng), self.data.max_response - 1))
        return [(found[n * each : (n + 1) * each], bool(rows["cut"][row])) for n, row in enumerate(batch.rows)]

    def score(self, rows: Rows, outputs: Sequence[np.ndarray]) -> Mapping[str, float]:
        tokens, bag = np.sum(outputs, axis=0) / (len(rows["response"].values) - len(rows))
        return {"loss": tokens + bag, "perplexity": math.exp(min(tokens, 700))}

    def predict(self, example: Exchange, output: tuple[Sequence[Generated], bool]) -> dict[str, Any]:
        candidates, cut = output
        texts, coherence = [self.pieces.decode(candidate.tokens) for candidate in candidates], None
        if self._ranker_run:
            turns = [t if isinstance(t, str) else self.pieces.decode(self.ids_of(t, "")) for t in example.turns]
            judged = self._ranker.predict([f" {SEPARATOR} ".join([*turns, text]) for text in texts])
            coherence = [answer["probabilities"]["1"] for answer in judged]
        return choose(candidates, texts, coherence) | ({"truncated": True} if cut else {})

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        return generator_graphs(self.network, self.sizes, length or self.data.max_context, self.data.max_response)

    @cached_property
    def _ranker(self) -> TrainedModel:
        ranker = load(self._ranker_run)
        if not isinstance(ranker.network, Ranker):
            raise UserError(f"recipe.ranker must be a run of plato-nsp, and {self._ranker_run} is not. Train one.")
        return ranker


def _dialogue(rows: Rows, row: int) -> Dialogue:
    context, response = rows["context"][row], rows["response"][row]
    return Dialogue(context, response, len(context) + np.arange(len(response) - 1), response[1:])


class CachedSteps:
    """The network's next-token step, for each context with each latent value. It reads the contexts once."""

    def __init__(
        self, network: Generator, decoder: CachedDecoder, layout: Layout, contexts: Sequence[np.ndarray]
    ) -> None:
        each = max(network.latents, 1)
        rows = [[Dialogue(context, _NOTHING, _NOTHING, _NOTHING)] for context in contexts for _ in range(each)]
        arrays = layout.lay_out(rows, (layout.slot + max(map(len, contexts)), len(rows), 0))
        shares = Tensor(np.tile(np.eye(each, dtype=np.float32), (len(contexts), 1))) if network.latents else None
        past = network.prefix({name: Tensor(array) for name, array in arrays.items() if array.size}, shares)[1]
        decoder.begin(past, arrays["sequence_ids"] > 0, is_memory=False)
        self._decoder, self._positions = decoder, np.repeat([len(context) for context in contexts], each) - 1

    def __call__(self, parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        parents, ids = parents.ravel(), tokens.ravel()
        self._positions = self._positions[parents] + 1
        inputs = {"ids": ids, "types": np.ones_like(ids), "roles": np.zeros_like(ids), "positions": self._positions}
        return self._decoder(parents, inputs)


def choose(candidates: Sequence[Generated], texts: Sequence[str], coherence: Sequence[float] | None) -> dict[str, Any]:
    """Choose a reply by a ranker's probability, or the mean log-probability. An unfinished or repetitive one loses."""
    listed: list[dict[str, Any]] = []
    for number, (candidate, text) in enumerate(zip(candidates, texts, strict=True)):
        tokens = candidate.tokens
        score = coherence[number] if coherence else candidate.log_probability / (len(tokens) + candidate.ended)
        trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
        flawed = not candidate.ended or len(set(trigrams)) < len(trigrams)
        listed.append({"latent": number, "text": text, "score": score - _PENALTY * flawed})
    best = max(listed, key=lambda each: each["score"])
    answer = {"prediction": best["text"]} | ({} if candidates[best["latent"]].ended else {"unfinished": True})
    return answer | {"candidates": listed} if len(listed) > 1 else answer
