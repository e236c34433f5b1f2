"""Translating: the loss, the batches, decoding and scoring."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import Tensor, nn, ops

from zoo_core import Batch, Batcher, Graph, Rows, Setup, Task, UserError, generator, metrics
from zoo_datasets import Pair, describe_unknown, unknown_share
from zoo_models import Decoding, Generated, Markers, side_of, word_losses
from zoo_transformer import batches, vocabulary
from zoo_transformer.exporting import translation_graphs

Arrays = Mapping[str, Tensor]
_LONG_REFERENCE, _MOST_IN_LONG_REFERENCES = 10_000, 2_000_000  # in bytes
_BETWEEN_REFERENCES = b"\xff"  # no text has this byte in UTF-8


class Translated(NamedTuple):
    output: Generated
    loss: float
    """The loss summed over the tokens of the reference, if there is one."""
    source_cut: bool


def token_losses(network: nn.Cell, batch: Arrays, smoothing: float) -> Tensor:
    hidden = ops.gather(network(side_of(batch, "source"), side_of(batch, "target")), batch["reads"], 0)
    return word_losses(hidden, network.words.weight, None, batch["labels"], smoothing)


def _references(rows: Rows, row: int) -> list[str]:
    return [text.decode() for text in rows["reference"][row].tobytes().split(_BETWEEN_REFERENCES)]


def _check_references(rows: Rows) -> None:
    """BLEU is measured against whole references, and sacreBLEU keeps every n-gram of each."""
    cut = np.flatnonzero(rows["cut"]) if "reference" in rows else ()
    long = {row: size for row in cut if (size := len(rows["reference"][row])) > _LONG_REFERENCE}
    if sum(long.values()) > _MOST_IN_LONG_REFERENCES:
        row = max(long, key=long.__getitem__)
        raise UserError(
            f"The rows to score on hold documents, not sentences: the translation in row {row + 1:,} has "
            f"{long[row]:,} bytes, which is too long for BLEU. Split them into sentences, or train with --no-eval."
        )


class TranslationLoss(nn.Cell):
    def __init__(self, network: nn.Cell, smoothing: float) -> None:
        super().__init__()
        self.network, self.smoothing = network, smoothing

    def construct(self, batch: Arrays) -> dict[str, Tensor]:
        return {"tokens": (token_losses(self.network, batch, self.smoothing) * batch["counted"]).sum()}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"tokens": batch["counted"].sum()}


class Translation(Task):
    may_open_inputs = False
    metric_names = ("bleu", "loss", "perplexity", "exact_match", "rouge_l")

    def __init__(self, setup: Setup, decoding: Decoding, buckets: Sequence[int]) -> None:
        value = setup.config.value
        self._decoding, self._seed, self._hidden = decoding, value("train.seed"), value("model.hidden")
        self._max_length, self._language = value("data.max_length"), value("data.target")
        self._buckets = (
            sorted({*(min(width, self._max_length) for width in buckets), self._max_length}) if buckets else []
        )
        self.vocabulary = vocabulary.load(setup.assets)
        self._markers = Markers(start=self.vocabulary.start, end=self.vocabulary.end, banned=self.vocabulary.special)
        positions = max(self._max_length, decoding.max_tokens)
        self.network = setup.config.model.build(words=self.vocabulary.size, positions=positions)
        self._decoder = self.network.decoder_with_cache()

    def encode(self, examples: Sequence[Pair], *, labels: bool) -> dict[str, Any]:
        names = ("source", "target") if labels else ("source",)
        sides = {side: [self._ids(getattr(example, side), example.where) for example in examples] for side in names}
        lengths = np.max([[len(ids) + 1 for ids in side] for side in sides.values()], axis=0)
        end = self.vocabulary.end
        columns: dict[str, Any] = {
            name: [np.array([*ids[: self._max_length - 1], end], np.int32) for ids in side]
            for name, side in sides.items()
        }
        if labels:  # BLEU is measured against the text as it stands, not as the vocabulary spells it
            targets = zip(examples, sides["target"], strict=True)
            texts = [e.target if isinstance(e.target, str) else self.vocabulary.decode(ids) for e, ids in targets]
            references = (example.references or (text,) for example, text in zip(examples, texts, strict=True))
            joined = (_BETWEEN_REFERENCES.join(map(str.encode, each)) for each in references)
            columns["reference"] = [np.frombuffer(each, np.uint8) for each in joined]
        return columns | {"length": np.minimum(lengths, self._max_length), "cut": lengths > self._max_length}

    def _ids(self, sentence: str | np.ndarray, where: str) -> Sequence[int]:
        if isinstance(sentence, str):
            return self.vocabulary.encode(sentence, self._max_length, where)
        if len(sentence) and not 0 <= sentence.min() <= sentence.max() < self.vocabulary.size:
            raise UserError(
                f"{where} has ids from {sentence.min()} to {sentence.max()}, but the vocabulary has "
                f"{self.vocabulary.size:,}. Give the one that the records were made with: --set recipe.vocab=FILE."
            )
        return sentence.tolist()

    def describe(self, rows: Rows) -> Sequence[str]:
        cut = int(rows["cut"].sum())
        limit = f"{self._max_length} tokens (data.max_length)"
        notes = [f"{cut:,} of {len(rows):,} rows were cut to {limit}."] if cut else []
        sides = (rows[side].values for side in ("source", "target") if side in rows)
        share = max(unknown_share(ids, self.vocabulary.unknown, [self.vocabulary.end]) for ids in sides)
        return notes + describe_unknown(share, "<unk>", vocabulary.REMEDY)

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        if not training:
            _check_references(rows)
            return lambda chosen, key: self._fitted(rows, chosen)
        if self._buckets:
            packers = batches.bucket_packers(rows, sample, self._buckets)
        else:
            packers = [batches.fit_packer(rows, sample, int(rows["length"].max()), self._hidden)]

        def batch(chosen: np.ndarray, key: int) -> list[Batch]:
            buckets = np.searchsorted(self._buckets, rows["length"][chosen])
            groups = [(packer, chosen[buckets == number]) for number, packer in enumerate(packers)]
            return [each for packer, group in groups for each in batches.packed(packer, rows, group, self._markers)]

        return batch

    def _fitted(self, rows: Rows, chosen: np.ndarray) -> list[Batch]:
        """Inference is not compiled, so each batch has the shape that suits it."""
        packer = batches.fit_packer(rows, [chosen], int(rows["length"][chosen].max()), self._hidden)
        return list(batches.packed(packer, rows, chosen, self._markers))

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Translated]:
        arrays = {name: Tensor(values) for name, values in batch.arrays.items()}
        losses = np.zeros(len(batch.rows))
        if "target" in rows:
            starts = np.cumsum([0, *(len(rows["target"][row]) for row in batch.rows[:-1])])
            each = token_losses(self.network, arrays, 0).asnumpy() * batch.arrays["counted"]
            losses = np.add.reduceat(each.astype(np.float64), starts)
        sources = [rows["source"][row] for row in batch.rows]
        lengths = np.array([len(source) for source in sources])
        real = np.arange(lengths.max()) < lengths[:, None]
        places = batch.places[:, None] + real * np.arange(lengths.max())
        encoded = ops.gather(self.network.encode(side_of(arrays, "source")), Tensor(places.ravel()), 0)
        rng = [generator(self._seed, "sample", source.tobytes().hex()) for source in sources]
        # No translation is three times as long as its source, but a network that has learned little may never stop.
        steps = self.network.steps(self._decoder, encoded, real)
        outputs = self._decoding.generate(steps, self._markers, rng, 3 * lengths + 10)
        return [
            Translated(output if length > 1 else Generated([], 0.0, True), loss, bool(rows["cut"][row]))
            for output, length, loss, row in zip(outputs, lengths, losses, batch.rows, strict=True)
        ]

    def score_any(self, rows: Rows, outputs: Sequence[Translated]) -> Callable[[np.ndarray], Mapping[str, float]]:
        score, self.signatures = metrics.text_scores(
            [self.vocabulary.decode(each.output.tokens) for each in outputs],
            [_references(rows, row) for row in range(len(rows))],
            self._language,
            losses=np.array([each.loss for each in outputs]),
            tokens=np.array([len(rows["target"][row]) for row in range(len(rows))]),
        )

        def in_order(chosen: np.ndarray) -> dict[str, float]:
            scores = score(chosen)
            return {name: scores[name] for name in self.metric_names}

        return in_order

    def predict(self, example: Pair, output: Translated) -> dict[str, Any]:
        marks = {"truncated": output.source_cut, "unfinished": not output.output.ended}
        return {"prediction": self.vocabulary.decode(output.output.tokens)} | {k: v for k, v in marks.items() if v}

    def review(self, rows: Rows, row: int, example: Pair, output: Translated) -> dict[str, Any]:
        source = example.source if isinstance(example.source, str) else self.vocabulary.decode(example.source)
        return self.predict(example, output) | {"input": source, "truth": _references(rows, row)}

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        if (length or 0) > len(self.network.positions):
            raise UserError(f"A --length of {length} needs more positions. Add --set data.max_length={length}.")
        lengths = (length, length) if length else (self._max_length, self._decoding.max_tokens)
        return translation_graphs(self.network, self._markers, *lengths)
