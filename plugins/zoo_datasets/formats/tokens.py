"""A sentence in each row of a table, as a list of words and a list of tags."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

from zoo_core import DataFile, Format, MissingLabels, UserError, binary_tables
from zoo_datasets.formats.tables import Csv, Parquet, dialect_of, table_format_of, write_json_lines
from zoo_datasets.tables.columns import Columns, with_columns
from zoo_datasets.tables.rows import Row, as_list
from zoo_datasets.text.examples import TextExample, checked_text
from zoo_datasets.text.spans import Tags, is_prefixed, may_tag, sentence_of, shared_prefix

_WORDS = ("tokens", "words", "token", "chars")
_TAGS = ("ner_tags", "tags", "ner", "labels", "label", "ner_labels", "bio", "slots")
_SIGNS = re.compile(rf"\b({'|'.join(_WORDS)})\b|\bO[\"', \x02]+(O\b|[BI][-_])|\b[BI]-\w+[\"', \x02]+(O\b|[BI]-)")


class Tokens(Format):
    """A table with `tokens` and `ner_tags`, as Hugging Face's data sets have them, or with both joined by spaces."""

    gives: ClassVar[str] = "examples"

    def recognises(self, file: DataFile) -> bool:
        if not may_tag(file.data) or (file.start and not _SIGNS.search(file.start[:20_000])):
            return False
        with suppress(UserError):  # it is then left to the table's own format
            columns, _ = with_columns(_rows(file), file.path)
            lists = _lists(columns)
            words = [name for name in _WORDS if name in lists and columns[name].kind == "nested"]
            return bool(_tag_columns(columns, lists)) or (bool(words) and not file.labels)
        return False

    def options(self, file: DataFile) -> Mapping[str, Any]:
        return {"task": "tagging"}

    def read(self, file: DataFile) -> Iterator[TextExample]:
        columns, rows = with_columns(_rows(file), file.path)
        lists = _lists(columns.need_rows())
        word_column, tag_column = _word_and_tag_columns(file, columns, lists)
        tags = Tags(file, list(chain.from_iterable(lists.get(tag_column, ()))), _stated_names(file, tag_column))
        prefix = shared_prefix([str(word) for cell in lists.get(word_column, ()) for word in cell], file.path)
        for row in rows:
            words = [checked_text(word, row.where).removeprefix(prefix) or " " for word in _items(row, word_column)]
            labels = [tags.read(tag, row.where) for tag in _items(row, tag_column)] if file.labels else None
            if labels is not None and len(labels) != len(words):
                raise UserError(f"{row.where}: {len(words)} words, but {len(labels)} tags. Give each word one tag.")
            yield replace(sentence_of(row.where, words, labels), row=row)

    def write_sample(self, folder: Path) -> Path:
        return write_json_lines(folder / "sample.jsonl", [{"tokens": ["Ada", "sings"], "ner_tags": ["B-PER", "O"]}])


def _rows(file: DataFile) -> Iterator[Row]:
    dialect = dialect_of(file)
    dialect = replace(dialect, names={*dialect.names, *_WORDS, *_TAGS}, holds_sentences=True)
    table = table_format_of(file)
    return table.rows(file, dialect) if file.path.is_file() and (file.start or table != Csv()) else iter(())


def _split(cell: Any) -> list[Any] | None:
    if (listed := as_list(cell)) is not None or not isinstance(cell, str):
        return listed
    return cell.split("\x02") if "\x02" in cell else cell.split()  # PaddleNLP joins them with \x02


def _items(row: Row, column: str) -> list[Any]:
    if (items := _split(row.cells.get(column))) is None:
        raise UserError(f"{row.where}: '{column}' is not a list. Mend or remove that row.")
    return items


def _lists(columns: Columns) -> dict[str, list[list[Any]]]:
    """The columns in which each cell is a list of texts or of whole numbers, and some list has several."""
    found: dict[str, Any] = {name: list(map(_split, columns[name].cells)) for name in columns.names}
    return {
        name: lists
        for name, lists in found.items()
        if all(items is not None and all(isinstance(item, str | int) for item in items) for items in lists)
        and (columns[name].kind == "nested" or any(len(items) > 1 for items in lists))
    }


def _are_parallel(one: Sequence[Sequence[Any]], other: Sequence[Sequence[Any]]) -> bool:
    return sum(len(a) == len(b) for a, b in zip(one, other, strict=True)) > 0.8 * len(one)


def _tag_columns(columns: Columns, lists: Mapping[str, list[list[Any]]]) -> list[str]:
    """The columns that hold tags beyond doubt, or that have a usual name and a tag for each of the `tokens`."""
    words = [lists[name] for name in _WORDS if name in lists]
    found = []
    for name, cells in lists.items():
        tags = [str(tag) for cell in cells for tag in cell]
        are_tags = bool(tags) and all(map(is_prefixed, tags))
        is_named = (name in _TAGS or name.endswith(("tags", "pos"))) and columns[name].kind == "nested"
        if name not in _WORDS and (are_tags or (is_named and any(_are_parallel(cells, other) for other in words))):
            found.append(name)
    return found if len(lists) > len(found) else []


def _word_and_tag_columns(file: DataFile, columns: Columns, lists: Mapping[str, list[list[Any]]]) -> tuple[str, str]:
    """The columns of the words and of the tags."""
    tagged = _tag_columns(columns, lists)
    tag = columns.named("label", getattr(file.data, "label", "")) if file.labels else ""
    if file.labels and not tag:
        if not tagged:
            raise MissingLabels(f"{file.path} (it has no list of tags)")
        candidates = [name for name in _TAGS if name in tagged][:1] or tagged
        if len(candidates) > 1:
            raise columns.ask("label", f"the tags could be {' or '.join(candidates)}")
        tag = candidates[0]
    if word := columns.named("text", getattr(file.data, "text", "")):
        return word, tag
    others = [name for name in lists if name not in (*tagged, tag)]
    parallel = [name for name in others if tag in lists and _are_parallel(lists[name], lists[tag])]
    candidates = [name for name in _WORDS if name in others][:1] or parallel or others
    if len(candidates) != 1:
        raise columns.ask("text", f"the words could be {' or '.join(candidates or columns.names)}")
    return candidates[0], tag


def _stated_names(file: DataFile, column: str) -> Sequence[str]:
    """The names of numbered tags, where Hugging Face's datasets wrote them into a Parquet file."""
    features = binary_tables.parquet_schema(file.path)[1] if Parquet().recognises(file) else {}
    feature: Any = next((about for name, about in features.items() if name.lower() == column), {})
    inner = feature[0] if isinstance(feature, list) else feature.get("feature", {})
    return inner.get("names", ())
