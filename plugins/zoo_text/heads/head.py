"""What every head shares: sequences of tokens, packed batches, inference, and a temperature."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Batch, Compiled, Labels, Packer, Rows, Setup, Splits, UserError, give_way, say
from zoo_datasets import LabelledText, TextExample
from zoo_models import Criterion, OneNumber, Readout, TextClassifier, TextEncoder
from zoo_text.batches import Packed, fit_packer, needs, pack
from zoo_text.heads.occlusion import without_words
from zoo_text.pretrained import Pretrained, Scale, plain_weights
from zoo_text.task import Joined, TextTask, sequence_columns

_AT_ONCE = 32


class Output(NamedTuple):
    """What a head makes of one example, and whether its text was cut."""

    value: Any
    cut: bool


def data_of(setup: Setup) -> LabelledText:
    assert isinstance(setup.config.data, LabelledText)
    return setup.config.data


class Head(TextTask):
    """One task on any encoder. It owns its labels, loss, metrics, predictions and export.

    An example becomes one sequence of tokens or several, such as windows or choices. A subclass writes `encode` (with
    `columns`), `criterion`, `targets`, `decode`, `outcomes` and `answer`.
    """

    kind: ClassVar[str]
    """The kind of data that it learns from."""
    architecture = "ForSequenceClassification"
    per_token: ClassVar[bool] = False
    """Whether the network gives outputs for each token, rather than for each sequence."""
    has_labels: ClassVar[bool] = False
    """Whether its outputs have names, which `learn_labels` gives."""
    takes_options: ClassVar[tuple[str, ...]] = ()
    """The `recipe` options that it reads. The recipe refuses those that only other heads read."""
    followed_options: ClassVar[tuple[str, ...]] = ("windows", "overlap")
    """Which of `takes_options` a new run takes from a trained head of the same kind."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Options that suit a new run of it."""

    several = False
    """Whether an example may have more than one sequence."""
    scale: Scale | None = None
    """The mean and the deviation that turn the network's numbers into the data's units."""

    def __init__(self, setup: Setup, model: TextEncoder | None = None) -> None:
        super().__init__(setup, model)
        self.options = setup.config.flat()
        """The run's options, by dotted key."""
        self.windows: int = self.options.get("recipe.windows", 1)
        self.overlap: float = self.options.get("recipe.overlap", 0.0)
        self.calibrated: bool = self.options.get("recipe.calibrate", False)
        self.labels = Labels.find(setup.assets) or Labels([])
        self.network = self.build_network(setup)
        self.forward = Compiled(self.network)

    # A new run.

    @classmethod
    def propose(cls, setup: Setup, earlier: Pretrained | None) -> None:
        """Propose the head's `defaults`, and the options of `earlier` if that has a trained head of the same kind."""
        trained = earlier if earlier and earlier.head and earlier.head.kind == cls.kind else None
        defaults = dict(cls.defaults)
        if trained and (trained.is_run or setup.importing):  # it has a length of its own
            defaults.pop("data.max_length", None)
        setup.prefer(defaults, f"the task {cls.kind}")
        if trained:
            stated = {
                f"recipe.{name}": trained.stated(name) for name in cls.followed_options if name in cls.takes_options
            }
            setup.prefer({key: value for key, value in stated.items() if value is not None}, trained.source)

    @classmethod
    def adopt(cls, setup: Setup, weights: Pretrained, data: Splits | None) -> None:
        """Prepare a run that imports the trained head of `weights`, or learns from it. By default this is `prepare`."""
        if data:
            cls.prepare(setup, data)

    @classmethod
    def learn_labels(cls, setup: Setup, data: Splits) -> Labels:
        """The names of the outputs, from the training data. It is called if `has_labels` is set."""
        raise NotImplementedError

    @classmethod
    def prepare(cls, setup: Setup, data: Splits) -> None:
        """Learn anything else from the data, as assets or options."""

    def build_network(self, setup: Setup) -> nn.Cell:
        """Make the network. By default, it is a classifier with an output for each label."""
        return self.classifier(len(self.labels))

    def classifier(self, outputs: int, **more: Any) -> TextClassifier:
        """Make the encoder with a classifier of so many outputs for each sequence, or for each token."""
        return TextClassifier(
            self.model, outputs, per_token=self.per_token, scale=self.scale, calibrated=self.calibrated, **more
        )

    def imported_weights(self, tensors: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        if self.scale is None or "classifier.bias" not in tensors:
            return tensors
        return OneNumber.rescaled(tensors, 1 / self.scale[1], -self.scale[0] / self.scale[1])

    # From examples to batches.

    def columns(self, examples: Sequence[Any], sequences: Sequence[Sequence[Joined]], cut: Any) -> dict[str, Any]:
        """The columns that every head needs, from each example's sequences and whether its text was cut."""
        for example, group in zip(examples, sequences, strict=True):
            self._check_positions(group, example.where)
        joined = [
            group[0] if len(group) == 1 else [*map(np.concatenate, zip(*group, strict=True))] for group in sequences
        ]
        columns = sequence_columns(joined, cut)
        if self.several:
            columns["ends"] = [np.cumsum([0, *(len(ids) for ids, _ in group)], dtype=np.int32) for group in sequences]
        return columns

    def part(self, rows: Rows, column: str, row: int, part: int) -> np.ndarray:
        """From a column with a value for each token, take the values of one of a row's sequences."""
        return rows[column][row][slice(*rows["ends"][row][part : part + 2])] if self.several else rows[column][row]

    def _describe_limit(self) -> str:
        windowed = "what their windows hold (data.max_length, recipe.windows)"
        return super()._describe_limit() if self.windows == 1 else windowed

    def describe(self, rows: Rows) -> Sequence[str]:
        notes = list(super().describe(rows))
        if self.windows != 1 and (count := len(rows["ends"].values) - len(rows)) > len(rows):
            notes.insert(0, f"They make {count:,} windows of up to {self.max_length} tokens.")
        return notes

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        compares_scores = training and self.teacher is not None  # those are kept for a whole row
        cost = self.model.hidden if compares_scores else self.attention_cost()
        together = self.several and training and not self.per_token
        packer = self._packer(rows, sample, cost, together)

        def batches(chosen: np.ndarray, key: int) -> list[Batch]:
            counts = np.array([len(rows["ends"][row]) - 1 if self.several else 1 for row in chosen])
            parts = [(row, part) for row, count in zip(chosen, counts, strict=True) for part in range(count)]
            ids, segments = ([self.part(rows, name, *place) for place in parts] for name in ("ids", "segments"))
            packs = list(pack(packer, ids, segments, counts=counts, together=together))
            if not training:
                return [Batch(packs[0].arrays, chosen, (packs, counts))]
            return [self._training_batch(packed, rows, np.repeat(chosen, counts)[packed.members]) for packed in packs]

        return batches

    def _training_batch(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> Batch:
        arrays = self.targets(packed, rows, chosen)
        if self.class_weights is not None:
            arrays["counted"] = arrays["counted"] * self.class_weights[arrays["targets"]]
        return Batch(packed.arrays | arrays, chosen, packed)

    def _tokens_at_once(self, examples: int) -> int:
        """The most tokens in a micro-batch of so many examples. A larger one is split, which bounds the memory."""
        return examples * self.max_length

    def _packer(self, rows: Rows, sample: Sequence[np.ndarray], cost: int | None, together: bool) -> Packer:
        if not self.several:
            return fit_packer(rows["length"], sample, cost)
        ends, sizes = rows["ends"], []
        for group in sample:
            if together:
                size = np.stack([rows["length"][group], [len(ends[row]) - 1 for row in group]], axis=1)
            else:
                size = needs(np.concatenate([np.diff(ends[row]) for row in group]))
            sizes.append(size[:: math.ceil(size[:, 0].sum() / self._tokens_at_once(len(group)))])
        if together:
            most = np.diff(np.flatnonzero(ends.values == 0), append=len(ends.values)).max() - 1
            return Packer.fit(sizes, (int(rows["length"].max()), int(most)), cost)
        return Packer.fit(sizes, (int(np.diff(ends.values).max()), 1), cost)

    # Training.

    def criterion(self) -> Criterion:
        """Make the cell that computes the loss."""
        raise NotImplementedError

    def targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays that the criterion needs, with `counted` among them. `chosen` has each sequence's row."""
        raise NotImplementedError

    def held_back(self, rows: Rows) -> np.ndarray:
        if self.calibrated and len(rows) < (fewest := Readout.FEWEST_TO_HOLD_BACK):
            raise UserError(
                f"recipe.calibrate holds a tenth of the training rows back, and needs {fewest} of them. "
                f"There are {len(rows)}. Give more rows, or leave that option out."
            )
        return self.tenth_of(rows, "the temperature") if self.calibrated else super().held_back(rows)

    def tenth_of(self, rows: Rows, purpose: str) -> np.ndarray:
        """Choose rows for `held_back`, the same for every seed, and tell the user their `purpose`."""
        return Readout.tenth_of(rows, purpose)

    def calibrate(self, rows: Rows, held_back: np.ndarray) -> None:
        """Fit the temperature with the least loss. A weak prior keeps it near 1 when a few rows are all right."""
        from scipy.optimize import minimize_scalar

        if not self.calibrated:
            return
        self.network.temperature.set_data(Tensor(np.ones(1, np.float32)))
        criterion = Compiled(self.criterion())
        found = [
            (self.forward(batch.arrays), {**batch.arrays, "counted": np.sign(batch.arrays["counted"])})  # unweighted
            for batch in self.batches_of(rows, held_back, targets=True)
        ]

        def loss(log: float) -> float:
            sharpness = np.float32(math.exp(-log))
            return sum(float(criterion(logits * sharpness, arrays)) for logits, arrays in found) + log**2 / 2

        best = math.exp(minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 2e-3}).x)
        self.network.temperature.set_data(Tensor(np.array([best], np.float32)))
        say(f"The temperature is {best:.3f}.")

    def batches_of(self, rows: Rows, chosen: np.ndarray, *, targets: bool = False) -> Iterator[Batch]:
        """Batches of some rows, for `infer`. With `targets`, they are for the criterion instead."""
        groups = np.array_split(chosen, math.ceil(len(chosen) / _AT_ONCE))
        batcher = self.batcher(rows, groups, training=targets)
        return (batch for group in groups for batch in batcher(group, 0))

    # Inference and export.

    def infer(self, rows: Rows, batch: Batch) -> list[Output]:
        found = self._by_example(batch, self._forwarded(batch.places[0]))
        return [
            Output(self.decode(rows, row, outputs), bool(rows["cut"][row]))
            for row, outputs in zip(batch.rows, found, strict=True)
        ]

    def embed(self, rows: Rows, batch: Batch) -> tuple[Sequence[Any], Sequence[np.ndarray]]:
        """A head that reads a vector for each token, window or choice gives their mean."""
        outputs, read = self.infer_with_head_inputs(rows, batch)
        sizes = [packed.arrays["ids" if self.per_token else "starts"].size for packed in batch.places[0]]
        if [None if vectors is None else vectors.shape[:-1] for vectors in read] != [(size,) for size in sizes]:
            return super().embed(rows, batch)  # which refuses
        return outputs, [np.vstack(vectors).mean(0) for vectors in self._by_example(batch, read)]

    def _forwarded(self, packs: Sequence[Packed]) -> Iterator[np.ndarray]:
        for packed in packs:
            if packed is not packs[0]:  # one long text may have hundreds of windows
                give_way()
            yield self.forward(packed.arrays)

    def _by_example(self, batch: Batch, of_packs: Iterable[Any]) -> list[list[np.ndarray]]:
        """Sorts the rows that the network gave for each micro-batch to the sequences of each example."""
        packs, counts = batch.places
        found: list[Any] = [None] * counts.sum()
        for packed, values in zip(packs, of_packs, strict=True):
            for member, slot, start, length in zip(
                packed.members, packed.slots, packed.starts, packed.lengths, strict=True
            ):
                found[member] = values[start : start + length] if self.per_token else values[slot]
        return [found[end - count : end] for count, end in zip(counts, np.cumsum(counts), strict=True)]

    def decode(self, rows: Rows, row: int, outputs: Sequence[np.ndarray]) -> Any:
        """An `Output`'s value, from the network's outputs for each of a row's sequences. By default, their mean."""
        return outputs[0] if len(outputs) == 1 else np.mean(outputs, axis=0)

    def answer(self, example: Any, value: Any) -> dict[str, Any]:
        """The JSON object of a prediction, from what `decode` gave."""
        raise NotImplementedError

    def predict(self, example: Any, output: Output) -> dict[str, Any]:
        return self.answer(example, output.value) | ({"truncated": True} if output.cut else {})

    def without_parts(self, example: Any) -> tuple[Sequence[Mapping[str, Any]], np.ndarray, Mapping[str, Any]]:
        if not isinstance(example, TextExample) or example.tokens is not None:
            return super().without_parts(example)  # which refuses
        words, lacking, others = without_words(example, self.max_length * self.windows)
        return [{"part": word} for word in words], lacking, self.encode(others, labels=False) if words else {}

    def exported_weights(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return plain_weights(super().exported_weights(weights), self.scale)

    def exported_config(self) -> dict[str, Any]:
        by_id = dict(enumerate(self.labels.names))
        return {"id2label": by_id, "label2id": {name: number for number, name in by_id.items()}} if by_id else {}
