"""What clicks and any other table of features share: the roles of the columns, and reading rows in blocks."""

import csv
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import MissingLabels, UserError, column_name, generator, say
from zoo_datasets.tables.amounts import AS_CATEGORIES, amount_options
from zoo_datasets.tables.cells import Cells, batches
from zoo_datasets.tables.classes import ClassData
from zoo_datasets.tables.columns import LABEL_NAMES, Column, Columns, refuse_overlap
from zoo_datasets.tables.dataset import BINARY_TABLES, named_columns, shortened
from zoo_datasets.tables.roles import INPUTS, leaks, role_of, say_what_is_left_out
from zoo_datasets.tables.rows import Row, as_json
from zoo_datasets.tabular.blocks import Block, BlockRow

_LABEL_NAMES = (*LABEL_NAMES, "clicked", "is_click")


class FeatureRows(ClassData):
    """Rows of numbers and categories, each with a label."""

    suffixes: ClassVar[Sequence[str]] = (r"\.(txt|tsv|csv)", r"\.jsonl?", BINARY_TABLES, r"\.npz")
    takes: ClassVar[Sequence[str]] = ("rows", "features")

    numeric: tuple[str, ...] = ()
    """Columns to read as amounts. Those not named here or below are recognised."""
    categorical: tuple[str, ...] = ()
    """Columns to read as categories, even if they hold numbers."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out."""
    order: tuple[str, ...] = ()
    """The columns of the training file, in its order. A row that does not name its values is read by it."""

    @property
    def header_names(self) -> Collection[str]:
        given = named_columns(self.label, self.split_by, *self.input_columns)
        return {*_LABEL_NAMES, "id", *given}

    @property
    def input_kind(self) -> Literal["row"]:
        return "row"

    @property
    def input_columns(self) -> Sequence[str]:
        return tuple(name for role in self.input_roles for name in getattr(self, role))

    @property
    def input_roles(self) -> Sequence[str]:
        """The options that name the columns to learn from."""
        return INPUTS

    @property
    def _roles(self) -> Sequence[str]:
        return (*self.input_roles, "ignore")

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        format, file = self.name_format(files[0])
        dictated = dict(format.options(file))
        if dictated.get("multi_valued") and not hasattr(self, "multi_valued"):
            raise UserError(
                f"{files[0]} has rows with several categories in one field. Train the recipe tabular on it."
            )
        whole = replace(self, **{role: dictated.get(role, ()) for role in self._roles}) if dictated else self
        with whole.profile(files) as columns:
            return self._recognise_columns(columns, dictated)

    def _recognise_columns(self, columns: Columns, dictated: Mapping[str, Any]) -> dict[str, Any]:
        given = {role: [columns.named(role, name) for name in getattr(self, role)] for role in self._roles}
        label = columns.named("label", self.label or dictated.get("label", ""))
        refuse_overlap({"label": [label], **given})
        roles = {name: role for role in self._roles for name in dictated.get(role, ())}
        roles |= {name: role for role, names in given.items() for name in names}
        label = label or columns.usual_label(roles, _LABEL_NAMES) or self._find_label(columns, roles)
        labels = columns[label].with_cells(map(self.label_in, columns[label].cells))
        if not labels.values and self.unlabelled != "skip":
            raise columns.no_label()
        chosen = {name: self._column_role(columns, name) for name in columns.names if name not in (*roles, label)}
        options = self.target_options(columns, labels)
        has_classes = replace(self, **options).has_classes
        inputs = [name for name, role in (roles | chosen).items() if role in self.input_roles]
        chosen |= leaks(columns, labels, [name for name in inputs if name in chosen], inputs, classes=has_classes)
        chosen |= {} if has_classes else self._leaks_of_amounts(columns, labels, chosen)
        roles |= {name: role if role in self.input_roles else "ignore" for name, role in chosen.items()}
        found: dict[str, Any] = {role: tuple(n for n in columns.names if roles.get(n) == role) for role in self._roles}
        used = {role: found[role] for role in self.input_roles if found[role]}
        listed = (f"{role.capitalize()}: {shortened(', '.join(names), 600)}." for role, names in used.items())
        say(" ".join([f"Label: {label}.", *listed]))
        say_what_is_left_out(chosen, " or ".join(f"data.{role}" for role in self.input_roles), self.input_roles)
        if not used:
            raise UserError(
                f"{columns.file} has no column to learn from besides '{label}'. Check its separator, or for free "
                "text train the recipe bert-glue."
            )
        options |= amount_options(columns, found["numeric"], AS_CATEGORIES)
        found |= {"label": self.label if column_name(self.label) == label else label, "order": tuple(columns.names)}
        return found | options | self._further_options(columns, found, dictated)

    def _find_label(self, columns: Columns, taken: Collection[str]) -> str:
        """The column of the label, where no option and no usual name tells it. None of those `taken` is it."""
        return columns.label_among_features(taken, takes="any")

    def _column_role(self, columns: Columns, name: str) -> str:
        """Whether a column that no option names is `numeric` or `categorical`, or else why it is left out."""
        return role_of(columns, name)

    def target_options(self, columns: Columns, labels: Column) -> dict[str, Any]:
        """The options that the labels settle."""
        raise NotImplementedError

    def _leaks_of_amounts(self, columns: Columns, labels: Column, roles: Mapping[str, str]) -> dict[str, str]:
        """The columns that give an amount away together with another one, each with why it is left out."""
        return {}

    def _further_options(
        self, columns: Columns, roles: Mapping[str, Any], dictated: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The options that follow from the columns of each role."""
        return {}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Block]:
        return (block for path in files for block in self._blocks(self.table([path], labels=labels), path, labels))

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Block]:
        """Each is a dict by column, or else an array or a line in TSV or CSV, in the order of the training file."""
        rows = (self._row_of(given, f"input {number}") for number, given in enumerate(inputs, 1))
        table = (Cells.of_rows(batch, None) for batch in batches(rows, lambda row: len(row.cells)))
        return self._blocks((replace(cells, notation=self.notation) for cells in table), None, False)

    def _row_of(self, given: Any, where: str) -> Row:
        names = self.input_columns
        if not isinstance(given, Mapping | list | tuple | np.ndarray):
            line = str(given).replace("\n", " ").replace("\r", " ")
            given = line.split("\t") if "\t" in line else next(csv.reader([line]), [])
        if not isinstance(given, Mapping):
            every = self._unlabelled_order
            in_order = every if len(given) == len(every) else [name for name in every if name not in self.ignore]
            if len(given) != len(in_order):
                listed = ", ".join(in_order)
                raise UserError(f"{where} has {len(given)} of the {len(names)} fields that this model reads: {listed}.")
            given = dict(zip(in_order, given, strict=True))
        row = Row.of(where, given)
        if absent := [name for name in names if name not in row.cells]:
            raise UserError(f"{where} lacks '{absent[0]}'. This model reads the fields {', '.join(names)}.")
        return row

    @cached_property
    def _unlabelled_order(self) -> list[str]:
        """The columns of the training file but the label."""
        every = [*self.input_columns, *self.ignore]
        if all(map(str.isdigit, every)):
            return sorted(every, key=int)
        return list(filter(set(every).__contains__, self.order or self.input_columns))

    def in_chunks(self, examples: Iterable[Any]) -> Iterator[Block]:
        return iter(examples)

    def show(self, example: BlockRow) -> str:
        block, row = example
        if block.source is None or block.labels is None:
            return ""
        label = "".join(block.source.text(name, row) for name in self._label_among(block.source.spellings))
        return f"{self.spelled(example)} -> {self.label_in(label)}"

    def spelled(self, example: BlockRow) -> str:
        """The features of a row on one line."""
        block, row = example
        if block.source is None:
            return block.where
        cells = (f"{name}={shortened(block.source.text(name, row), 30)}" for name in self.input_columns[:20])
        return shortened(", ".join(cells), 200)

    def identities(self, examples: Block) -> Iterable[str] | None:
        return None if examples.is_encoded else _inputs_of(examples)

    def groups_of(self, examples: Block) -> Sequence[Iterable[str]]:
        return [_inputs_of(examples)] if examples.is_encoded else ()

    def columns_of(self, examples: Block) -> Mapping[str, Sequence[Any]]:
        if (source := examples.source) is None:
            return {}
        # Only a typed cell needs converting, and most tables have none.
        columns = ((spelled, source.values(name)) for name, spelled in source.spellings.items())
        return {name: cells if {*map(type, cells)} == {str} else list(map(as_json, cells)) for name, cells in columns}

    def id_column(self, names: Sequence[str]) -> str | None:
        """A feature such as userId does not name its row."""
        return super().id_column([name for name in names if column_name(name) not in self.input_columns])

    def table(
        self, files: Sequence[Path], names: Collection[str] | None = None, *, labels: bool = True
    ) -> Iterator[Cells]:
        every = self._unlabelled_order
        for cells in super().table(files, names, labels=labels):
            # Without a header and without the label, the columns after the label's have moved up by one.
            are_numbered = all(map(str.isdigit, (self.label, *every, *cells.columns)))
            yield cells.renamed(every) if are_numbered and len(cells.columns) == len(every) else cells

    def _label_among(self, names: Collection[str]) -> list[str]:
        usual = (name for name in (column_name(self.label), *_LABEL_NAMES) if name in names)
        return [name for name in usual if name not in (*self.input_columns, *self.ignore)][:1]

    def _blocks(self, table: Iterator[Cells], path: Path | None, labels: bool) -> Iterator[Block]:
        if not self.input_columns:
            raise UserError(
                "This model was trained on encoded records, so it reads only records that are encoded alike."
            )
        if (first := next(table, None)) is None:
            return
        if absent := [name for name in self.input_columns if name not in first.columns]:
            raise UserError(
                f"{path} lacks the column '{absent[0]}', which this model reads. It has {', '.join(first.columns)}."
            )
        if not labels:
            yield from (self._block(cells, None) for cells in chain([first], table))
            return
        if not (label := self._label_among(first.columns)):
            raise MissingLabels(path)
        for targets, cells in self._labelled_cells(chain([first], table), label[0], path, classes=self.has_classes):
            yield self._block(cells, self._parse_labels(targets, cells) if self.has_classes else targets)

    def _block(self, source: Cells, labels: np.ndarray | None) -> Block:
        spelled = self.input_columns[len(self.numeric) :]
        cells = np.empty((len(source), len(spelled)), object)
        for column, name in enumerate(spelled):
            cells[:, column] = source.texts(name)
        categories, texts = np.hsplit(cells, [len(self.categorical)])
        numbers = source.numbers(self.numeric, AS_CATEGORIES)
        return Block(numbers, categories, labels, source=source, texts=texts if texts.shape[1] else None)

    @property
    def has_classes(self) -> bool:
        """Whether the labels are classes, rather than amounts."""
        return True

    def _parse_labels(self, labels: np.ndarray, source: Cells) -> np.ndarray:
        """The classes of a block, from the cells that hold them."""
        raise NotImplementedError

    def classes_of(self, examples: Block) -> Sequence[Any] | None:
        return examples.labels.tolist() if examples.labels is not None and self.has_classes else None


def _inputs_of(block: Block) -> Iterator[str]:
    bits = np.where(np.isnan(block.numbers), np.nan, block.numbers + 0.0).astype(float).view(np.uint64)  # no -0
    factors = generator("identities").integers(2**63, size=bits.shape[1], dtype=np.uint64) | np.uint64(1)
    hashes = ((bits ^ (bits >> np.uint64(32))) @ factors).tolist()
    words = block.categories.astype(str) if block.is_encoded else block.categories
    texts = [] if block.texts is None else block.texts.T.tolist()
    return map("\0".join, zip(map(str, hashes), *words.T.tolist(), *texts, strict=True))
