"""The pretraining task."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_bert.pretraining.masking import Masker, is_text, with_random_second
from zoo_core import Batch, Compiled, MissingLabels, Rows, Setup, UserError, generator
from zoo_datasets import Masking, Passage
from zoo_models import WordPredictor, cross_entropies
from zoo_text import Packed, PassageTask, fit_packer, pack

_CANDIDATES = 5
Arrays = Mapping[str, Tensor]
HostArrays = Mapping[str, np.ndarray]


class Guessed(NamedTuple):
    """What the network guessed for one row. The arrays have an entry for each masked position."""

    masking: Masking
    losses: np.ndarray
    candidates: np.ndarray
    probabilities: np.ndarray
    next_loss: float
    ids: np.ndarray | None
    """The row's ids, which are kept only for prediction."""
    cut: bool


class PretrainingLoss(nn.Cell):
    def __init__(self, network: WordPredictor) -> None:
        super().__init__()
        self.network = network

    def construct(self, batch: Arrays) -> dict[str, Tensor]:
        logits = self.network(batch)
        terms = {"masked_words": (cross_entropies(logits[0], batch["words"]) * batch["word_weights"]).sum()}
        if len(logits) > 1:
            terms["next_sentence"] = (cross_entropies(logits[1], batch["is_random"]) * batch["counted"]).sum()
        return terms

    def term_weights(self, batch: HostArrays) -> dict[str, float]:
        pairs = {} if self.network.next_sentence is None else {"next_sentence": batch["counted"].sum()}
        return {"masked_words": batch["word_weights"].sum()} | pairs


class _Guesses(nn.Cell):
    """Keeps the logits over the vocabulary on the device."""

    def __init__(self, network: WordPredictor) -> None:
        super().__init__()
        self.network = network

    def construct(self, batch: Arrays) -> tuple[Tensor, ...]:
        logits = self.network(batch)
        words = logits[0]
        best, candidates = ops.topk(ops.log_softmax(words, -1), _CANDIDATES)
        next_losses = cross_entropies(logits[1], batch["is_random"]) if len(logits) > 1 else batch["counted"] * 0
        return cross_entropies(words, batch["words"]), candidates, ops.exp(best), next_losses


class Pretraining(PassageTask):
    """Only an encoder that was pretrained with the next sentence is asked for it."""

    may_open_inputs = False

    def __init__(self, setup: Setup, *, share: float, most: int, whole_words: bool) -> None:
        super().__init__(setup)
        self.masker = Masker(self.tokenizer, share, most, whole_words)
        self.in_pairs = self.model.predicts_next_sentence and self.tokenizer.has_segments
        if self.in_pairs:
            self.metric_names = ("loss", "accuracy", "next_sentence_accuracy", "perplexity")
            self.architecture, self.output_names = "ForPreTraining", ("word_logits", "next_sentence_logits")
            self.about_outputs = "Class 1 is a random second text."
        else:
            self.metric_names = ("loss", "accuracy", "perplexity")
            self.architecture, self.output_names = "ForMaskedLM", ("word_logits",)
        self.network = WordPredictor(self.model, next_sentence=self.in_pairs)
        self._guess = Compiled(_Guesses(self.network))

    def encode(self, examples: Sequence[Passage], *, labels: bool) -> dict[str, Any]:
        if not labels:
            examples = [replace(example, texts=tuple(map(self._spelled, example.texts))) for example in examples]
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

    def _spelled(self, text: str) -> str:
        """A user may write [MASK] for any model."""
        return text.replace("[MASK]", self.tokenizer.mask_token)

    def _given_masking(self, example: Passage, ids: np.ndarray, cut: bool, labels: bool) -> Masking:
        if example.masking is None:
            if labels:
                raise MissingLabels(f"{example.where} (it has no masked_lm features)")
            positions, mask = np.flatnonzero(ids == self.tokenizer.mask), self.tokenizer.mask_token
            if len(positions) < sum(text.count(mask) for text in example.texts):
                raise UserError(f"{example.where}: a {mask} lies beyond {self.max_length} tokens. Shorten the text.")
            return Masking(positions, np.zeros_like(positions), np.zeros(len(positions)), 0)
        if cut:
            assert example.tokens is not None
            raise UserError(
                f"{example.where} has {len(example.tokens.ids)} tokens, and a masked record cannot be cut to "
                f"{self.max_length}. Raise the limit with --set data.max_length=N."
            )
        self.tokenizer.check_ids(example.masking.targets, example.where)
        return example.masking

    def draw(self, rows: Rows, row: int, key: int) -> tuple[np.ndarray, Masking]:
        """The ids that the network sees of a row, and what it should say."""
        if "passage" not in rows:
            return rows["ids"][row], Masking(
                *(rows[name][row] for name in ("positions", "words", "weights", "is_random"))
            )
        rng = generator(key, "mask", row)
        replaced = with_random_second(rows, row, rng) if self.in_pairs and rng.random() < 0.5 else None
        ids = rows["ids"][row] if replaced is None else replaced
        shown, positions = self.masker(ids, is_text(rows["segments"][row]), rng)
        return shown, Masking(positions, ids[positions], np.ones(len(positions), np.float32), int(replaced is not None))

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        masks = rows["masks"]
        packer = fit_packer(rows["length"], sample, self.attention_cost(), masks)

        def batches(chosen: np.ndarray, key: int) -> list[Batch]:
            ids, maskings = zip(*(self.draw(rows, row, key) for row in chosen), strict=True)
            packs = pack(packer, ids, [rows["segments"][row] for row in chosen], masks[chosen])
            return [
                _batch(each, chosen[each.members], [maskings[m] for m in each.members], packer.room[2])
                for each in packs
            ]

        return batches

    def infer(self, rows: Rows, batch: Batch) -> list[Guessed]:
        losses, candidates, probabilities, next_losses = self._guess(batch.arrays)
        outputs = []
        for row, (slot, at, masking) in zip(batch.rows, batch.places, strict=True):
            words = masking, losses[at], candidates[at], probabilities[at]
            ids = None if "passage" in rows else rows["ids"][row]
            outputs.append(Guessed(*words, float(next_losses[slot]), ids, bool(rows["cut"][row])))
        return outputs

    def score(self, rows: Rows, outputs: Sequence[Guessed]) -> Mapping[str, float]:
        weights = np.concatenate([output.masking.weights for output in outputs]).astype(np.float64)
        shares = weights / (weights.sum() or 1)
        word_loss = float(np.concatenate([output.losses for output in outputs]) @ shares)
        right = np.concatenate([output.candidates[:, 0] == output.masking.targets for output in outputs])
        scores = {
            "loss": word_loss + float(np.mean([output.next_loss for output in outputs])),
            "accuracy": float(right @ shares),
            "next_sentence_accuracy": float(np.mean([output.next_loss < math.log(2) for output in outputs])),
            "perplexity": math.exp(min(word_loss, 700)),
        }
        return {name: scores[name] for name in self.metric_names}

    def predict(self, example: Passage, output: Guessed) -> dict[str, Any]:
        piece, masks = self.tokenizer.piece, [Counter[str]() for _ in output.candidates]
        for shares, words, probabilities in zip(masks, output.candidates, output.probabilities, strict=True):
            for word, probability in zip(words.tolist(), probabilities.tolist(), strict=True):
                shares[piece(word)] += probability  # a word may have a token with a space before it and one without
        best = [next(iter(candidates)) for candidates in masks]
        if example.texts:
            parts = self._spelled(example.texts[0]).split(self.tokenizer.mask_token)
        else:
            assert output.ids is not None
            shown = ["\0" if at in output.masking.positions else piece(each) for at, each in enumerate(output.ids)]
            parts = " ".join(shown[1:-1]).replace(" ##", "").split("\0")
            best = [best[number] for number in np.argsort(output.masking.positions)]
        text = parts[0]
        for word, rest in zip(best, parts[1:], strict=False):
            text = (text.rstrip() + word[2:] if word.startswith("##") else text + word) + rest
        return {"prediction": text, "masks": list(map(dict, masks))} | ({"truncated": True} if output.cut else {})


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
