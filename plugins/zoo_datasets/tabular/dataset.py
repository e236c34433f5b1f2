"""What clicks and any other table of features share: the roles of the columns, and reading rows in blocks."""

import csv
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_core import MissingLabels, UserError, say
from zoo_datasets.formats.tables import as_cell
from zoo_datasets.tables.classes import ClassData
from zoo_datasets.tables.columns import LABEL_NAMES, SAMPLE, Column, Columns, refuse_overlap
from zoo_datasets.tables.dataset import BINARY_TABLES, named_columns, shortened
from zoo_datasets.tables.grids import Grid
from zoo_datasets.tables.headers import column_name
from zoo_datasets.tables.rows import Row, as_json
from zoo_datasets.tabular.blocks import Block, BlockRow, Cells, parse_numbers

_ROLES = ("numeric", "categorical", "ignore")
_LABEL_NAMES = (*LABEL_NAMES, "clicked", "is_click")
_ROWS_TO_FIND_A_REPEAT, _ROWS_TO_DOUBT = 200_000, 40


class FeatureRows(ClassData):
    """Rows of numbers and categories, each with a label."""

    suffixes: ClassVar[Sequence[str]] = (r"\.(txt|tsv|csv)", r"\.jsonl?", BINARY_TABLES, r"\.npz")
    takes: ClassVar[Sequence[str]] = ("rows", "features")
    chunk_size: ClassVar[int] = 20_000

    numeric: tuple[str, ...] = ()
    """Columns to read as amounts. Those not named here or below are recognised."""
    categorical: tuple[str, ...] = ()
    """Columns to read as categories, even if they hold numbers."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out."""

    @property
    def header_names(self) -> Collection[str]:
        given = named_columns(self.label, self.split_by, *self.numeric, *self.categorical)
        return {*_LABEL_NAMES, "id", *given}

    @property
    def input_kind(self) -> Literal["row"]:
        return "row"

    @property
    def input_columns(self) -> Sequence[str]:
        return (*self.numeric, *self.categorical)

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        format, file = self.name_format(files[0])
        dictated = dict(format.options(file))
        if dictated.get("multi_valued") and not hasattr(self, "multi_valued"):
            raise UserError(
                f"{files[0]} has rows with several categories in one field. Train the recipe tabular on it."
            )
        whole = replace(self, **{role: dictated.get(role, ()) for role in _ROLES}) if dictated else self
        columns = Columns(whole.read_grid(files[0], labels=True).rows(), files[0], aside=[self.split_by]).need_rows()
        given = {role: [columns.named(role, name) for name in getattr(self, role)] for role in _ROLES}
        label = columns.named("label", self.label or dictated.get("label", ""))
        refuse_overlap({"label": [label], **given})
        roles = {name: role for role in _ROLES for name in dictated.get(role, ())}
        roles |= {name: role for role, names in given.items() for name in names}
        if not label:
            label = columns.usual_label(roles, _LABEL_NAMES) or self.find_label(columns, roles)
        open_roles = {name: self.column_role(columns, name) for name in columns.names if name not in (*roles, label)}
        roles |= open_roles | dict.fromkeys(whole.useless_columns(columns, open_roles, files[0]), "ignore")
        found: dict[str, Any] = {
            role: tuple(name for name in columns.names if roles.get(name) == role) for role in _ROLES
        }
        if not found["numeric"] + found["categorical"]:
            raise UserError(f"{files[0]} has no column to learn from besides '{label}'. Check its separator.")
        for name in (name for name in given["categorical"] if columns[name].is_always_new):
            say(f"Warning: '{name}' is new in each of the first {columns.count:,} rows, so it may teach nothing.")
        listed = (f"{role.capitalize()}: {shortened(', '.join(names), 600)}." for role, names in found.items() if names)
        say(" ".join([f"Label: {label}.", *listed]))
        labels = Column(label, columns[label].spelled, map(self.label_in, columns[label].cells))
        if not labels.values and self.unlabelled != "skip":
            raise columns.no_label()
        found |= {"label": self.label if column_name(self.label) == label else label}
        return found | self.further_options(columns, labels, found | {"multi_valued": dictated.get("multi_valued")})

    def find_label(self, columns: Columns, taken: Collection[str]) -> str:
        """The column of the label, where no option and no usual name tells it. None of those `taken` is it."""
        return columns.label_among_features(taken, takes="any")

    def column_role(self, columns: Columns, name: str) -> str:
        """Whether a column that no option names is `numeric`, `categorical`, or one to `ignore`."""
        return columns.feature_role(name)

    def further_options(self, columns: Columns, labels: Column, found: Mapping[str, Any]) -> dict[str, Any]:
        """The options that the first labels settle, once the roles of the columns are `found`."""
        raise NotImplementedError

    def useless_columns(self, columns: Columns, roles: Mapping[str, str], path: Path) -> list[str]:
        """The categories that are new in every row. A large file may only begin so, and is read on for a repeat."""
        seen: dict[str, set[str]] = {
            name: set()
            for name, role in roles.items()
            if role == "categorical" and columns[name].is_always_new and not self.has_several_values(columns[name])
        }
        if seen and columns.count == SAMPLE:
            grid = self.read_grid(path, labels=True)
            places = {name: list(grid.spellings).index(name) for name in seen}
            counts = dict.fromkeys(seen, 0)
            for _, cells in islice(grid.cells, _ROWS_TO_FIND_A_REPEAT):
                for name in seen:
                    seen[name].add(cells[places[name]])
                    counts[name] += bool(cells[places[name]])
            seen = {name: values for name, values in seen.items() if len(values - {""}) > 0.999 * counts[name]}
        if seen:
            say(f"A column with a new value in every row teaches nothing, so these are left out: {', '.join(seen)}.")
        return list(seen)

    def has_several_values(self, column: Column) -> bool:
        """Whether the cells of a column hold several categories each."""
        return False

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Block]:
        return (block for path in files for block in self._blocks(self.read_grid(path, labels=labels), labels))

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[Block]:
        """Each is a dict by column, an array, or a line in TSV or CSV of the numeric and then the other columns."""
        rows = ((f"input {n}", self._cells_of_input(given, f"input {n}")) for n, given in enumerate(inputs, 1))
        return self._blocks(Grid(None, {name: name for name in self.input_columns}, rows), False)

    def _cells_of_input(self, given: Any, where: str) -> list[str]:
        names = self.input_columns
        if isinstance(given, Mapping):
            by_name = Row.of(where, given).cells
        elif isinstance(given, list | tuple | np.ndarray):
            by_name = self._by_place(list(given), where)
        else:
            line = str(given).replace("\n", " ").replace("\r", " ")
            fields = line.split("\t") if "\t" in line else next(csv.reader([line]), [])
            by_name = _named(fields, names, where)
        if absent := [name for name in names if name not in by_name]:
            raise UserError(f"{where} lacks '{absent[0]}'. This model reads the fields {', '.join(names)}.")
        return [as_cell(by_name[name]) for name in names]

    def _by_place(self, values: list[Any], where: str) -> dict[str, Any]:
        """The values stand as they did in the array, or the table with no header, that was trained on."""
        names: Sequence[str] = self.input_columns
        if all(map(str.isdigit, names)):
            every = sorted([*names, *filter(str.isdigit, self.ignore)], key=int)
            names = every if len(values) == len(every) else sorted(names, key=int)
        elif self.numeric and self.categorical:
            raise UserError(f"{where} does not name its values. Give a dict with the keys {', '.join(names)}.")
        return _named(values, names, where)

    def in_chunks(self, examples: Iterable[Any]) -> Iterator[Block]:
        return iter(examples)

    def show(self, example: BlockRow) -> str:
        block, row = example
        if block.source is None or block.labels is None:
            return ""
        label = "".join(block.source.column(name)[row] for name in self._label_among(block.source.spellings))
        return f"{self.spelled(example)} -> {self.label_in(label)}"

    def spelled(self, example: BlockRow) -> str:
        """The features of a row on one line."""
        block, row = example
        if block.source is None:
            return block.where
        cells = (f"{name}={shortened(block.source.column(name)[row].strip(), 30)}" for name in self.input_columns[:20])
        return shortened(", ".join(cells), 200)

    def doubts(self, examples: Block) -> Iterator[str]:
        if examples.source is None or examples.labels is None:
            return
        labels = examples.labels.tolist()
        count = len(set(labels))
        for name in self.input_columns if len(labels) >= _ROWS_TO_DOUBT and count > 1 else ():
            cells = examples.source.column(name).tolist()
            if count == len(set(cells)) == len(set(zip(cells, labels, strict=True))) <= len(labels) / 4:
                yield (
                    f"'{name}' is the label under other names in the first {len(labels):,} rows. If it is not known "
                    f"when a prediction is needed, leave it out with --set data.ignore={name}."
                )

    def identities(self, examples: Block) -> Iterable[str] | None:
        return None if examples.is_encoded else _inputs_of(examples)

    def groups_of(self, examples: Block) -> Sequence[Iterable[str]]:
        return [_inputs_of(examples)] if examples.is_encoded else ()

    def columns_of(self, examples: Block) -> Mapping[str, Sequence[Any]]:
        if (source := examples.source) is None:
            return {}
        # Only a typed cell needs converting, and most tables have none.
        by_column = zip(source.spellings.values(), source.values.T.tolist(), strict=True)
        return {name: cells if {*map(type, cells)} == {str} else list(map(as_json, cells)) for name, cells in by_column}

    def id_column(self, names: Sequence[str]) -> str | None:
        """A feature such as userId does not name its row."""
        return super().id_column([name for name in names if column_name(name) not in self.input_columns])

    def read_grid(self, path: Path, *, labels: bool = True) -> Grid:
        grid = super().read_grid(path, labels=labels)
        every = {*self.numeric, *self.categorical, *self.ignore}
        if all(map(str.isdigit, (self.label, *every, *grid.spellings))) and len(grid.spellings) == len(every):
            # Without a header and without the label, the columns after the label's have moved up by one.
            return replace(grid, spellings={name: name for name in sorted(every, key=int)})
        return grid

    def _label_among(self, names: Collection[str]) -> list[str]:
        usual = (name for name in (column_name(self.label), *_LABEL_NAMES) if name in names)
        return [name for name in usual if name not in (*self.input_columns, *self.ignore)][:1]

    def _blocks(self, grid: Grid, labels: bool) -> Iterator[Block]:
        if not self.input_columns:
            raise UserError(
                "This model was trained on encoded records, so it reads only records that are encoded alike."
            )
        if not (names := list(grid.spellings)):
            return
        if absent := [name for name in self.input_columns if name not in names]:
            raise UserError(
                f"{grid.path} lacks the column '{absent[0]}', which this model reads. It has {', '.join(names)}."
            )
        rows: Iterator[tuple[Any, Any]] = ((None, row) for row in grid.cells)
        if labels:
            if not (label := self._label_among(names)):
                raise MissingLabels(grid.path)
            place = names.index(label[0])
            found = ((row[0], self.label_in(row[1][place]), row) for row in grid.cells)
            rows = self.labelled(found, grid.path, classes=self.has_classes)
        while chunk := list(islice(rows, self.chunk_size)):
            places = np.array([line for _, (line, _) in chunk], object)
            source = Cells(grid.path, grid.spellings, np.array([cells for _, (_, cells) in chunk], object), places)
            targets = np.array([label for label, _ in chunk], object) if labels else None
            yield self._block(source, targets, grid.decimal_comma)

    def _block(self, source: Cells, labels: np.ndarray | None, decimal_comma: bool) -> Block:
        numbers, names = np.empty((len(source.values), len(self.numeric))), list(source.spellings)
        for column, name in enumerate(self.numeric):
            remedy = f"If the column holds categories, train with --set data.categorical={name}."
            numbers[:, column] = parse_numbers(
                source.column(name), name, source, decimal_comma=decimal_comma, remedy=remedy
            )
        categories = source.values[:, [names.index(name) for name in self.categorical]]
        parsed = None if labels is None else self.parse_labels(labels, source, decimal_comma)
        return Block(numbers, categories, parsed, source=source)

    @property
    def has_classes(self) -> bool:
        """Whether the labels are classes, rather than amounts."""
        return True

    def parse_labels(self, labels: np.ndarray, source: Cells, decimal_comma: bool) -> np.ndarray:
        """The `labels` of a block, from the cells that hold them."""
        raise NotImplementedError

    def classes_of(self, examples: Block) -> Sequence[Any] | None:
        return examples.labels.tolist() if examples.labels is not None and self.has_classes else None


def _inputs_of(block: Block) -> Iterator[str]:
    numbers = np.where(np.isnan(block.numbers), np.nan, block.numbers + 0.0)  # one NaN, and no -0
    for amounts, words in zip(numbers, block.categories.tolist(), strict=True):
        yield "\0".join([blake2b(amounts.tobytes(), digest_size=8).hexdigest(), *map(str, words)])


def _named(values: Sequence[Any], names: Sequence[str], where: str) -> dict[str, Any]:
    if len(values) != len(names):
        listed = ", ".join(names)
        raise UserError(f"{where} has {len(values)} of the {len(names)} fields that this model reads: {listed}.")
    return dict(zip(names, values, strict=True))
