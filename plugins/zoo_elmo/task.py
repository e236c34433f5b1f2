"""Language modelling in both directions, and the layers as predictions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, ops

from zoo_core import Batch, Batcher, Graph, Rows, Setup, Task, UserError, generator
from zoo_datasets import Sentence, describe_unknown, unknown_share
from zoo_elmo import vocabulary
from zoo_elmo.batches import Lanes, RunningText, distinct_words, spelled, words_of
from zoo_elmo.loss import draw_negatives
from zoo_models import Elmo, spelling, word_losses

_MOST_CELL_VALUES, _MOST_LOGITS = 2**20, 2**24  # in one batch of inference
_MOST_WORDS = 100_000
_SAMPLED_BATCHES = 16
_LEAD_IN, _EXPORTED_STEPS = 20, 32


class LanguageModel(Task):
    may_open_inputs = False
    metric_names = ("perplexity", "loss")

    def __init__(self, setup: Setup, unroll: int, negatives: int) -> None:
        assert isinstance(setup.config.model, Elmo)
        self._sizes, self._unroll, self._lanes = setup.config.model, unroll, setup.config.value("data.lanes")
        file = setup.assets / vocabulary.FILE
        self._vocabulary = vocabulary.Vocabulary(file) if file.exists() else None
        self._words = len(self._vocabulary.words) if self._vocabulary else self._sizes.vocab_size
        self.negatives = negatives if negatives < self._words else 0
        self.network = self._sizes.build(words=self._words)

    def encode(self, examples: Sequence[Sentence], *, labels: bool) -> dict[str, Any]:
        if labels and not self._words:
            raise UserError(
                "This model was imported without a softmax, so it cannot be scored. `zoo predict` gives its vectors, "
                "and `zoo train elmo-lm --init-from RUN --data TEXT` trains a softmax."
            )
        inputs = [self._inputs(example) for example in examples]
        columns = {
            "words": [np.frombuffer(b" ".join(words), np.uint8) for words in inputs],
            "length": np.array([len(words) // 2 for words in inputs], np.int32),
            "longest": np.array([max(map(len, words)) for words in inputs], np.int32),
            "is_record": np.array([example.characters is not None for example in examples]),
        }
        return columns | {"targets": [self._targets(example).ravel() for example in examples]} if labels else columns

    def _inputs(self, example: Sentence) -> list[bytes]:
        if example.characters is None:
            words = [word.encode()[: self._sizes.max_characters - 2] for word in example.words]
            return [spelling.SENTENCE_START, *words, spelling.SENTENCE_END, *words[::-1]]
        try:
            words = [spelling.word_of(ids) for direction in example.characters for ids in direction]
        except ValueError:
            words = [b" "]
        if any(b" " in word for word in words):
            raise UserError(f"{example.where}: a word is not 258, its bytes and 259. Write it with the training ids.")
        return words

    def _targets(self, example: Sentence) -> np.ndarray:
        if example.targets is None:
            if self._vocabulary is None:
                raise UserError("This model was trained on records and has no vocabulary. Score it on records.")
            return self._vocabulary.targets(example.words)
        if not 0 <= example.targets.min() <= example.targets.max() < self._words:
            raise UserError(
                f"{example.where} has targets up to {example.targets.max()}, but the vocabulary has {self._words:,}. "
                "Give the one that the records were made with: --set recipe.vocab=FILE."
            )
        return example.targets.astype(np.int32)

    def describe(self, rows: Rows) -> Sequence[str]:
        if rows["is_record"][0]:
            return [f"Each record goes on in the one {self._lanes} places later (data.lanes)."]
        if "targets" not in rows or self._vocabulary is None:
            return []
        targets = rows["targets"].values
        share = unknown_share(targets, self._vocabulary.unknown)
        counts = f"{len(targets) // 2:,} tokens, {share:.1%} of them unknown."
        return [counts, *describe_unknown(share, vocabulary.UNKNOWN, vocabulary.REMEDY)]

    def sampler(self, rows: Rows, batch_size: int) -> Lanes:
        return Lanes(math.ceil(rows["length"].sum(dtype=np.int64) / self._unroll), batch_size)

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        if not training:
            if (longest := int(rows["length"].max()) - 1) > _MOST_WORDS:
                raise UserError(
                    f"Sentence {rows['length'].argmax() + 1:,} has {longest:,} words. To score or predict, ELMo reads "
                    f"a sentence at once, of at most {_MOST_WORDS:,}. Put each sentence on a line of its own."
                )
            return lambda chosen, key: self._by_length(rows, chosen)
        text = RunningText(rows, self._unroll, self._lanes if rows["is_record"][0] else 1)
        slots, every = self._sizes.slots_for(int(rows["longest"].max())), 2 * len(sample[0]) * self._unroll
        sample = sample[:: math.ceil(len(sample) / _SAMPLED_BATCHES)]
        usual = 1.1 * max(len(distinct_words([text.segment(n)[0] for n in group[:, 0]])[0]) for group in sample)

        def batch(chosen: np.ndarray, key: int) -> Sequence[Batch]:
            segments, lanes = chosen.T
            inputs, by_lane = zip(*map(text.segment, segments), strict=True)
            words, places = distinct_words(inputs)
            room = min(math.ceil(usual), every) if len(words) <= usual else every
            targets = np.stack(by_lane, axis=2).ravel()
            arrays = {"words": spelled(words, room, slots), "places": places, "targets": targets}
            arrays["lanes"] = lanes.astype(np.int32)
            if self.negatives:
                arrays |= draw_negatives(targets, self._words, self.negatives, generator(key, "negatives"))
            return [Batch(arrays, segments)]

        return batch

    def _by_length(self, rows: Rows, chosen: np.ndarray) -> list[Batch]:
        """Inference is not compiled, so sentences of like length go together, each batch in its own shape."""
        waiting, batches = chosen[np.argsort(-rows["length"][chosen], kind="stable")], []
        while len(waiting):
            lengths = rows["length"][waiting]
            count = min(max(_MOST_CELL_VALUES // self._sizes.cell // lengths[0], 1), (2 * lengths >= lengths[0]).sum())
            batches.append(Batch({}, waiting[:count]))
            waiting = waiting[count:]
        return batches

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        """Returns each sentence's summed loss if there are targets, and otherwise its layers."""
        return self._losses(rows, batch.rows) if "targets" in rows else self._layers(rows, batch.rows)

    def embed(self, rows: Rows, batch: Batch) -> tuple[Sequence[Any], Sequence[np.ndarray]]:
        """The mean of the words' last layer, which the softmax reads."""
        outputs = self._layers(rows, batch.rows)
        return outputs, [layers[-1].sum(0) / max(layers.shape[1], 1) for layers in outputs]

    def _layers(self, rows: Rows, chosen: np.ndarray) -> list[np.ndarray]:
        sentences = [words_of(rows, row)[0][1:] for row in chosen]
        slots = self._sizes.slots_for(int(rows["longest"][chosen].max()))
        layers = self.network(
            Tensor(spelling.spell_sentences(sentences, max(1, *map(len, sentences)), slots))
        ).asnumpy()
        return [layers[lane, :, : len(words)].copy() for lane, words in enumerate(sentences)]

    def _losses(self, rows: Rows, chosen: np.ndarray) -> list[float]:
        """Training never shows the LSTMs a fresh state, so they first read the end of the row before, unscored."""
        back, lanes, lengths = self._lanes if rows["is_record"][0] else 1, [], rows["length"][chosen]
        for row in chosen:
            before = words_of(rows, row - back) if row >= back else [[], []]
            lanes.append([lead[-_LEAD_IN:] + words for lead, words in zip(before, words_of(rows, row), strict=True)])
        words, places = distinct_words(lanes)
        characters = Tensor(spelled(words, 0, self._sizes.slots_for(max(map(len, words)))))
        top = self.network.top(self.network.read(characters, Tensor(places), None)[0])
        numbers, ends = np.arange(places.size).reshape(places.shape), [len(lane[0]) for lane in lanes]
        reads = np.concatenate([numbers[:, end - lengths[n] : end, n].ravel() for n, end in enumerate(ends)])
        targets = np.concatenate([rows["targets"][row] for row in chosen])
        softmax, size = self.network.softmax, max(_MOST_LOGITS // self._words, 1)
        losses = [
            word_losses(ops.gather(top, Tensor(reads[part]), 0), softmax.weight, softmax.bias, Tensor(targets[part]))
            for part in (slice(start, start + size) for start in range(0, len(reads), size))
        ]
        each = np.concatenate([part.asnumpy() for part in losses], dtype=np.float64)
        return np.add.reduceat(each, np.cumsum([0, *(2 * lengths[:-1])])).tolist()

    def score(self, rows: Rows, outputs: Sequence[float]) -> Mapping[str, float]:
        loss = math.fsum(outputs) / len(rows["targets"].values)
        return {"perplexity": float(np.exp(loss)), "loss": loss}

    def predict(self, example: Sentence, output: np.ndarray) -> dict[str, Any]:
        return {"prediction": output.tolist() if output.size else []}

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        steps, slots = length or _EXPORTED_STEPS, self._sizes.max_characters

        def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            counts = rng.integers(1, steps + 1, size)
            sentences = [[rng.bytes(rng.integers(2, 9)) for _ in range(count)] for count in counts]
            return {"characters": spelling.spell_sentences(sentences, steps, slots)}

        about = (
            "A word is 259, each of its UTF-8 bytes plus 1, 260, and then 261 in the slots that are left. Absent words "
            "are all 0. The output is [sentence][layer][token][width]."
        )
        free = {"characters": (1,)}
        return {"elmo": Graph(cell=self.network, example=example, outputs=("layers",), about=about, free_axes=free)}
