"""The layouts in which sets of questions are published: with answers in their contexts, or with choices."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any, ClassVar

from zoo_core import DataFile, Format, MissingLabels, UserError, text_files
from zoo_datasets.formats.tables import first_objects, json_objects, write_json_lines
from zoo_datasets.tables.rows import Row
from zoo_datasets.text import tasks
from zoo_datasets.text.examples import TextExample
from zoo_datasets.text.questions import GAP, Answer, choice_question, question

_IDIOM = re.compile(r"#idiom\d*#")
_CONTEXT, _ANSWER = "The old mill stands by the river.", {"text": "by the river", "answer_start": 20}


class QuestionFormat(Format):
    """The base of the layouts that hold questions of one `task`."""

    gives: ClassVar[str] = "examples"
    task: ClassVar[str] = tasks.QUESTIONS

    def options(self, file: DataFile) -> Mapping[str, Any]:
        return {"task": self.task}


def _has_keys(file: DataFile, *keys: str) -> bool:
    return file.start.lstrip()[:1] in ("{", "[") and all(re.search(_key(key), file.start) for key in keys)


def _key(name: str) -> str:
    return rf'(?<!\\)"{name}"\s*:'


def _places(file: DataFile, key: str) -> Callable[[], str]:
    """Gives the place of each question in turn. A parser tells no lines, so those of the questions' key are counted."""
    pattern = re.compile(_key(key))
    lines = chain.from_iterable(repeat(n, len(pattern.findall(line))) for n, line in enumerate(file.lines(), 1))
    numbers = count(1)
    return lambda: f"{file.path}{f', line {line}' if (line := next(lines, 0)) else ''}, question {next(numbers)}"


@contextmanager
def _shaped_like(where: Callable[[], object], layout: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "a value has the wrong type"
        raise UserError(f"{where()}: {cause}. {layout} Mend it.") from error


def _document(file: DataFile) -> Any:
    return text_files.parse_json("\n".join(file.lines()), file.path)


class Squad(QuestionFormat):
    """SQuAD 1.1 and 2.0, and the sets in their layout, such as CMRC2018, DRCD and XQuAD."""

    def recognises(self, file: DataFile) -> bool:
        return _has_keys(file, "paragraphs", "qas")

    def read(self, file: DataFile) -> Iterator[TextExample]:
        place, where = _places(file, "question"), str(file.path)
        layout = 'The layout is {"data": [{"paragraphs": [{"context", "qas": [{"question", "answers"}]}]}]}.'
        with _shaped_like(lambda: where, layout):
            document = _document(file)
            for article in document["data"] if isinstance(document, dict) else document:
                for paragraph in article["paragraphs"]:
                    for item in paragraph["qas"]:
                        where = place()
                        cells = {"id": item.get("id"), "question": item["question"], "context": paragraph["context"]}
                        row = Row(where, cells | {"title": article.get("title")})
                        yield question(row, item["question"], cells["context"], self._answers(item, file))

    def _answers(self, item: Mapping[str, Any], file: DataFile) -> list[Answer] | None:
        if not file.labels:
            return None
        if item.get("is_impossible"):
            return []
        # CMRC2018's test set has a stand-in for each answer.
        if "answers" not in item or any(str(answer["text"]).startswith("FAKE_ANSWER") for answer in item["answers"]):
            raise MissingLabels(file.path)
        return [Answer(answer["text"], answer.get("answer_start")) for answer in item["answers"]]

    def write_sample(self, folder: Path) -> Path:
        asked = [{"id": "a", "question": "Where is the mill?", "answers": [_ANSWER]}]
        document = {"data": [{"paragraphs": [{"context": _CONTEXT, "qas": asked}]}]}
        return write_json_lines(folder / "sample.json", [document])


class Cmrc(QuestionFormat):
    """CMRC2018 in its first layout, whose answers have no offsets."""

    def recognises(self, file: DataFile) -> bool:
        return _has_keys(file, "context_text", "query_text")

    def read(self, file: DataFile) -> Iterator[TextExample]:
        place, where = _places(file, "query_text"), str(file.path)
        with _shaped_like(lambda: where, 'The layout is [{"context_text", "qas": [{"query_text", "answers"}]}].'):
            for passage in _document(file):
                for item in passage["qas"]:
                    where = place()
                    if file.labels and not item.get("answers"):
                        raise MissingLabels(where)
                    text, context = item["query_text"], passage["context_text"]
                    row = Row(where, {"id": item.get("query_id"), "question": text, "context": context})
                    answers = [Answer(answer, None) for answer in item["answers"]] if file.labels else None
                    yield question(row, text, context, answers)

    def write_sample(self, folder: Path) -> Path:
        asked = [{"query_id": "a", "query_text": "Where is the mill?", "answers": [_ANSWER["text"]]}]
        document = [{"context_text": _CONTEXT, "qas": asked}]
        return write_json_lines(folder / "sample.json", [document])


class C3(QuestionFormat):
    """C3: a list of passages or dialogues, each with its multiple-choice questions."""

    task: ClassVar[str] = tasks.CHOICES

    def recognises(self, file: DataFile) -> bool:
        return bool(re.match(r"\s*\[\s*\[\s*\[", file.start)) and _has_keys(file, "question", "choice")

    def read(self, file: DataFile) -> Iterator[TextExample]:
        place, where = _places(file, "question"), str(file.path)
        with _shaped_like(lambda: where, 'The layout is [[[LINE, ...], [{"question", "choice", "answer"}], ID]].'):
            for lines, asked, *_ in _document(file):
                for item in asked:
                    where, context = place(), "\n".join(lines)
                    if file.labels and "answer" not in item:
                        raise MissingLabels(where)
                    if file.labels and item["answer"] not in item["choice"]:
                        raise UserError(f"{where}: the answer '{item['answer']}' is none of the choices. Mend it.")
                    cells = {"question": item["question"], "context": context}
                    if "id" in item:
                        cells["id"] = item["id"]
                    label = item["choice"].index(item["answer"]) if file.labels else None
                    yield choice_question(Row(where, cells), item["question"], context, item["choice"], label)

    def write_sample(self, folder: Path) -> Path:
        asked = [{"question": "Where is the mill?", "choice": ["on a hill", "by the river"], "answer": "by the river"}]
        document = [[[_CONTEXT], asked, "a"]]
        return write_json_lines(folder / "sample.json", [document])


class Chid(QuestionFormat):
    """CHID: idioms for the gaps of a passage. CLUE's answers stand in NAME_answer.json; FewCLUE's are in each row."""

    task: ClassVar[str] = tasks.CHOICES

    def recognises(self, file: DataFile) -> bool:
        if not _has_keys(file, "candidates", "content"):
            return False
        return any("candidates" in item and _IDIOM.search(str(item.get("content"))) for item in first_objects(file, 5))

    def side_files(self, file: DataFile) -> Sequence[Path]:
        stem = file.path.name.partition(".")[0]
        return sorted(path for path in file.path.parent.iterdir() if path.name.startswith(f"{stem}_answer.json"))[:1]

    def read(self, file: DataFile) -> Iterator[TextExample]:
        listed: Any = next((text_files.read_json(path) for path in self.side_files(file) if file.labels), {})
        layout = 'A row is {"content": "... #idiom# ...", "candidates": [...], "answer": NUMBER}.'
        for where, item in json_objects(file):
            with _shaped_like(where.__str__, layout):
                passages = [item["content"]] if isinstance(item["content"], str) else item["content"]
                gaps = [(passage, gap) for passage in passages for gap in _IDIOM.finditer(passage)]
                if not gaps or (len(gaps) > 1 and any(gap[0] == "#idiom#" for _, gap in gaps)):
                    raise UserError(f"{where}: a row needs one #idiom#, or gaps that are numbered. Mend that row.")
                for passage, gap in gaps:
                    is_named = gap[0] != "#idiom#"
                    label = listed.get(gap[0]) if is_named else item.get("answer")
                    if file.labels and label is None:
                        raise MissingLabels(f"{where} ({gap[0]} has no answer there or in NAME_answer.json)")
                    sides = (_IDIOM.sub("…", side) for side in (passage[: gap.start()], passage[gap.end() :]))
                    row = Row(where, {"id": gap[0] if is_named else item.get("id"), "content": passage})
                    text = GAP.join(sides)
                    yield choice_question(row, text, None, item["candidates"], label if file.labels else None)

    def write_sample(self, folder: Path) -> Path:
        row = {"id": 0, "candidates": ["雪中送炭", "画蛇添足"], "content": "他的帮助真是#idiom#。", "answer": 0}
        return write_json_lines(folder / "sample.json", [row])
