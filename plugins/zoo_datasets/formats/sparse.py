"""libsvm and libffm: a label and then `index:value` pairs on each line, read as the columns of a table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from zoo_core import DataFile, Format, UserError
from zoo_datasets.formats.tables import write_lines
from zoo_datasets.tables.rows import Row

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_LABEL = re.compile(r"[^\s:]+")
_FIELD, _INDEX, _BAG = "field", "index", "indices"
_MOST_COLUMNS = 1000


class _Entry(NamedTuple):
    field: int
    feature: str
    value: str


class Libsvm(Format):
    """libsvm's `label index:value ...`. One-hot features become a column of categories for each place in the line."""

    gives: ClassVar[str] = "features"
    suffixes: ClassVar[Sequence[str]] = (r"\.(libsvm|svm|svmlight|libfm|train|test|valid)",)
    entry_pattern: ClassVar[re.Pattern[str]] = re.compile(rf"()(\d{{1,18}}):({_NUMBER})", re.ASCII)
    """The pattern of one feature, with groups for its field, its index and its value."""
    numbers_fields: ClassVar[bool] = False
    """Whether a feature states its field. If not, its place in the line is its field."""

    def recognises(self, file: DataFile) -> bool:
        lines = [words for line in file.head[:100] if len(words := _words(line)) > 1]
        fitting = sum(all(map(self.entry_pattern.fullmatch, words[1:])) and "," not in words[0] for words in lines)
        return fitting > len(lines) / 2 and not re.search(r"\.csv", file.name)

    def options(self, file: DataFile) -> Mapping[str, Any]:
        """The whole file is looked at, since a value other than 1 on its last line makes a column one of amounts."""
        only: dict[int, str | None] = {}  # each field's index, if it has just one
        weighted: set[int] = set()
        several: set[int] = set()
        indices: set[str] = set()
        counts: set[int] = set()
        field_of: dict[str, int] = {}
        overlap = False
        for _, _, entries in self._lines(file):
            counts.add(len(entries))
            seen: set[int] = set()
            for field, index, value in entries:
                only[field] = index if only.get(field, index) == index else None
                if float(value) != 1:
                    weighted.add(field)
                if field in seen:
                    several.add(field)
                seen.add(field)
                if len(indices) <= _MOST_COLUMNS:
                    indices.add(index)
                    overlap |= field_of.setdefault(index, field) != field
        numeric = [field for field in sorted(weighted) if only[field] is not None]
        mixed = weighted - set(numeric)
        if mixed and self.numbers_fields:
            raise UserError(
                f"{file.path}: field {min(mixed)} has several indices, and values other than 1, so it is neither a "
                "category nor an amount. Give each amount a field of its own, and each category the value 1."
            )
        if self.numbers_fields or (len(counts) == 1 and not mixed and not overlap):
            categorical = [field for field in sorted(only) if field not in numeric]
            lists = {"numeric": numeric, "categorical": categorical, "multi_valued": sorted(several)}
            return {"label": "label"} | {
                role: tuple(f"{_FIELD}{field}" for field in fields) for role, fields in lists.items()
            }
        if len(indices) <= _MOST_COLUMNS:
            return {"label": "label", "numeric": tuple(f"{_INDEX}{index}" for index in sorted(indices, key=int))}
        if weighted:
            raise UserError(
                f"{file.path} has weights for over {_MOST_COLUMNS:,} indices, which form no fields. Keep fewer of "
                "them, or write the rows as a table."
            )
        return {"label": "label", "categorical": (_BAG,), "multi_valued": (_BAG,)}

    def read(self, file: DataFile) -> Iterator[Row]:
        roles = {role: getattr(file.data, role, ()) for role in ("numeric", "categorical", "ignore")}
        roles = roles if roles["numeric"] or roles["categorical"] else dict(self.options(file))
        names = [name for role in ("numeric", "categorical", "ignore") for name in roles.get(role, ())]
        numeric = set(roles.get("numeric", ()))
        if not all(name.startswith((_FIELD, _INDEX, _BAG)) for name in names):
            raise UserError(
                f"{file.path} has numbered features, but this model reads {', '.join(names)}. Give a table."
            )
        for where, label, entries in self._lines(file):
            cells: dict[str, Any] = {} if label is None else {"label": label.removeprefix("+")}
            if names[0] == _BAG:
                cells[_BAG] = [entry.feature for entry in entries]
            elif names[0].startswith(_INDEX):
                values = {f"{_INDEX}{entry.feature}": entry.value for entry in entries}
                cells |= {name: values.get(name, "0") for name in names}
            else:
                cells |= self._fields(entries, names, numeric, where)
            yield Row(where, cells)

    def _fields(self, entries: Sequence[_Entry], names: Sequence[str], numeric: set[str], where: str) -> dict[str, Any]:
        if not self.numbers_fields and entries and len(entries) != len(names):
            raise UserError(
                f"{where}: {len(entries)} features, but this model has {len(names)} fields. Mend that line."
            )
        found = defaultdict(list)
        for entry in entries:
            name = f"{_FIELD}{entry.field}"
            if name not in numeric and float(entry.value) != 1:
                raise UserError(f"{where}: {name} holds categories, but has the value {entry.value}. Mend that line.")
            found[name].append(entry.value if name in numeric else entry.feature)
        return {name: found[name] if len(found[name]) > 1 else "".join(found[name]) for name in names}

    def _lines(self, file: DataFile) -> Iterator[tuple[str, str | None, list[_Entry]]]:
        for number, line in enumerate(file.lines(), 1):
            if not (words := _words(line)):
                continue
            where, label = f"{file.path}, line {number}", words.pop(0) if _LABEL.fullmatch(words[0]) else None
            entries = []
            for place, word in enumerate(words, 1):
                if not (found := self.entry_pattern.fullmatch(word)):
                    shape = "field:index:value" if self.numbers_fields else "index:value"
                    raise UserError(f"{where}: expected {shape}, but found '{word[:40]}'. Mend that line.")
                entries.append(_Entry(int(found[1]) if found[1] else place, str(int(found[2])), found[3]))
            yield where, label, entries

    def write_sample(self, folder: Path) -> Path:
        return write_lines(folder / "sample.txt", ["1 1:1 7:1", "-1 2:1 8:1"])


class Libffm(Libsvm):
    """libffm's `label field:index:value ...`, with a column for each field."""

    suffixes: ClassVar[Sequence[str]] = (r"\.(libffm|ffm)",)
    entry_pattern: ClassVar[re.Pattern[str]] = re.compile(rf"(\d{{1,4}}):(\d{{1,18}}):({_NUMBER})", re.ASCII)
    numbers_fields: ClassVar[bool] = True

    def write_sample(self, folder: Path) -> Path:
        return write_lines(folder / "sample.txt", ["1 0:1:1 1:7:0.5", "0 0:2:1 1:7:2"])


def _words(line: str) -> list[str]:
    """The words of a line, less a comment and the query that a ranking file gives."""
    return [word for word in line.partition("#")[0].split() if not word.startswith("qid:")]
