"""The data set of the click recipes."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from zoo_core import Labels, MissingLabels, UserError
from zoo_datasets.formats import records
from zoo_datasets.tables.cells import Cells
from zoo_datasets.tables.columns import Column, Columns
from zoo_datasets.tables.numerals import is_missing, is_number
from zoo_datasets.tabular.blocks import Block
from zoo_datasets.tabular.dataset import FeatureRows

CRITEO = (*(f"i{n}" for n in range(1, 14)), *(f"c{n}" for n in range(1, 27)))
ENCODED = ("feat_ids", "feat_vals")
_BITS = {"0", "1", "false", "true"}


class Clicks(FeatureRows):
    """Rows of numbers and categories with one of two labels.

    Criteo's raw file or a CSV of it; your own table; libsvm or libffm; ModelZoo's encoded MindRecord or TFRecord.
    """

    may_be_random: ClassVar[bool] = False
    suffixes: ClassVar[Sequence[str]] = (*FeatureRows.suffixes, *records.SUFFIXES)

    @property
    def header_names(self) -> Collection[str]:
        return {*super().header_names, *CRITEO}

    def recognise(self, files: Sequence[Path]) -> Mapping[str, Any]:
        if not _is_encoded(files):
            return super().recognise(files)
        for option in ("label", "numeric", "categorical", "ignore", "classes", "rename_labels"):
            if getattr(self, option):
                raise UserError(f"{files[0]} is already encoded, so data.{option} cannot apply to it. Leave it out.")
        self.name_format(files[0])
        return {}

    def read(self, files: Sequence[Path], *, labels: bool) -> Iterator[Block]:
        if _is_encoded(files):
            return (_encoded_block(features, where, labels) for where, features in records.read_records(files))
        return super().read(files, labels=labels)

    def _find_label(self, columns: Columns, taken: Collection[str]) -> str:
        return columns.label_among_features({*taken, *CRITEO}, takes="two")

    def _column_role(self, columns: Columns, name: str) -> str:
        if name in CRITEO and all(other in columns for other in CRITEO):
            return "numeric" if name.startswith("i") else "categorical"
        return super()._column_role(columns, name)

    def target_options(self, columns: Columns, labels: Column) -> dict[str, Any]:
        if self.classes or len(set(map(Labels.loose_key, labels.texts))) != 2 or labels.keys <= _BITS:
            self.positive_last(Labels(self.classes or "01"))
            return {}
        return {"classes": self.positive_last(self.learn_classes(labels.texts, str(columns.file)))}

    def _parse_labels(self, labels: np.ndarray, source: Cells) -> np.ndarray:
        named = Labels(self.classes or "01")
        known = {cell: -1 if (bit := named.lookup(cell)) is None else bit for cell in set(labels)}
        bits = np.fromiter(map(known.__getitem__, labels), np.int8, len(labels))
        for row in np.flatnonzero(bits < 0)[:1]:
            raise UserError(
                f"{source.where(row)}: the label is '{labels[row].strip()}', but it must be "
                f"{' or '.join(self.classes or '01')}. "
                "Mend that row, name the two labels with --set data.classes=NEGATIVE,POSITIVE, "
                "or respell labels with --set 'data.rename_labels=OLD->NEW,...'. "
                "The recipe tabular takes more classes, or numbers."
            )
        return bits

    def table(
        self, files: Sequence[Path], names: Collection[str] | None = None, *, labels: bool = True
    ) -> Iterator[Cells]:
        path = criteo = None
        for cells in super().table(files, names, labels=labels):
            if cells.path != path and 39 <= len(cells.columns) <= 42:
                top = islice(zip(*map(cells.texts, cells.columns), strict=True), 100)
                path, criteo = cells.path, _criteo_names(list(cells.columns), [row for row in top if any(row)])
            yield cells.renamed(criteo) if criteo and cells.path == path else cells


def _criteo_names(names: Sequence[str], sample: Sequence[Sequence[str]]) -> list[str] | None:
    """The names for Criteo's layout without a header or with numbered names. It may lack a label or a row number."""
    may_end_in_separator = len(names) > 39 and not any(cells[-1].strip() for cells in sample)
    if may_end_in_separator and all(re.fullmatch("[0-9a-f]{8}", cells[-27]) for cells in sample):
        return _criteo_names(names[:-1], [cells[:-1] for cells in sample])
    if not 39 <= len(names) <= 41 or not all(re.fullmatch(r"(_c|col_?)?\d+", name) for name in names):
        return None
    hashed = all(re.fullmatch("[0-9a-f]{8}|", cell.strip()) for cells in sample for cell in cells[-26:])
    if not hashed and len(names) == 41:
        return None
    if len(names) == 40 and sum(Labels.key(cells[0]) in _BITS for cells in sample) <= len(sample) / 2:
        return ["id", *CRITEO] if hashed else None
    return [*("id", "label")[41 - len(names) :], *CRITEO] if hashed or _ends_in_text(sample) else None


def _ends_in_text(sample: Sequence[Sequence[str]]) -> bool:
    def has_text(column: int) -> bool:
        return any(not (is_number(cells[column]) or is_missing(cells[column])) for cells in sample)

    return has_text(-26) and sum(map(has_text, range(-39, -26))) <= 1


def _is_encoded(files: Sequence[Path]) -> bool:
    first = islice(records.read_records(files), 1) if records.is_record_file(files[0]) else ()
    return any(ENCODED[0] in features for _, features in first)


def _encoded_block(features: Mapping[str, Any], where: str, labels: bool) -> Block:
    if labels and "label" not in features:
        raise MissingLabels(where)
    ids, values = (np.ravel(features.get(name, ())) for name in ENCODED)
    truth = np.ravel(features["label"]) if "label" in features else None
    rows = len(truth) if truth is not None else max(len(ids) // len(CRITEO), 1)
    sound = len(ids) == len(values) and rows and len(ids) and len(ids) % rows == 0 and ids.dtype.kind in "iu"
    if not (sound and np.isfinite(values).all() and (not labels or np.isin(features["label"], (0, 1)).all())):
        raise UserError(
            f"{where}: feat_ids and feat_vals must hold as many ids and finite values for each label, "
            "and each label must be 0 or 1. Write the records again."
        )
    clicks = truth.astype(np.int8) if labels and truth is not None else None
    return Block(values.reshape(rows, -1), ids.reshape(rows, -1), clicks, where)
