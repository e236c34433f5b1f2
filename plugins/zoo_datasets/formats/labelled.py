"""Layouts of labelled text that are no plain table. Each gives rows with a `text` and a `label`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from zoo_core import DataFile, Format, UserError, say, text_files
from zoo_datasets.formats.tables import SAMPLE_ROWS, first_objects, json_objects, write_json_lines, write_lines
from zoo_datasets.tables.columns import LABEL_NAMES
from zoo_datasets.tables.rows import Row
from zoo_datasets.text.annotations import BOOKKEEPING, differing

_MARK = "__label__"
_FASTTEXT_LABEL = re.compile(rf"(?<!\S){_MARK}(\S+)")
_DOCUMENTS = ("", ".txt", ".text", ".md", ".eml")
_NO_CLASS = ("unsup", "unlabelled", "unlabeled")


class FastText(Format):
    """fastText's lines, in which each word that begins with __label__ is a label."""

    gives: ClassVar[str] = "texts"
    suffixes: ClassVar[Sequence[str]] = (r"\.(train|valid|dev|test|ft)",)

    def recognises(self, file: DataFile) -> bool:
        lines = [line for _, line in _unquoted(file.head[:200]) if line.strip()]
        is_table = re.search(r"\.(csv|json)", file.name) and not "".join(lines).startswith(_MARK)
        return not is_table and sum(bool(_FASTTEXT_LABEL.search(line)) for line in lines) > len(lines) / 2

    def read(self, file: DataFile) -> Iterator[Row]:
        for number, line in _unquoted(file.lines()):
            where, labels = f"{file.path}, line {number}", _FASTTEXT_LABEL.findall(line)
            if glued := [label for label in labels if re.search(rf",\w|,\"|{_MARK}", label)]:
                raise UserError(
                    f"{where}: the label '{glued[0]}' runs into what follows it. Put a space after each label, or "
                    "read the file as a table with --set data.format=csv."
                )
            if line.strip() or not file.labels:
                # Facebook's own scripts leave a comma between the labels and the text.
                text = re.sub(r"^,\s", "", _FASTTEXT_LABEL.sub("", line).strip()) if labels else line
                yield Row(where, {"text": text.strip(), "label": [label.rstrip(",") for label in labels]})

    def write_sample(self, folder: Path) -> Path:
        return write_lines(folder / "sample.txt", [f"{_MARK}{row['label']} {row['text']}" for row in SAMPLE_ROWS])


def _unquoted(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Numbers the lines. doccano writes them as CSV, so one with a comma, a quote or a line break is in quotes."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if line.startswith(f'"{_MARK}') or re.fullmatch(rf'".*\s{_MARK}\S+"', line):
            parts, quotes = [line], line.count('"')
            while quotes % 2 and (further := next(numbered, None)):
                parts.append(further[1])
                quotes += further[1].count('"')
            if whole := re.fullmatch(r'"((?:[^"]|"")*+)"\s*', "\n".join(parts)):
                yield number, whole[1].replace('""', '"')
            else:
                yield from enumerate(parts, number)
        else:
            yield number, line


class TextFolders(Format):
    """A folder for each class, with a file for each text."""

    gives: ClassVar[str] = "texts"

    def recognises(self, file: DataFile) -> bool:
        if not file.path.is_dir():
            return False
        classes = [path for path in file.data.contents(file.path) if path.is_dir()]
        if not classes:
            return not file.labels and _has_documents(file.path, file)
        are_splits = all(file.data.role_of(path.name) for path in classes)
        return not are_splits and sum(_has_documents(path, file) for path in classes) > len(classes) / 2

    def read(self, file: DataFile) -> Iterator[Row]:
        classes = [path for path in file.data.contents(file.path) if path.is_dir()]
        for folder in classes or [file.path]:
            if file.labels and folder.name.lower() in _NO_CLASS:
                say(f"{folder} holds texts without labels, so it is left out.", once=True)
                continue
            for path in _files_in(folder, file):
                if not _is_document(path):
                    raise UserError(f"{path} is not a text file, as the others are. Move it out of the class folders.")
                text = "\n".join(text_files.read_lines(path, file.data.encoding)).strip()
                name = path.relative_to(file.path).as_posix()
                yield Row(str(path), {"id": name, "text": text, "label": folder.name if classes else None})

    def write_sample(self, folder: Path) -> Path:
        for row in SAMPLE_ROWS:
            (folder / "sample" / row["label"]).mkdir(parents=True)
            write_lines(folder / "sample" / row["label"] / "1.txt", [row["text"]])
        return folder / "sample"


def _files_in(folder: Path, file: DataFile) -> Iterator[Path]:
    for path in file.data.contents(folder):
        if path.is_dir():
            yield from _files_in(path, file)
        elif path.stem.lower() not in ("readme", "license", "licence"):
            yield path


def _is_document(path: Path) -> bool:
    """Mail and news archives number their files, as in `0001.ab12cd`."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix in _DOCUMENTS or bool(re.fullmatch(r"\.(\d+|[0-9a-f]{6,})", suffix))


def _has_documents(folder: Path, file: DataFile) -> bool:
    return any(map(_is_document, _files_in(folder, file)))


class Doccano(Format):
    """doccano's JSON lines, with a list of classes or of entities for each text."""

    gives: ClassVar[str] = "texts"

    def recognises(self, file: DataFile) -> bool:
        if not re.search(r'"Comments"|"start_offset"|"labels?":\s*\[\s*\[\s*\d', file.start):
            return False
        return bool(self.options(file))

    def read(self, file: DataFile) -> Iterator[Row]:
        for where, item in json_objects(file):
            yield Row.of(where, {name: value for name, value in item.items() if name not in ("Comments", "relations")})

    def options(self, file: DataFile) -> Mapping[str, Any]:
        items = list(first_objects(file))
        first = items[0] if items else {}
        text = next((name for name in ("text", "data") if isinstance(first.get(name), str)), None)
        lists = [name for name in ("label", "labels", "entities", "cats") if isinstance(first.get(name), list)]
        used = [name for name in lists if any(item.get(name) for item in items)] or lists
        return {"text": text, "label": used[0]} if text and used else {}

    def write_sample(self, folder: Path) -> Path:
        rows = [{"id": 1, "text": "Ada sings", "label": [[0, 3, "PER"]], "Comments": []}]
        return write_json_lines(folder / "sample.jsonl", rows)


class LabelStudio(Format):
    """Label Studio's JSON or JSON-MIN export, of choices, ratings or entities."""

    gives: ClassVar[str] = "texts"

    def recognises(self, file: DataFile) -> bool:
        if not re.search(r'"(annotation_id|annotations|completions)"|"labels":\s*\[\s*"', file.start):
            return False
        return any(_is_whole_task(item) or "annotation_id" in item or _regions(item) for item in first_objects(file))

    def read(self, file: DataFile) -> Iterator[Row]:
        first = _first_tasks(file, 5000)
        marked = {name for task in first for name in _regions(task.cells)}
        tasks: Iterable[_Task] = (_task(item, where) for where, item in json_objects(file))
        replaced: set[str] = set()
        if file.labels and getattr(file.data, "annotations", "") != "all":
            # JSON-MIN has an item for each annotation.
            tasks = (_agreed(list(same)) for _, same in groupby(tasks, key=_Task.identity))
            replaced = {name for task in first for name in task.answers}
        for task in tasks:
            cells = {name: cell for name, cell in task.data.items() if name not in replaced} | task.answers
            # A task in which the annotator marked nothing has no entry for its regions, and is still an example.
            yield Row.of(task.where, cells | {name: [] for name in marked if task.is_done and name not in cells})

    def options(self, file: DataFile) -> Mapping[str, Any]:
        """The label is what was annotated, whatever the imported columns are called."""
        tasks = [task for task in _first_tasks(file, 200) if task.is_done]
        answered = {name for task in tasks for name, answer in task.answers.items() if answer is not None}
        names = {name for task in tasks for name in _regions(task.cells)} or answered
        if len(names) == 1:
            return {"label": names.pop()}
        sure = {name for task in tasks for name in list(task.answers)[0 if task.annotation is None else -1 :]}
        imported = [name for task in tasks for name in task.cells if name.lower() in LABEL_NAMES and name not in sure]
        if imported and sure and not getattr(file.data, "label", ""):
            raise UserError(
                f"{file.path}: the label could be {' or '.join(sorted({*sure, imported[0]}))}. "
                "Say which with --set data.label=NAME."
            )
        return {}

    def write_sample(self, folder: Path) -> Path:
        result = {"from_name": "label", "value": {"start": 0, "end": 3, "text": "Ada", "labels": ["PER"]}}
        task = {"id": 1, "data": {"text": "Ada sings"}, "annotations": [{"result": [result]}]}
        return write_json_lines(folder / "sample.json", [[task]])


class _Task(NamedTuple):
    """A task of Label Studio: what was imported, and what was annotated."""

    where: str
    data: dict[str, Any]
    answers: dict[str, Any]
    is_done: bool
    annotation: Any = None
    """The id of its annotation, in JSON-MIN."""

    @property
    def cells(self) -> dict[str, Any]:
        return self.data | self.answers

    def identity(self) -> Any:
        return self.where if self.annotation is None or "id" not in self.data else self.data["id"]


def _first_tasks(file: DataFile, count: int) -> list[_Task]:
    return [_task(item, str(file.path)) for item in first_objects(file, count)]


def _task(item: Mapping[str, Any], where: str) -> _Task:
    try:
        if _is_whole_task(item):
            data = {"id": item.get("id")} | item["data"]
            annotations = item.get("annotations", item.get("completions"))  # their name before Label Studio 1.0
            done = [_Task(where, data, _answers(a["result"]), True) for a in annotations if not a.get("was_cancelled")]
            return _agreed(done) if done else _Task(where, data, {}, False)
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{where}: this is not a task as Label Studio exports them. Export it again.") from error
    cells = _in_order({name: _answer(value) for name, value in item.items() if name not in BOOKKEEPING})
    # JSON-MIN lists what was imported, the task's id, and then the answers. An imported id may stand anywhere.
    names = list(cells)
    answers = {name: cells.pop(name) for name in (names[names.index("id") + 1 :] if "id" in names else ())}
    is_done = item.get("annotation_id", 1) not in (None, "")
    return _Task(where, cells, answers, is_done, item.get("annotation_id"))


def _agreed(annotated: Sequence[_Task]) -> _Task:
    first = annotated[0]
    if any(other.cells != first.cells for other in annotated):
        raise differing(first.where, first.data.get("id"), len(annotated))
    return first


def _is_whole_task(item: Mapping[str, Any]) -> bool:
    return isinstance(item.get("data"), dict) and isinstance(item.get("annotations", item.get("completions")), list)


def _regions(cells: Mapping[str, Any]) -> list[str]:
    """The columns that hold entities."""
    lists = {name: value for name, value in cells.items() if isinstance(value, list) and value}
    return [
        name for name, value in lists.items() if isinstance(value[0], dict) and {"start", "labels"} <= value[0].keys()
    ]


def _answer(value: Any) -> Any:
    """JSON-MIN wraps several choices, and a rating, in an object."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and "rating" in value[0]:
        return value[0]["rating"]
    return value["choices"] if isinstance(value, dict) and "choices" in value else value


def _answers(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The answers, by the name of the control that each was given in. Relations have no value, and are no labels."""
    answers: dict[str, Any] = {}
    for result in (result for result in results if "value" in result):
        name, value = result["from_name"], result["value"]
        if "labels" in value:
            region = {key: value[key] for key in ("start", "end", "text", "labels") if key in value}
            answers.setdefault(name, []).append(region)
        elif "start" not in value:
            answers[name] = next((value[key] for key in ("choices", "rating", "number") if key in value), None)
    return _in_order(answers)


def _in_order(cells: dict[str, Any]) -> dict[str, Any]:
    """Annotators who agree may have marked their regions in different orders."""
    return cells | {name: sorted(cells[name], key=str) for name in _regions(cells)}
