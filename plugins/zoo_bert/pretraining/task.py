"""The pretraining task."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_bert.batches import Packed, needs, pack
from zoo_bert.encoded import check_in_vocabulary
from zoo_bert.losses import Arrays, HostArrays
from zoo_bert.pretraining.masking import Masker
from zoo_bert.pretraining.pairs import PassageTask, is_text, with_random_second
from zoo_core import Batch, Compiled, MissingLabels, Packer, Rows, Setup, UserError, generator
from zoo_datasets.plain_text import Masking, Passage
from zoo_models.bert import BertPretrainer
from zoo_models.losses import cross_entropies

_CANDIDATES = 5


class Output(NamedTuple):
    """The arrays have an entry for each masked position."""

    masking: Masking
    losses: np.ndarray
    candidates: np.ndarray
    probabilities: np.ndarray
    next_loss: float
    next_is_right: bool
    ids: np.ndarray | None
    """Kept only for prediction."""
    cut: bool


class PretrainingLoss(nn.Cell):
    def __init__(self, network: BertPretrainer) -> None:
        super().__init__()
        self.network = network

    def construct(self, batch: Arrays) -> dict[str, Tensor]:
        words, next_sentence = self.network(batch)
        return {
            "masked_words": (cross_entropies(words, batch["words"]) * batch["word_weights"]).sum(),
            "next_sentence": (cross_entropies(next_sentence, batch["is_random"]) * batch["counted"]).sum(),
        }

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        return {"masked_words": batch["word_weights"].sum(), "next_sentence": batch["counted"].sum()}


class _Guesses(nn.Cell):
    """Keeps the logits over the vocabulary on the device."""

    def __init__(self, network: BertPretrainer) -> None:
        super().__init__()
        self.network = network

    def construct(self, batch: Arrays) -> tuple[Tensor, ...]:
        words, next_sentence = self.network(batch)
        best, candidates = ops.topk(ops.log_softmax(words, -1), _CANDIDATES)
        next_losses = cross_entropies(next_sentence, batch["is_random"])
        return cross_entropies(words, batch["words"]), candidates, ops.exp(best), next_losses


class Pretraining(PassageTask):
    metric_names = ("loss", "accuracy", "next_sentence_accuracy", "perplexity")

    def __init__(self, setup: Setup, *, share: float, most: int, whole_words: bool) -> None:
        super().__init__(setup)
        self.masker = Masker(self.tokenizer, share, most, whole_words)
        self.network = BertPretrainer(self.sizes)
        self._guess = Compiled(_Guesses(self.network))

    def encode(self, examples: Sequence[Passage], *, labels: bool) -> dict[str, Any]:
        columns = super().encode(examples, labels=labels)
        if "passage" in columns or not columns["ids"]:  # masked afresh for each batch
            return columns | {"masks": self.masker.count(columns["length"])}
        given = [
            self._given_masking(*each, labels) for each in zip(examples, columns["ids"], columns["cut"], strict=True)
        ]
        return columns | {
            "masks": np.array([len(each.positions) for each in given], np.int32),
            "positions": [each.positions.astype(np.int32) for each in given],
            "words": [each.targets.astype(np.int32) for each in given],
            "weights": [each.weights.astype(np.float32) for each in given],
            "is_random": np.array([each.second_is_random for each in given], np.int32),
        }

    def _given_masking(self, example: Passage, ids: np.ndarray, cut: bool, labels: bool) -> Masking:
        if example.masking is None:
            if labels:
                raise MissingLabels(f"{example.where} (it has no masked_lm features)")
            positions = np.flatnonzero(ids == self.tokenizer.mask)
            if len(positions) < sum(text.count("[MASK]") for text in example.texts):
                raise UserError(f"{example.where}: a [MASK] lies beyond {self.max_length} tokens. Shorten the text.")
            return Masking(positions, np.zeros_like(positions), np.zeros(len(positions)), 0)
        if cut:
            assert example.tokens is not None
            raise UserError(
                f"{example.where} has {len(example.tokens.ids)} tokens, and a masked record cannot be cut to "
                f"{self.max_length}. Raise the limit with --set data.max_length=N."
            )
        check_in_vocabulary(example.masking.targets, example.where, self.tokenizer)
        return example.masking

    def draw(self, rows: Rows, row: int, key: int) -> tuple[np.ndarray, Masking]:
        """The ids that the network sees of a row, and what it should say."""
        if "passage" not in rows:
            return rows["ids"][row], Masking(
                *(rows[name][row] for name in ("positions", "words", "weights", "is_random"))
            )
        dice = generator(key, "mask", row)
        replaced = with_random_second(rows, row, dice) if dice.random() < 0.5 else None
        ids = rows["ids"][row] if replaced is None else replaced
        shown, positions = self.masker(ids, is_text(rows["segments"][row]), dice)
        return shown, Masking(positions, ids[positions], np.ones(len(positions), np.float32), int(replaced is not None))

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        lengths, masks = rows["length"], rows["masks"]
        sizes = [needs(lengths[each], masks[each]) for each in sample]
        packer = Packer.fit(sizes, (lengths.max(), 1, masks.max()), self.network.encoder.attention_cost())

        def batches(chosen: np.ndarray, key: int) -> list[Batch]:
            ids, maskings = zip(*(self.draw(rows, row, key) for row in chosen), strict=True)
            packs = pack(packer, ids, [rows["segments"][row] for row in chosen], masks[chosen])
            return [
                _batch(each, chosen[each.members], [maskings[m] for m in each.members], packer.room[2])
                for each in packs
            ]

        return batches

    def infer(self, rows: Rows, batch: Batch) -> list[Output]:
        losses, candidates, probabilities, next_losses = self._guess(batch.arrays)
        return [
            Output(
                masking, losses[at], candidates[at], probabilities[at], float(next_losses[slot]),
                bool(next_losses[slot] < math.log(2)), None if "passage" in rows else rows["ids"][row],
                bool(rows["cut"][row]),
            )
            for row, (slot, at, masking) in zip(batch.rows, batch.places, strict=True)
        ]  # fmt: skip

    def score(self, rows: Rows, outputs: Sequence[Output]) -> Mapping[str, float]:
        weights = np.concatenate([output.masking.weights for output in outputs]).astype(np.float64)
        shares = weights / (weights.sum() or 1)
        word_loss = float(np.concatenate([output.losses for output in outputs]) @ shares)
        right = np.concatenate([output.candidates[:, 0] == output.masking.targets for output in outputs])
        return {
            "loss": word_loss + float(np.mean([output.next_loss for output in outputs])),
            "accuracy": float(right @ shares),
            "next_sentence_accuracy": float(np.mean([output.next_is_right for output in outputs])),
            "perplexity": math.exp(min(word_loss, 700)),
        }

    def predict(self, example: Passage, output: Output) -> dict[str, Any]:
        tokens = self.tokenizer.tokens + [f"[id{n}]" for n in range(len(self.tokenizer.tokens), self.sizes.vocab_size)]
        masks = [
            {tokens[word]: float(probability) for word, probability in zip(words, probabilities, strict=True)}
            for words, probabilities in zip(output.candidates, output.probabilities, strict=True)
        ]
        best = [next(iter(candidates)) for candidates in masks]
        if example.texts:
            parts = example.texts[0].split("[MASK]")
        else:
            assert output.ids is not None
            shown = ["\0" if at in output.masking.positions else tokens[each] for at, each in enumerate(output.ids)]
            parts = " ".join(shown[1:-1]).replace(" ##", "").split("\0")
            best = [best[number] for number in np.argsort(output.masking.positions)]
        text = parts[0]
        for word, rest in zip(best, parts[1:], strict=False):
            text = (text.rstrip() + word[2:] if word.startswith("##") else text + word) + rest
        return {"prediction": text, "masks": masks} | ({"truncated": True} if output.cut else {})


def _batch(packed: Packed, rows: np.ndarray, maskings: Sequence[Masking], masks_in_row: int) -> Batch:
    count, width = packed.arrays["ids"].shape
    masked = np.repeat(np.arange(count, dtype=np.int32) * width, masks_in_row)
    words, weights = np.zeros(len(masked), np.int32), np.zeros(len(masked), np.float32)
    free = np.arange(count) * masks_in_row
    places = []
    for start, slot, masking in zip(packed.starts, packed.slots, maskings, strict=True):
        at = slice(free[start // width], free[start // width] + len(masking.positions))
        masked[at], words[at], weights[at] = start + masking.positions, masking.targets, masking.weights
        free[start // width] = at.stop
        places.append((slot, at, masking))
    arrays = packed.arrays | {
        "masked": masked.reshape(count, masks_in_row),
        "words": words,
        "word_weights": weights,
        "is_random": packed.by_slot(np.array([masking.second_is_random for masking in maskings], np.int32)),
        "counted": packed.by_slot(np.ones(len(rows), np.float32)),
    }
    return Batch(arrays, rows, places)
