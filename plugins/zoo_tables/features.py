"""Turns a row into the inputs of the ensemble, by what the training rows alone have shown."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zoo_core import a_few, export_steps, text_files
from zoo_datasets import Block, EvenSample, Table, TableFields
from zoo_tables import bags, numbers
from zoo_tables.bags import FEWEST_SCORED, MOST_FLAGS, Bag, Keys
from zoo_tables.folds import FOLDS, Folds
from zoo_tables.numbers import Number, Scaling
from zoo_tables.targets import Target
from zoo_tables.unknown import marks_of

Read = Callable[[str], Iterable[Block]]
"""Reads the training rows, under a progress bar of that name."""
_MOST_KEYS, _MOST_KEYS_TIMES_OUTPUTS = 5_000_000, 30_000_000
_RULE = (
    "The features are the ranks of the `numbers` with more than two knots (or one 0 if there is none), the values of "
    "all, a flag for each that `may_be_missing`, the flags of the `bags`, their scores, and a 0 if there are only "
    "ranks so far. `numbers` and `bags` are lists in `file`."
)


@dataclass(frozen=True)
class TableFeatures:
    FILE: ClassVar[str] = "inputs.json"
    WEIGHTS: ClassVar[str] = "scores.npy"

    table: Table
    fields: TableFields
    """They give the categories their ids, and tell unknown values."""
    numbers: Sequence[Number]
    bags: Sequence[Bag]
    weights: np.ndarray
    """(FOLDS + 1, keys, outputs): the regressions of all the bags that give scores."""

    @classmethod
    def learn(
        cls, table: Table, read: Read, target: Target, *, min_count: int, scratch: Path
    ) -> tuple["TableFeatures", Folds]:
        sample, sources = EvenSample(), list[numbers.Source]()

        def sampled() -> Iterator[Block]:
            for block in read("Counting"):
                found = numbers.numbers_of(table, block)
                sources[:] = found
                sample.add(np.reshape(list(found.values()), (len(found), len(block))).T)
                yield block

        fields = TableFields.learn(sampled(), table, min_count=min_count, buckets=1, scratch=scratch)
        no_weights = np.zeros((FOLDS + 1, 0, target.outputs), np.float32)
        features = cls(table, fields, numbers.learn_numbers(sources, sample.values), (), no_weights)
        folds = features.learn_folds(read)
        return cls(table, fields, features.numbers, *features._learn_bags(read, target, folds)), folds

    def learn_folds(self, read: Read) -> Folds:
        sizes = [len(number.knots) for number in self.numbers] + [len(each) + 1 for each in self.fields.categories]
        has_few = not self.table.text and math.prod(sizes) <= 10 * self.fields.rows
        return Folds.learn(self.table, lambda: read(""), has_few_inputs=has_few)

    def _learn_bags(self, read: Read, target: Target, folds: Folds) -> tuple[list[Bag], np.ndarray]:
        ids = dict(zip(self.table.categorical, self.fields.ids_of_categories, strict=True))
        scored = [name for name, known in ids.items() if len(known) >= FEWEST_SCORED] + list(self.table.text)
        found = {name: Bag(name, list(known), list(known)) for name, known in ids.items()}
        if not scored:
            return list(found.values()), self.weights
        weights, (keys, truth, row_folds) = [self.weights], self._sampled_keys(read, scored, target, folds)
        for name in scored:
            every = keys[name].keys
            every = every[every >= ids[name].start] if name in ids else every  # less the ids for none
            chosen, flagged = bags.choose_keys(every, len(truth), target.outputs, is_text=name not in ids)
            if name in ids and len(ids[name]) <= MOST_FLAGS:
                chosen = flagged = list(ids[name])
            found[name] = bag = Bag(name, chosen, flagged, sum(each.shape[1] for each in weights))
            matrix = bag.matrix(bag.placed(keys[name]), len(truth))
            weights.append(bags.regressions(matrix, target.as_columns(truth), row_folds))
        return list(found.values()), np.concatenate(weights, axis=1).astype(np.float32)

    def _sampled_keys(
        self, read: Read, names: Sequence[str], target: Target, folds: Folds
    ) -> tuple[dict[str, Keys], np.ndarray, np.ndarray]:
        """The keys, the truth and the fold of every row, or of evenly spaced ones if the keys would be too many."""
        parts, truth, row_folds, count, stride = defaultdict(list), [], [], 0, 0
        for block in read("Target-encoding"):
            if not stride:
                each = self._keys(block, self.fields.read(block).ids, names).values()
                most = min(_MOST_KEYS, _MOST_KEYS_TIMES_OUTPUTS / target.outputs)
                stride = math.ceil(self.fields.rows * max(max(len(k.keys) for k in each) / len(block), 1) / most)
            is_kept = np.arange(len(block)) % stride == 0
            row_folds.append(folds.of(self.table, block)[is_kept])
            some = block[is_kept] if stride > 1 else block
            for name, found in self._keys(some, self.fields.read(some).ids, names).items():
                parts[name].append(Keys(found.rows + count, found.keys))
            truth.append(target.encode(some))
            count += len(some)
        keys = {name: Keys(*map(np.concatenate, zip(*each, strict=True))) for name, each in parts.items()}
        return keys, np.concatenate(truth), np.concatenate(row_folds)

    @classmethod
    def load(cls, folder: Path, table: Table) -> "TableFeatures":
        stored = text_files.read_json(folder / cls.FILE)
        learned = [Number(**each) for each in stored["numbers"]], [Bag(**each) for each in stored["bags"]]
        return cls(table, TableFields.load(folder), *learned, np.load(folder / cls.WEIGHTS))

    def save(self, folder: Path) -> None:
        stored = {"numbers": list(map(asdict, self.numbers)), "bags": list(map(asdict, self.bags))}
        (folder / self.FILE).write_text(json.dumps(stored), encoding="utf-8")
        np.save(folder / self.WEIGHTS, self.weights)
        self.fields.save(folder)

    def encode(self, block: Block, folds: np.ndarray | None) -> dict[str, np.ndarray]:
        """The columns of encoded rows. With their `folds`, there are also the scores that they are trained with."""
        rows, read = len(block), self.fields.read(block)
        ranks, values, missing = self._scaling(numbers.numbers_of(self.table, block), rows)
        flags, scores, held_out_scores = [missing], [np.zeros((rows, 0))], [np.zeros((rows, 0))]
        found = self._keys(block, read.ids, [bag.column for bag in self.bags])
        for bag in self.bags:
            placed = bag.placed(found[bag.column])
            flags.append(bag.flags(placed, rows))
            if bag.first_weight is not None:
                matrix, weights = bag.matrix(placed, rows), self.weights[:, bag.first_weight :][:, : len(bag.keys)]
                scores.append(matrix @ weights[FOLDS])
                held_out_scores += [] if folds is None else [bags.scores_by_fold(matrix, weights, folds)]
        columns = {
            "numbers": np.hstack([ranks if ranks.shape[1] else np.zeros((rows, 1)), values], dtype=np.float32),
            "flags": np.hstack(flags),
            "scores": np.hstack(scores, dtype=np.float32),
        }
        if folds is not None:
            columns |= {"held_out_scores": np.hstack(held_out_scores, dtype=np.float32), "fold": folds}
        return columns | marks_of(read.unknown, read.known, read.truncated)

    def _keys(self, block: Block, ids: np.ndarray, names: Sequence[str]) -> dict[str, Keys]:
        return {
            name: bags.keys_in(ids[:, self._slots[name]])
            if name in self._slots
            else bags.words_of(self.table.texts_in(block, name))
            for name in names
        }

    @cached_property
    def _slots(self) -> dict[str, list[int]]:
        return dict(zip(self.table.categorical, self.fields.of_columns()[len(self.table.numeric) :], strict=True))

    @cached_property
    def _scaling(self) -> Scaling:
        return Scaling(self.numbers)

    @cached_property
    def layout(self) -> dict[str, list[Sequence[str]]]:
        """For each place along each array of `encode`, the columns that it is made of."""
        ranks = [number.columns for number in self.numbers if number.has_rank] or [()]
        missing = [number.columns for number in self.numbers if number.may_be_missing]
        scored = [bag for bag in self.bags if bag.first_weight is not None]
        return {
            "numbers": ranks + [number.columns for number in self.numbers],
            "flags": missing + [(bag.column,) for bag in self.bags for _ in bag.flagged],
            "scores": [(bag.column,) for bag in scored for _ in range(self.weights.shape[2])],
        }

    @property
    def shape(self) -> dict[str, int]:
        """How many of the features are `ranks`, and how many `values` follow. A network needs one of each."""
        ranks = max(sum(number.has_rank for number in self.numbers), 1)
        return {"ranks": ranks, "values": max(sum(map(len, self.layout.values())) - ranks, 1)}

    def describe(self) -> Iterator[str]:
        """How the columns are used, beyond their roles."""
        parts = defaultdict(list)
        for number in self.numbers:
            parts[tuple(number.columns)].append(number.part)
        for name in (name for name in self.table.dates if (name,) in parts):
            yield f"The date '{name}' gives: {', '.join(parts[name,])}."
        used = {name for each in self.layout.values() for columns in each for name in columns}
        scored = [bag for bag in self.bags if bag.first_weight is not None]
        texts = [f"{bag.column} ({len(bag.keys):,})" for bag in scored if bag.column in self.table.text]
        missing = [each.columns[0] for each in self.numbers if each.may_be_missing and each.part in ("amount", "time")]
        lists = {
            "Differences of dates": [" - ".join(columns[::-1]) for columns in parts if len(columns) == 2],
            "Words and pairs of words": texts,
            "Target-encoded, out of fold": [bag.column for bag in scored],
            "With an indicator of missing values": missing,
            "The same in all training rows, or never repeated": [n for n in self.table.input_columns if n not in used],
        }
        yield from (f"{title}: {a_few(names, 30)}." for title, names in lists.items() if names)

    def export_step(self) -> dict[str, Any]:
        (categories,) = self.fields.export_steps((*self.table.numeric, *self.table.categorical))
        categories["fields"] = [field for field in categories["fields"] if "categories" in field]
        return export_steps.step(
            "table_features",
            " ".join([_RULE, numbers.RULE, bags.RULE]),
            file=self.FILE,
            weights=self.WEIGHTS,
            word=bags.WORD.pattern,
            date_orders=dict(zip(self.table.dates, self.table.date_orders, strict=True)),
            fields=categories,
        )
