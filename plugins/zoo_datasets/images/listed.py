"""A table that lists images with their labels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

from zoo_core import DataFile, Dataset, Labels, MissingLabels, UserError, a_few, column_name, say
from zoo_datasets.formats.tables import dialect_of, table_format_of, write_lines
from zoo_datasets.images.examples import ImageExample, ImageFormat, example_of, folders_in, is_image
from zoo_datasets.images.layouts import innermost, write_picture
from zoo_datasets.tables.cells import Cells, rows_in
from zoo_datasets.tables.columns import LABEL_NAMES, Columns
from zoo_datasets.tables.joined import flags_in
from zoo_datasets.tables.rows import Row, as_json
from zoo_datasets.tables.targets import CLASSES, SEVERAL

_TABLE = re.compile(r".*\.(csv|tsv|txt|lst|jsonl?|xlsx|parquet)(\.gz)?")
_FILE_NAMES = ("file", "file_name", "filename", "image", "image_id", "image_name", "image_path", "path", "img", "id")
_SUFFIXES = (".jpg", ".png", ".jpeg", ".JPG", ".JPEG", ".PNG", ".tif", ".tiff", ".bmp", ".webp")
_TRIED, _MOST_FOLDERS = 10, 64


class _ImageFinder:
    """Where the names in a table point: beside it or in a folder near it, with or without a suffix."""

    def __init__(self, table: Path) -> None:
        role = Dataset.role_of(table.name) or Dataset.role_of(table.parent.name)
        inner = folders_in(table.parent)
        near = [*inner, *(path for folder in inner[:_MOST_FOLDERS] for path in folders_in(folder)[:_MOST_FOLDERS])]
        roles = {path: Dataset.role_of(path.relative_to(table.parent).parts[0]) for path in near}
        # train/1.jpg and test/1.jpg are different images, although dev rows often lie among the training ones.
        allowed = {"test": ("test", None), "dev": ("dev", None, "train")}.get(role or "", ("train", None))
        near = [path for wanted in allowed for path in near if roles[path] == wanted][:_MOST_FOLDERS]
        above = table.absolute().parent.parent
        beside = [above / name for name in ("images", "img", "JPEGImages")]
        self._folders = [table.parent, *near, above, *beside, Path()]
        self._last = (table.parent, "")

    def find(self, cell: Any) -> Path | bytes | None:
        if isinstance(cell, dict):  # as Hugging Face's data sets store an image
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return cell
        name = str(cell).strip().replace("\\", "/") if isinstance(cell, str | int) else ""
        if not 0 < len(name) < 1000:
            return None
        suffixes = ("",) if Path(name).suffix.lower() in _SUFFIXES else ("", *_SUFFIXES)
        for folder, suffix in chain([self._last], product(self._folders, suffixes)):
            with suppress(OSError, ValueError):
                if (path := folder / f"{name}{suffix}").is_file() and is_image(path):
                    self._last = folder, suffix
                    return path
        return None


class ImageTable(ImageFormat):
    """A table with a column of file names, or of embedded images, and a column of labels."""

    def recognises(self, file: DataFile) -> bool:
        if not file.path.is_dir():
            return lists_images(file, is_chosen=True)
        tables = tables_in(file)
        return len(tables) == 1 and not _adds_nothing(tables[0])

    def options(self, file: DataFile) -> Mapping[str, Any]:
        """Decides whether each image has a class, several labels or a number."""
        table = self._table(file)
        data: Any = file.data
        task = data.task or (SEVERAL if data.label_columns or data.label_separator else "")
        with data.profile([table.path]) as columns:
            label, *further = names = _label_columns(columns, _image_column(columns, table), table)
            if not further:
                found = data.recognise_labels(columns, label, task, table.path)
            elif task == SEVERAL or not (task or _are_one_hot(_rows(table), names)):
                found = {"task": SEVERAL, "label_columns": tuple(columns[name].spelled for name in names)}
            else:
                found = {"task": CLASSES}
        if found["task"] != CLASSES:
            say(f"Task: {found['task']}. Label: {a_few(map(repr, names))}.")
            return found
        is_combined = task if further else columns[label].kind == "nested" and (task or "label_flags" in found)
        kept = {name: value for name, value in found.items() if name in ("odd_labels", "rename_labels")}
        return kept | ({"odd_labels": "keep"} if is_combined else {})

    def read(self, file: DataFile) -> Iterator[ImageExample]:
        table = self._table(file)
        data: Any = file.data
        finder, rows = _ImageFinder(table.path), _rows(table)
        top = list(islice(rows, 1000))
        columns = Columns(top, table.path, aside=[data.split_by]).need_rows()
        image = _image_column(columns, table)
        found: Any = ((None, row) for row in chain(top, rows))
        if file.labels:
            if not (data.label or columns.usual_label([image])):  # the first rows of a sorted table have one class
                columns = Columns.of_table(lambda: cells_in(table), table.path, aside=[data.split_by])
            names = _label_columns(columns, image, table)
            found = _labelled(chain(top, rows), names, table)
        for value, row in found:
            if (source := finder.find(row.cells.get(image))) is None:
                raise UserError(
                    f"{row.where}: there is no image '{row.cells.get(image)}' near the table. Mend that row."
                )
            where = row.where if isinstance(source, bytes) else ""
            yield example_of(source, value, data, where, row)

    def side_files(self, file: DataFile) -> Sequence[Path]:
        if file.path.is_dir():
            return ()
        return [
            Path(example.where) for example in self.read(file) if example.row and example.where != example.row.where
        ]

    def _table(self, file: DataFile) -> DataFile:
        tables = tables_in(file) if file.path.is_dir() else [file]
        if len(tables) != 1:
            found = " and ".join(table.path.name for table in tables) or "no table"
            raise UserError(f"{file.path} has {found} with the names of its images. Give --data one such table.")
        return tables[0]

    def write_sample(self, folder: Path) -> Path:
        for name in "12":
            write_picture(folder / "images" / f"{name}.png")
        return write_lines(folder / "sample.csv", ["file,label", "1.png,cat", "2.png,dog"])


def tables_in(folder: DataFile) -> list[DataFile]:
    """The tables at the top of a folder that list images, less the example of a submission."""
    paths = (path for path in folder.data.contents(folder.path) if _TABLE.fullmatch(path.name.lower()))
    files = (replace(folder, path=path) for path in paths if "submission" not in path.name.lower() and path.is_file())
    return [file for file in islice(files, 20) if lists_images(file)]


def lists_images(file: DataFile, *, is_chosen: bool = False) -> bool:
    """A fault in a likely table is raised if that was chosen as the data, or if no folders give the classes."""
    if not _TABLE.fullmatch(file.path.name.lower()):
        return False
    try:
        return bool(_image_columns(Columns(islice(_rows(file), _TRIED), file.path), _ImageFinder(file.path)))
    except UserError:
        is_likely = re.search(r"\.xlsx$|(label|train).*\.[ct]sv", file.name) or any(
            map(file.start.__contains__, _SUFFIXES)
        )
        if file.labels and is_likely and (is_chosen or not _has_class_folders(file.path.parent)):
            raise
        return False


def _has_class_folders(folder: Path) -> bool:
    return sum(not Dataset.role_of(path.name) for path in folders_in(innermost(folder))) > 1


def _adds_nothing(table: DataFile) -> bool:
    """Whether the images lie in class folders, and the table either has no labels or agrees with them."""
    top = innermost(table.path.parent)
    if len(folders_in(top)) < 2 or getattr(table.data, "target_kind", CLASSES) != CLASSES:
        return False
    try:
        for example in islice(ImageTable().read(replace(table, labels=True)), 200):
            path = Path(example.where)
            if not path.is_relative_to(top) or path.relative_to(top).parts[0] != example.label:
                return not getattr(table.data, "label", "") and not _names_labels(example.row)
    except UserError:
        return not getattr(table.data, "label", "")
    return True


def _names_labels(row: Row | None) -> bool:
    return row is not None and any(name in row.cells and not row.is_number(name) for name in LABEL_NAMES)


def _rows(file: DataFile) -> Iterator[Row]:
    return rows_in(cells_in(file))


def cells_in(file: DataFile) -> Iterator[Cells]:
    dialect = dialect_of(file)
    dialect = replace(dialect, names={*dialect.names, *_FILE_NAMES})
    if file.name.endswith((".txt", ".lst")) and not (dialect.delimiter or re.search("[\t,;|]", file.start)):
        dialect = replace(dialect, delimiter=" ", header=bool(dialect.header))  # Caffe's lists
    return table_format_of(file).table(file, dialect)


def _image_columns(columns: Columns, finder: _ImageFinder) -> list[str]:
    found = []
    for name in columns.names:
        cells = columns[name].values[:_TRIED]
        # A label 1 would also find 1.jpg, but labels repeat.
        is_varied = len(set(map(repr, cells))) == len(cells) or isinstance(cells[0], dict | bytes)
        may_fit = is_varied and name not in LABEL_NAMES
        if may_fit and sum(finder.find(cell) is not None for cell in cells) > len(cells) / 2:
            found.append(name)
    return found


def _image_column(columns: Columns, table: DataFile) -> str:
    if given := columns.named("image", getattr(table.data, "image", "")):
        return given
    found = _image_columns(columns, _ImageFinder(table.path))
    found = (
        [name for name in found if columns[name].share_of_numbers < 1]
        or [n for n in found if columns[n].is_id]
        or found
    )
    if len(found) != 1:
        raise columns.ask(
            "image", f"the images could be {' or '.join(found)}" if found else "no column names images near it"
        )
    return found[0]


def _label_columns(columns: Columns, image: str, table: DataFile) -> list[str]:
    """The column of the label, or a column of flags for each class."""
    data: Any = table.data
    if listed := data.flag_names(columns):
        if not any(column_name(name) in columns for name in listed) and Dataset.role_of(table.path.name) == "test":
            raise MissingLabels(table.path)
        return [columns.named("label_columns", name) for name in listed]
    given = data.label
    if given and (column_name(given) in columns or Dataset.role_of(table.path.name) != "test"):
        if (label := columns.named("label", given)) == image:
            raise UserError(f"{table.path}: '{image}' names the images, so it is not their label. Change data.label.")
        return [label]
    if table.name == "val_annotations.txt":  # Tiny ImageNet's, whose further columns are a box
        return ["2"]
    others, flags = [column.name for column in columns.content([image])], columns.flag_columns([image], least=2)
    if not given and (usual := columns.usual_label([image])):
        return [usual]
    if not given and (len(others) == 1 or (flags and sum(len(columns[name].keys) > 1 for name in flags) != 1)):
        return flags or others
    if given or not (found := columns.label_beside_texts([image])):
        raise columns.no_label() if others else MissingLabels(table.path)
    return [found]


def _are_one_hot(rows: Iterable[Row], names: Sequence[str]) -> bool:
    """Whether no row has two of these flags. A row with none has no label."""
    return all(sum(bool(Labels.truth_of(row.text(name) or 0)) for name in names) < 2 for row in rows)


def _labelled(rows: Iterable[Row], names: Sequence[str], table: DataFile) -> Iterator[tuple[Any, Row]]:
    """Gives each row that has a label, with that."""
    data: Any = table.data
    if data.target_kind == CLASSES:
        cells = ((row.where, data.label_in(_class_in(row, names, data.task)), row) for row in rows)
        return ((str(value).strip(), row) for value, row in data.labelled(cells, table.path, classes=True))
    cells = ((row.where, data.cell_of(row, names[0]), row) for row in rows)
    remedy = "If no label fits them, add --set data.unlabelled=keep." if data.target_kind == SEVERAL else ""
    found = data.labelled(cells, table.path, classes=False, remedy=remedy)
    return ((data.target_in(value, row), row) for value, row in found)


def _class_in(row: Row, names: Sequence[str], task: str) -> Any:
    """The class in a row's label, or among its flags. With a `task`, each combination of labels is one."""
    if names[1:]:
        if odd := [name for name in names if Labels.truth_of(row.text(name) or 0) is None]:
            raise UserError(f"{row.where}: '{odd[0]}' is '{row.text(odd[0])}', and not 0 or 1. Mend that row.")
        labels = [row.spellings.get(name, name) for name in names if Labels.truth_of(row.text(name))]
    elif isinstance(cell := as_json(row.cells.get(names[0])), dict):
        raise UserError(f"{row.where}: the label {cell} is not one class. Give each image one label.")
    elif isinstance(cell, list):
        flags = flags_in(cell) if cell[1:] else None
        labels = [str(place) for place, flag in enumerate(flags) if flag] if flags else sorted(map(str, cell))
    else:
        return cell
    if labels[1:] and not task:
        raise UserError(
            f"{row.where}: the image has several labels, {a_few(labels)}, and the task is to predict one. Keep one, or "
            f"train with --set data.task={SEVERAL}, or take each combination as a class with --set data.task={CLASSES}."
        )
    return " + ".join(labels)
